"""The blocking interface, as grpcio's users know it."""

import contextvars
import gc
import logging
import pickle
import queue
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import shunt
from store_pb2 import Item
from store_pb2_grpc import StoreStub
from support import PATIENCE, eventually, fails_with


def until_cancelled(request, context):
    over = threading.Event()
    if context.add_callback(over.set):
        over.wait(PATIENCE)
    return Item()


@pytest.fixture
def dead_address():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


def test_the_four_kinds(serve, lane):
    pair = serve(lane=lane)
    items = [Item(text=text) for text in "abc"]
    assert pair.stub.One(Item(text="é", value=b"\0x")) == Item(text="é", value=b"\0x")
    assert [item.count for item in pair.stub.List(Item(count=3))] == [0, 1, 2]
    assert pair.stub.Gather(iter(items)).text == "abc"
    assert pair.stub.Gather(iter([])).text == ""
    assert list(pair.stub.Chat(iter(items))) == items
    assert pair.channel.lane() == lane and lane in pair.channel.explain()


def test_a_stream_goes_on_past_every_window(serve, lane):
    stub, value = serve(lane=lane).stub, bytes(range(256)) * 64
    replies = stub.Chat(Item(count=count, value=value) for count in range(1500))
    assert [(item.count, item.value) for item in replies] == [(n, value) for n in range(1500)]
    assert stub.One(Item(value=value * 400)).value == value * 400


def test_a_reader_that_stops_holds_its_writer_back(serve):
    sent = []

    def flood(request, context):
        while True:
            sent.append(None)
            yield Item(value=bytes(65536))

    pair = serve(List=flood)
    replies = pair.stub.List(Item())
    next(replies)
    for _ in range(300):
        pair.stub.One(Item())
    assert len(sent) < 300  # it takes 256 messages at first, as a stream that can have bulk


def test_metadata_goes_both_ways(serve, lane):
    def echo(request, context):
        mine = [pair for pair in context.invocation_metadata() if pair.key.startswith("x")]
        context.send_initial_metadata(mine[:1])
        context.set_trailing_metadata(mine[1:])
        return Item(text=context.peer())

    metadata = (("x", "1"), ("x-bin", b"\0\xff"), ("x", "2"))
    reply, call = serve(lane=lane, One=echo).stub.One.with_call(Item(), metadata=metadata)
    assert reply.text.startswith("ipv4:127.0.0.1:")
    assert (call.initial_metadata(), call.trailing_metadata()) == (metadata[:1], metadata[1:])
    assert call.code() is shunt.StatusCode.OK and not call.is_active()
    assert isinstance(call, grpc.Call) and isinstance(call, grpc.Future)


@pytest.mark.parametrize("metadata, error", [([("a b", "c")], ValueError), ({"ab": "c"}, TypeError),
                                             ([("a", 1)], TypeError), ([("a", "\n")], ValueError)])
def test_bad_metadata_is_refused(serve, metadata, error):
    with pytest.raises(error):
        serve().stub.One(Item(), metadata=metadata)


def test_headers_come_before_the_reply(serve, lane):
    def early(request, context):
        context.send_initial_metadata([("stage", "1")])
        return until_cancelled(request, context)

    future = serve(lane=lane, One=early).stub.One.future(Item())
    assert future.initial_metadata() == (("stage", "1"),) and not future.done()
    assert future.cancel() and future.initial_metadata() == (("stage", "1"),)


def test_abort_gives_its_status_text_and_trailers(serve, lane):
    text = "\t\nno such ☺ \x01%"

    def refuse(request, context):
        context.set_trailing_metadata([("why", "because")])
        try:
            context.abort(grpc.StatusCode.NOT_FOUND, text)
        except Exception:
            context.set_code(grpc.StatusCode.OK)
        return Item()

    with pytest.raises(grpc.RpcError) as raised:
        serve(lane=lane, One=refuse).stub.One(Item())
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (error.code(), error.details()) == (grpc.StatusCode.NOT_FOUND, text)
        assert error.trailing_metadata() == (("why", "because"),)
        assert "NOT_FOUND" in str(error) and "\x01" not in str(error)


def test_a_status_code_may_be_a_number(serve):
    def set_code(request, context):
        context.set_code(request.count)
        return request

    stub = serve(One=set_code, List=lambda request, context: context.abort(0, "")).stub
    for number, name in ((2, "UNKNOWN"), (5, "NOT_FOUND"), (99, "UNKNOWN")):
        with fails_with(name) as raised:
            stub.One(Item(count=number))
        assert "Exception" not in raised.value.details()
    assert stub.List(Item()).code() is shunt.StatusCode.UNKNOWN


def test_a_stream_gives_its_replies_before_its_error(serve, lane):
    def fail_late(request, context):
        yield Item(count=1)
        context.set_code(shunt.StatusCode.DATA_LOSS)
        context.set_details("late")

    replies = serve(lane=lane, List=fail_late).stub.List(Item())
    assert replies.code() is shunt.StatusCode.DATA_LOSS
    assert next(replies).count == 1
    with fails_with("DATA_LOSS", "late"):
        next(replies)


@pytest.mark.parametrize("handler, code, part", [
    (lambda request, context: 1 / 0, "UNKNOWN", "division by zero"),
    (lambda request, context: sys.exit(3), "UNKNOWN", "3"),
    (lambda request, context: None, "INTERNAL", "could not be serialized"),
])
def test_a_faulty_handler_fails_only_its_call(serve, caplog, handler, code, part):
    stub = serve(One=handler, threads=1).stub
    with fails_with(code, part):
        stub.One(Item())
    assert "store.Store/One" in caplog.text
    assert stub.Gather(iter([Item(text="a")])).text == "a"


def test_messages_that_do_not_parse_or_serialize(serve):
    pair = serve()
    with fails_with("INTERNAL", "could not be parsed"):
        pair.channel.unary_unary("/store.Store/One")(b"\x0a\x02\xff\xff")
    with fails_with("INTERNAL", "could not be parsed"):
        pair.channel.unary_unary("/store.Store/One", None, int)(b"")
    with fails_with("INTERNAL", "could not be serialized"):
        pair.stub.One("text")
    with fails_with("INTERNAL", "could not be serialized"):
        pair.stub.Gather(iter([Item(), "text"]))


def test_an_iterator_that_raises_is_not_taken_for_a_whole_stream(serve, lane):
    seen = queue.SimpleQueue()

    def gather(requests, context):
        try:
            for _ in requests:
                seen.put("request")
        except shunt.RpcError as error:
            seen.put(error.code())
            raise
        seen.put("end")

    def requests():
        yield Item()
        assert seen.get(timeout=PATIENCE) == "request"
        raise OSError("the disk has gone")

    with fails_with("UNKNOWN", "the disk has gone"):
        serve(lane=lane, Gather=gather).stub.Gather(requests())
    assert seen.get(timeout=PATIENCE) is shunt.StatusCode.CANCELLED


def test_unknown_methods(serve, lane):
    channel = serve(lane=lane).channel
    for path in ("/store.Store/Missing", "/no.Such/Thing"):
        with fails_with("UNIMPLEMENTED", path[1:]):
            channel.unary_unary(path)(b"")


def test_a_deadline_reaches_both_ends(serve, lane):
    left = queue.SimpleQueue()

    def slow(request, context):
        left.put(context.time_remaining())
        return until_cancelled(request, context) if request.count else Item()

    stub = serve(lane=lane, One=slow).stub
    stub.One(Item())
    stub.One(Item(), timeout=100)
    assert left.get() is None and 50 < left.get() < 101
    for timeout in (0.05, 0, -1):
        with fails_with("DEADLINE_EXCEEDED"):
            stub.One(Item(count=1), timeout=timeout)


def test_futures(serve):
    stub, done = serve().stub, queue.SimpleQueue()
    futures = [stub.One.future(Item(count=count)) for count in range(200)]
    for future in futures:
        future.add_done_callback(lambda future: done.put(future.result().count))
    assert [future.result().count for future in futures] == list(range(200))
    assert sorted(done.get(timeout=PATIENCE) for _ in futures) == list(range(200))
    assert not futures[0].cancel() and futures[0].exception() is None


def test_a_cancel_reaches_the_handler(serve, lane):
    events = queue.SimpleQueue()

    def wait(request, context):
        events.put(context.is_active())
        until_cancelled(request, context)
        events.put(context.is_active())
        return Item()

    future = serve(lane=lane, One=wait).stub.One.future(Item())
    assert events.get(timeout=PATIENCE) is True
    with pytest.raises(grpc.FutureTimeoutError):
        future.result(0.01)
    assert future.cancel() and future.cancelled() and future.done() and not future.cancel()
    assert future.code() is shunt.StatusCode.CANCELLED
    with pytest.raises(grpc.FutureCancelledError):
        future.result()
    assert events.get(timeout=PATIENCE) is False


def test_a_stream_is_active_until_it_has_been_read(serve):
    pair = serve()
    replies = pair.stub.List(Item(count=3))
    next(replies)
    for _ in range(50):
        pair.stub.One(Item())
    assert replies.is_active() and replies.cancel()
    with fails_with("CANCELLED"):
        next(replies)


def test_a_dropped_call_is_cancelled_unless_it_has_a_callback(serve):
    contexts, done, go_on = queue.SimpleQueue(), queue.SimpleQueue(), threading.Event()

    def wait(request, context):
        contexts.put(context)
        go_on.wait(PATIENCE)
        return request

    stub = serve(One=wait).stub
    future = stub.One.future(Item())
    context = contexts.get(timeout=PATIENCE)
    del future
    eventually(lambda: not context.is_active())
    stub.One.future(Item(count=7)).add_done_callback(done.put)
    gc.collect()
    go_on.set()
    assert done.get(timeout=PATIENCE).result().count == 7


def test_closing_a_channel_ends_its_calls(serve):
    pair = serve(One=until_cancelled)
    future = pair.stub.One.future(Item())
    with ThreadPoolExecutor(1) as pool:
        blocked = pool.submit(pair.stub.One, Item())
        eventually(lambda: len(pair.pool._threads) >= 2)
        pair.channel.close()
        assert blocked.exception(PATIENCE).code() is shunt.StatusCode.CANCELLED
    assert future.code() is shunt.StatusCode.CANCELLED
    with pytest.raises(ValueError, match="closed channel"):
        pair.stub.One(Item())


def test_threads_share_a_channel(serve, lane):
    stub = serve(lane=lane).stub

    def call(thread):
        return all(stub.One(Item(count=thread * 1000 + n)).count == thread * 1000 + n
                   for n in range(200))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(call, range(8)))


def test_handlers_run_side_by_side(serve):
    barrier = threading.Barrier(8, timeout=PATIENCE)
    stub = serve(threads=8, One=lambda request, context: Item(count=barrier.wait())).stub
    for _ in range(20):
        futures = [stub.One.future(Item()) for _ in range(8)]
        assert sorted(future.result().count for future in futures) == list(range(8))


def test_a_busy_server_leaves_its_executor_time_for_other_work(serve):
    pair = serve(threads=1)
    pair.stub.One(Item())
    other = pair.pool.submit(int)
    while not other.done():
        pair.stub.One(Item())


def test_no_handler_sees_another_calls_variables(serve):
    user = contextvars.ContextVar("user", default="nobody")

    def swap(request, context):
        before = user.get()
        user.set(request.text)
        return Item(text=before)

    stub = serve(threads=1, One=swap).stub
    assert [stub.One(Item(text=name)).text for name in "ab"] == ["nobody", "nobody"]


def test_a_missing_server_is_named(dead_address):
    with shunt.insecure_channel(dead_address) as channel:
        with fails_with("UNAVAILABLE", dead_address):
            StoreStub(channel).One(Item())
        with fails_with("DEADLINE_EXCEEDED"):
            StoreStub(channel).One(Item(), wait_for_ready=True, timeout=0.1)
        ready = shunt.channel_ready_future(channel)
        with pytest.raises(grpc.FutureTimeoutError, match=dead_address):
            ready.result(0.05)
    with pytest.raises(grpc.FutureCancelledError):
        ready.result(PATIENCE)
    with fails_with("INVALID_ARGUMENT", "port"):
        StoreStub(shunt.insecure_channel("127.0.0.1:many")).One(Item())


def test_subscribers_hear_of_each_state(serve):
    pair, states = serve(), queue.SimpleQueue()
    pair.channel.subscribe(states.put)
    assert states.get(timeout=PATIENCE) is grpc.ChannelConnectivity.IDLE
    shunt.channel_ready_future(pair.channel).result(PATIENCE)
    while states.get(timeout=PATIENCE) is not grpc.ChannelConnectivity.READY:
        pass
    pair.channel.close()
    assert states.get(timeout=PATIENCE) is grpc.ChannelConnectivity.SHUTDOWN


def test_a_graceful_stop_lets_calls_finish(serve, lane):
    started = threading.Event()

    def drain(request, context):
        started.set()
        eventually(context.is_draining)
        return Item(text="finished")

    pair = serve(lane=lane, One=drain)
    future = pair.stub.One.future(Item())
    assert started.wait(PATIENCE) and pair.server.wait_for_termination(0.01)
    stopped = pair.server.stop(PATIENCE)
    assert future.result().text == "finished"
    assert stopped.wait(PATIENCE) and not pair.server.wait_for_termination()


def test_a_shorter_grace_cuts_calls_off(serve):
    pair = serve(One=until_cancelled)
    future = pair.stub.One.future(Item())
    eventually(lambda: pair.pool._threads)
    pair.server.stop(1000)
    assert pair.server.stop(0.05).wait(PATIENCE)
    assert future.code() is shunt.StatusCode.UNAVAILABLE


def test_a_context_outlives_its_answer_and_its_server(serve):
    contexts, go_on = queue.SimpleQueue(), threading.Event()

    def late(request, context):
        contexts.put(context)
        go_on.wait(PATIENCE)
        return request

    pair = serve(One=late)
    future = pair.stub.One.future(Item(), metadata=[("a", "1")])
    context = contexts.get(timeout=PATIENCE)
    pair.server.stop(None)
    go_on.set()
    pair.pool.shutdown()
    assert future.code() is shunt.StatusCode.UNAVAILABLE
    assert context.invocation_metadata() == (("a", "1"),) and "127.0.0.1" in context.peer()


def test_a_callback_may_exit_or_wait_for_a_channel(serve):
    pair, done = serve(One=until_cancelled), queue.SimpleQueue()
    other = shunt.insecure_channel(pair.address)
    future = pair.stub.One.future(Item())
    future.add_done_callback(lambda _: sys.exit(1))
    future.add_done_callback(lambda _: done.put(shunt.channel_ready_future(other).result()))
    future.cancel()
    assert done.get(timeout=PATIENCE) is None and other.lane() == "shm"


def test_a_non_blocking_handler_replies_from_any_thread(serve):
    senders = queue.SimpleQueue()

    def watch(request, context, send):
        senders.put(send)

    watch.experimental_non_blocking = True
    stub = serve(List=watch, threads=1).stub
    replies = stub.List(Item())
    send = senders.get(timeout=PATIENCE)
    send(stub.One(Item(count=7)))
    send(None)
    assert list(replies) == [Item(count=7)]


def test_calls_past_the_maximum_are_refused(serve):
    pair = serve(One=until_cancelled, maximum_concurrent_rpcs=1)
    first = pair.stub.One.future(Item())
    with fails_with("RESOURCE_EXHAUSTED", "maximum_concurrent_rpcs"):
        pair.stub.One(Item())
    first.cancel()
    eventually(lambda: pair.stub.Gather.future(iter([])).exception() is None)


def test_a_port_that_is_taken_is_named(serve):
    address = serve().address
    with pytest.raises(RuntimeError, match=address):
        shunt.server(ThreadPoolExecutor(1)).add_insecure_port(address)


def test_limits_on_messages(serve):
    pair = serve(options=[("grpc.max_receive_message_length", 1000)])
    with fails_with("RESOURCE_EXHAUSTED", "grpc.max_receive_message_length"):
        pair.stub.One(Item(value=bytes(1000)))
    with shunt.insecure_channel(pair.address, [("grpc.max_send_message_length", 10)]) as channel:
        with fails_with("RESOURCE_EXHAUSTED", "grpc.max_send_message_length"):
            StoreStub(channel).One(Item(value=bytes(10)))


def test_raising_the_limit_for_sending_lets_no_larger_message_in(serve, lane, monkeypatch):
    monkeypatch.setenv("SHUNT_MAX_MESSAGE", "100K")
    sending, receiving = ([(f"grpc.max_{way}_message_length", 1 << 20)]
                          for way in ("send", "receive"))
    small, large = Item(value=bytes(100_000)), Item(value=bytes(200_000))
    pair = serve(lane=lane, options=sending, One=lambda request, context: large)
    with shunt.insecure_channel(pair.target, receiving) as channel:
        assert StoreStub(channel).One(small) == large
        with fails_with("RESOURCE_EXHAUSTED", "grpc.max_receive_message_length"):
            StoreStub(channel).One(large)
    with shunt.insecure_channel(pair.target, sending) as channel:
        with fails_with("RESOURCE_EXHAUSTED", "grpc.max_receive_message_length"):
            StoreStub(channel).One(small)


@pytest.mark.parametrize("use, name", [
    (lambda: shunt.insecure_channel("a:1", [("grpc.no_such", 1)]), "grpc.no_such"),
    (lambda: shunt.insecure_channel("a:1", compression=grpc.Compression.Gzip), "compression"),
    (lambda: shunt.insecure_channel("a:1", [("grpc.service_config", '{"methodConfig": []}')]),
     "methodConfig"),
    (lambda: shunt.server(ThreadPoolExecutor(1), options=[("grpc.so_reuseport", 1)]), "reuseport"),
    (lambda: shunt.server(ThreadPoolExecutor(1), xds=True), "xds"),
])
def test_what_is_not_supported_is_named(use, name):
    with pytest.raises(shunt.UnsupportedError, match=name):
        use()


def test_every_name_of_grpcio_is_there_or_is_refused_by_name():
    for name in grpc.__all__:
        try:
            getattr(shunt, name)
        except AttributeError as error:
            assert f"does not support grpc.{name};" in str(error)
    assert set(grpc.aio.__all__) <= set(shunt.aio.__all__)


def test_the_library_logs_to_logging(serve, caplog):
    caplog.set_level(logging.INFO, "shunt")
    serve().stub.One(Item())
    eventually(lambda: any(record.name == "shunt" and record.levelno == logging.INFO
                           and "shm" in record.message for record in caplog.records))
