"""Arrays beside messages, through the blocking interface."""

import gc
import queue
import threading
import time
import weakref

import numpy
import pytest

import shunt
from store_pb2 import Item
from support import PATIENCE, eventually, fails_with, noise

MIB = 1 << 20


class Tensor:
    """Offers DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **arguments):
        return self.array.__dlpack__(**arguments)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Negated(Tensor):
    def is_neg(self):
        return True


def shared(array):
    copy = numpy.frombuffer(shunt.empty(array.nbytes), array.dtype)
    copy[:] = array
    return copy


@shunt.bulk("value")
def mirror(request, context):
    assert request.value == b""
    out = numpy.empty(context.bulk("value").size, numpy.uint8)
    assert context.bulk("value").read_into(out) == out.size
    return shunt.with_bulk(Item(count=out.size), {"value": out})


@pytest.mark.parametrize("size", [0, 1, 4096, 200_000, 5 * MIB + 1])
def test_an_array_goes_there_and_back(serve, lane, size):
    stub, sent = serve(lane=lane, One=mirror).stub, noise(size)
    for source in (sent, shared(sent), sent.tobytes(), Tensor(sent)):
        out = numpy.zeros(size, numpy.uint8)
        reply = stub.One(Item(), bulk={"value": source}, into={"value": Tensor(out)})
        assert reply == Item(count=size) and numpy.array_equal(out, sent)


def test_either_end_may_use_plain_bytes(serve, lane):
    sent, out = noise(MIB), numpy.zeros(MIB, numpy.uint8)
    assert serve(lane=lane, One=mirror).stub.One(Item(value=sent.tobytes())).value == sent.tobytes()
    reply = serve(lane=lane).stub.One(Item(text="a"), bulk={"value": sent}, into={"value": out})
    assert reply == Item(text="a") and numpy.array_equal(out, sent)


def test_pages_are_gathered_and_scattered(serve, lane):
    stub = serve(lane=lane, One=mirror).stub
    pool, out = noise((64, 4096)), numpy.zeros((64, 4096), numpy.uint8)
    sources, targets = [9, 3, 60, 3, 0] * 4, list(range(40, 0, -2))
    stub.One(Item(), bulk={"value": [pool[page] for page in sources]},
             into={"value": shunt.Pages(out, 4096, targets)})
    assert numpy.array_equal(out[targets], pool[sources]) and not out[1::2].any()
    stub.One(Item(), bulk={"value": [shunt.Pages(pool, 4096, [5]), pool[6]]},
             into={"value": [out[1], out[3]]})
    assert numpy.array_equal(out[[1, 3]], pool[[5, 6]])


def test_a_repeated_field_has_a_list_of_values(serve, lane):
    @shunt.bulk("parts")
    def reverse(request, context):
        return shunt.with_bulk(request, {"parts": context.bulk_list("parts")[::-1]})

    stub, parts = serve(lane=lane, One=reverse).stub, [noise(MIB), b"", [b"a", b"b"]]
    reply, call = stub.One.with_call(Item(), bulk={"parts": parts, "value": b"plain"},
                                     into={"parts": None})
    assert reply.value == b"plain"
    assert [bytes(part) for part in call.bulk_list("parts")] == [b"ab", b"", parts[0].tobytes()]
    with fails_with("OUT_OF_RANGE", "3 values, but 1 places"):
        stub.One(Item(), bulk={"parts": parts}, into={"parts": [bytearray(2)]})


def test_a_received_object_keeps_its_memory(serve, lane):
    pair, sent = serve(lane=lane, One=mirror), noise(MIB)
    value = pair.stub.One.with_call(Item(), bulk={"value": sent}, into={"value": None})[1].bulk(
        "value")
    views = numpy.frombuffer(value, numpy.uint8), numpy.from_dlpack(value)
    assert views[0].ctypes.data == views[1].ctypes.data and len(value) == MIB
    del value
    pair.stub.One(Item(), bulk={"value": noise(MIB, 2)})
    pair.channel.close()
    gc.collect()
    assert all(numpy.array_equal(view, sent) for view in views)


def test_a_future_takes_a_timeout_too_long_for_a_lock(serve):
    future = serve(One=mirror).stub.One.future(Item(), bulk={"value": b"x"},
                                               into={"value": lambda *_: time.sleep(0.2)})
    assert future.result(float("inf")).count == 1


def test_a_function_chooses_the_place(serve):
    stub, places = serve(One=mirror).stub, []

    def place(reply, size):
        assert reply.count == size
        places.append(bytearray(size))
        return places[-1]

    stub.One.future(Item(), bulk={"value": b"x" * MIB}, into={"value": place}).result()
    assert places == [b"x" * MIB]
    with fails_with("INTERNAL", "ZeroDivisionError"):
        stub.One(Item(), bulk={"value": b"x"}, into={"value": lambda reply, size: 1 / 0})


def test_a_place_of_another_size_stays_untouched(serve):
    stub = serve(One=mirror).stub
    for size in (9, 11):
        out = bytearray(size)
        with fails_with("OUT_OF_RANGE", f"10 bytes, but the place given for it has {size}"):
            stub.One(Item(), bulk={"value": b"x" * 10}, into={"value": out})
        assert not any(out)


def test_a_handler_reads_parts_and_into_larger_places(serve, lane):
    @shunt.bulk("value")
    def read(request, context):
        value, pages, tail = context.bulk("value"), [bytearray(MIB - 1), bytearray(9)], bytearray(8)
        with pytest.raises(ValueError, match="only 8"):
            value.read_into(tail)
        assert value.read_into(pages) == MIB and value.read_into(tail, MIB - 3) == 3
        assert bytes(value) == sent and value.read_into(tail, 1) == 8 and tail == sent[1:9]
        return Item(value=b"".join(pages))

    sent = noise(MIB).tobytes()
    reply = serve(lane=lane, One=read).stub.One(Item(), bulk={"value": sent})
    assert reply.value == sent + bytes(8)


def test_a_value_that_a_handler_keeps_stays_good(serve, lane):
    kept = []

    @shunt.bulk("value")
    def keep(request, context):
        kept.append(context.bulk("value"))
        return Item()

    @shunt.bulk("value")
    def keep_each(requests, context):
        kept.extend(context.bulk("value") for _ in requests)
        return Item()

    stub, array = serve(lane=lane, One=keep, Gather=keep_each).stub, numpy.empty(MIB, numpy.uint8)

    def refill(count):
        array[:] = count
        return array

    stub.One(Item(), bulk={"value": refill(0)})
    stub.Gather(shunt.with_bulk(Item(), {"value": refill(count)}) for count in (1, 2, 3))
    refill(9)
    assert [set(bytes(value)) for value in kept] == [{0}, {1}, {2}, {3}]


def test_a_value_of_a_failed_call_raises(serve):
    kept = []

    @shunt.bulk("value")
    def keep(request, context):
        kept.append(context.bulk("value"))
        context.abort(shunt.StatusCode.ABORTED, "")

    with fails_with("ABORTED"):
        serve(One=keep).stub.One(Item(), bulk={"value": noise(MIB)})
    with fails_with("CANCELLED", "call is over"):
        memoryview(kept[0])


def test_both_ends_of_a_stream_may_reuse_one_array(serve, lane):
    @shunt.bulk("value")
    def add_one(requests, context):
        array = shared(noise(MIB))
        for request in requests:
            context.bulk("value").read_into(array)
            array += 1
            yield shunt.with_bulk(request, {"value": array})

    def requests(array):
        for count in range(20):
            array[:] = count
            yield shunt.with_bulk(Item(count=count), {"value": array})

    out = numpy.empty(MIB, numpy.uint8)
    replies = serve(lane=lane, Chat=add_one).stub.Chat(requests(shared(out)), into={"value": out})
    assert [(reply.count, out.min(), out.max()) for reply in replies] == \
        [(count, count + 1, count + 1) for count in range(20)]


@pytest.mark.parametrize("size", [100_000, MIB])
@pytest.mark.parametrize("make", [numpy.array, shared])
def test_a_threads_next_call_may_reuse_the_array_of_its_reply(serve, make, size):
    scratch = make(noise(size))

    def fill(request, context):
        scratch[:] = request.count
        return shunt.with_bulk(request, {"value": scratch})

    stub = serve(One=fill, threads=1).stub
    futures = [stub.One.future(Item(count=count), into={"value": lambda *_: time.sleep(0.02)})
               for count in range(4)]
    for future in futures:
        assert {future.result().count} == set(bytes(future.bulk("value")))


def test_a_blocking_handlers_reply_is_not_copied(serve):
    array = noise(MIB)

    def change(reply, size):
        array[:] = 7

    stub = serve(One=lambda request, _: shunt.with_bulk(request, {"value": array})).stub
    assert set(bytes(stub.One.with_call(Item(), into={"value": change})[1].bulk("value"))) == {7}


def test_on_released_lets_a_stream_run_ahead(serve):
    go_on, sent, released = threading.Event(), threading.Event(), queue.SimpleQueue()

    @shunt.bulk("value")
    def total(requests, context):
        go_on.wait(PATIENCE)
        return Item(count=sum(memoryview(context.bulk("value"))[-1] for _ in requests))

    def requests():
        for count in range(40):
            yield shunt.with_bulk(Item(), {"value": numpy.full(MIB // 4, count, numpy.uint8)},
                                  on_released=lambda count=count: released.put(count))
        sent.set()

    future = serve(Gather=total).stub.Gather.future(requests())
    assert sent.wait(PATIENCE) and released.empty()
    go_on.set()
    assert future.result().count == sum(range(40))
    assert sorted(released.get(timeout=PATIENCE) for _ in range(40)) == list(range(40))


@pytest.mark.parametrize("ending", ["read", "refused", "bad", "cancelled"])
def test_on_released_runs_once_however_a_reply_ends(serve, ending):
    released, started = queue.SimpleQueue(), threading.Event()

    def reply(request, context):
        started.set()
        if ending == "refused":
            context.set_code(shunt.StatusCode.ABORTED)
        eventually(lambda: ending != "cancelled" or not context.is_active())
        return shunt.with_bulk(Item(), {"value": None if ending == "bad" else noise(MIB)},
                               on_released=lambda: released.put(None))

    pair = serve(One=reply)
    future = pair.stub.One.future(Item())
    assert started.wait(PATIENCE) and (ending != "cancelled" or future.cancel())
    assert (future.code() is shunt.StatusCode.OK) == (ending == "read")
    released.get(timeout=PATIENCE)
    pair.server.stop(None)
    assert released.empty()


def test_an_array_is_held_for_its_call_and_no_longer(serve):
    go_on = threading.Event()

    @shunt.bulk("value")
    def late(request, context):
        go_on.wait(PATIENCE)
        return Item(value=bytes(context.bulk("value")))

    stub, array, growing = serve(One=late).stub, noise(MIB), bytearray(MIB)
    gone, expected = weakref.ref(array), array.tobytes()
    futures = [stub.One.future(Item(), bulk={"value": each}) for each in (array, growing)]
    del array
    gc.collect()
    with pytest.raises(BufferError):
        growing.clear()
    assert futures[1].cancel()
    growing.clear()
    go_on.set()
    assert futures[0].result().value == expected
    eventually(lambda: gone() is None)


def test_a_cancel_frees_a_handler_that_waits_for_its_memory(serve, lane):
    ended = threading.Event()

    def endless(request, context):
        try:
            while True:
                yield shunt.with_bulk(Item(), {"value": shared(noise(MIB))})
        finally:
            ended.set()

    replies = serve(lane=lane, List=endless).stub.List(Item(), into={"value": None})
    next(replies)
    assert replies.cancel() and ended.wait(PATIENCE)


def test_nothing_is_written_after_a_cancel(serve):
    array = shared(numpy.ones(32 * MIB, numpy.uint8))
    stub = serve(lane="tcp", One=lambda request, _: shunt.with_bulk(request, {"value": array})).stub
    out = numpy.zeros_like(array)
    future = stub.One.future(Item(), into={"value": out})
    eventually(lambda: out[0] or future.done())
    future.cancel()
    out[:] = 0
    stub.Gather(iter([]))
    assert not out.any()


def test_a_peer_cannot_make_shunt_allocate_without_bound(serve):
    stub = serve(One=shunt.bulk("value")(lambda _, context: memoryview(context.bulk("value")))).stub
    with fails_with("RESOURCE_EXHAUSTED", "at most 1 GiB"):
        stub.One(Item(), bulk={"value": shunt.Pages(noise(MIB), MIB, [0] * 1025)})


@pytest.mark.parametrize("arguments, error, part", [
    ({"bulk": {"text": b"a"}}, ValueError, "bytes fields, which are: value, parts"),
    ({"bulk": {"value": "text"}}, TypeError, "not str"),
    ({"bulk": {"parts": noise(4)}}, TypeError, "is repeated"),
    ({"bulk": {"value": noise((4, 4)).T}}, ValueError, "contiguous"),
    ({"bulk": {"value": Tensor(noise(8)[::2])}}, ValueError, "contiguous"),
    ({"bulk": {"value": Negated(noise(8))}}, ValueError, "resolve_neg"),
    ({"bulk": {"value": numpy.array([object()])}}, TypeError, "Python objects"),
    ({"bulk": {"value": shunt.Pages(noise(9), 4, [2])}}, IndexError, "no page 2"),
    ({"bulk": {"value": shunt.Pages(noise(9), 4, [-1])}}, IndexError, "no page -1"),
    ({"into": {"value": b"read-only"}}, BufferError, "writable"),
    ({"into": {"value": shunt.Pages(b"read-only", 1, [0])}}, BufferError, "writable"),
    ({"into": {"nothing": bytearray(1)}}, ValueError, "no bytes field called 'nothing'"),
    ({"into": {"value": None}}, ValueError, "with_call"),
])
def test_bad_bulk_is_refused_before_the_call(serve, arguments, error, part):
    pair = serve()
    with pytest.raises(error, match=part):
        pair.stub.One(Item(), **arguments)
    assert not pair.pool._threads


def test_a_field_is_not_both_bulk_and_in_the_message(serve):
    with pytest.raises(ValueError, match="both"):
        serve().stub.One(Item(value=b"a"), bulk={"value": b"b"})


def test_a_handler_must_ask_for_a_field_that_exists(serve):
    with pytest.raises(ValueError, match="store.Item has no bytes field called 'text'"):
        serve(One=shunt.bulk("text")(lambda request, context: request))
    with fails_with("UNKNOWN", "mark the handler"):
        serve(One=lambda request, context: context.bulk("value")).stub.One(Item())


def test_empty_refuses_what_it_cannot_give():
    for arguments, error in (((-1,), ValueError), ((1, "tpu"), ValueError), ((1.5,), TypeError)):
        with pytest.raises(error):
            shunt.empty(*arguments)
    with pytest.raises((MemoryError, ValueError)):
        shunt.empty(1 << 60)
