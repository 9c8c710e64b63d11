"""The asyncio interface."""

import asyncio
import gc
import threading
import time

import grpc
import numpy
import pytest

import shunt
from store_pb2 import Item
from store_pb2_grpc import StoreStub
from support import Echo, fails_with, noise, on_a_loop, serving_async

MIB = 1 << 20


class Waiter:
    """A handler that waits until it is cancelled."""

    def __init__(self):
        self.started, self.cancelled = asyncio.Event(), asyncio.Event()

    async def one(self, request, context):
        self.started.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled.set()

    async def stream(self, request, context):
        yield Item()
        await self.one(request, context)


async def slowly(items):
    for item in items:
        await asyncio.sleep(0)
        yield item


@on_a_loop
async def test_the_four_kinds(lane):
    items = [Item(text=text) for text in "abc"]
    async with serving_async(lane) as pair:
        assert await pair.stub.One(items[0]) == items[0]
        assert [item.count async for item in pair.stub.List(Item(count=3))] == [0, 1, 2]
        assert (await pair.stub.Gather(slowly(items))).text == "abc"
        assert [item async for item in pair.stub.Chat(iter(items))] == items
        assert pair.channel.lane() == lane


@on_a_loop
async def test_reads_and_writes(lane):
    async with serving_async(lane) as pair:
        call = pair.stub.Chat()
        await call.wait_for_connection()
        for count in range(3):
            await call.write(Item(count=count))
            assert (await call.read()).count == count
        await call.done_writing()
        assert await call.read() is grpc.aio.EOF and await call.code() is grpc.StatusCode.OK
        with pytest.raises(asyncio.InvalidStateError):
            await call.write(Item())


@on_a_loop
async def test_many_calls_and_long_streams(lane):
    value = bytes(16384)
    async with serving_async(lane) as pair:
        replies = await asyncio.gather(*(pair.stub.One(Item(count=n)) for n in range(3000)))
        assert [reply.count for reply in replies] == list(range(3000))
        call = pair.stub.Chat(Item(count=n, value=value) for n in range(1000))
        assert [reply.count async for reply in call] == list(range(1000))


@on_a_loop
async def test_status_and_metadata(lane):
    async def refuse(request, context):
        await context.send_initial_metadata([("a", dict(context.invocation_metadata())["a"])])
        await context.abort(grpc.StatusCode.NOT_FOUND, "gone", [("b-bin", b"\0")])

    async with serving_async(lane, One=refuse) as pair:
        call = pair.stub.One(Item(), metadata=shunt.aio.Metadata(("a", "1")))
        with pytest.raises(grpc.aio.AioRpcError) as raised:
            await call
        assert raised.value.code() is await call.code() is grpc.StatusCode.NOT_FOUND
        assert raised.value.details() == await call.details() == "gone"
        assert (await call.initial_metadata())["a"] == "1"
        assert raised.value.trailing_metadata()["b-bin"] == b"\0"


@on_a_loop
async def test_a_write_raises_what_the_call_has_failed_with():
    async def refuse(requests, context):
        await context.abort(grpc.StatusCode.ABORTED, "no")

    async with serving_async(Gather=refuse) as pair:
        call = pair.stub.Gather()
        with fails_with("ABORTED"):
            while True:
                await call.write(Item(value=bytes(1000)))


@pytest.mark.parametrize("how", ["call", "task", "deadline", "close", "stop"])
@on_a_loop
async def test_a_handlers_task_is_cancelled_with_its_call(lane, how):
    waiter, done = Waiter(), asyncio.Queue()
    async with serving_async(lane, One=waiter.one) as pair:
        await pair.channel.channel_ready()
        call = pair.stub.One(Item(), timeout=0.5 if how == "deadline" else None)
        call.add_done_callback(done.put_nowait)
        task = asyncio.ensure_future(call)
        await waiter.started.wait()
        {"call": call.cancel, "task": task.cancel}.get(how, int)()
        if how in ("close", "stop"):
            await (pair.channel.close() if how == "close" else pair.server.stop(0.01))
        await asyncio.wait([task])
        code = {"deadline": "DEADLINE_EXCEEDED", "stop": "UNAVAILABLE"}.get(how, "CANCELLED")
        assert (await call.code()).name == code and await done.get() is call
        assert task.cancelled() if code == "CANCELLED" else task.exception().code().name == code
        await waiter.cancelled.wait()


@on_a_loop
async def test_a_dropped_stream_is_cancelled_and_a_dropped_call_goes_on():
    waiter, arrived = Waiter(), asyncio.Event()

    async def note(request, context):
        arrived.set()
        return request

    async with serving_async(One=note, List=waiter.stream) as pair:
        pair.stub.One(Item())
        gc.collect()
        await arrived.wait()
        async for _ in pair.stub.List(Item()):
            break
        await waiter.cancelled.wait()


@on_a_loop
async def test_grace_lets_calls_finish():
    started = asyncio.Queue()

    async def slow(request, context):
        started.put_nowait(None)
        await asyncio.sleep(0.05)
        return request

    async with serving_async(One=slow) as pair:
        async with shunt.aio.insecure_channel(pair.address) as other:
            first, second = StoreStub(other).One(Item(count=1)), pair.stub.One(Item(count=2))
            await started.get(), await started.get()
            assert await pair.server.wait_for_termination(0)
            await asyncio.gather(other.close(20), pair.server.stop(20))
        assert ((await first).count, (await second).count) == (1, 2)
        assert not await pair.server.wait_for_termination()
        with pytest.raises(grpc.aio.UsageError):
            StoreStub(other).One(Item())


@on_a_loop
async def test_blocking_handlers_run_on_a_thread(lane):
    echo = Echo()

    def where(request, context):
        return Item(count=threading.get_ident())

    async with serving_async(lane, One=where, Chat=echo.Chat) as pair:
        assert (await pair.stub.One(Item())).count != threading.get_ident()
        items = [Item(count=n, value=bytes(20000)) for n in range(200)]
        assert [item async for item in pair.stub.Chat(iter(items))] == items


@on_a_loop
async def test_a_faulty_handler_fails_only_its_call(caplog):
    async def faulty(request, context):
        raise KeyError("lost")

    async with serving_async(One=faulty) as pair:
        with fails_with("UNKNOWN", "lost"):
            await pair.stub.One(Item())
        assert "KeyError" in caplog.text and await pair.stub.Gather(iter([])) == Item()


@on_a_loop
async def test_bulk_both_ways(lane):
    @shunt.bulk("value")
    async def mirror(request, context):
        with pytest.raises(BufferError, match="fetch"):
            memoryview(context.bulk("value"))
        return shunt.with_bulk(request, {"value": await context.bulk("value").fetch()})

    @shunt.bulk("value")
    async def add_one(requests, context):
        array = numpy.empty(MIB, numpy.uint8)
        async for request in requests:
            await context.bulk("value").read_into(array)
            array += 1
            yield shunt.with_bulk(request, {"value": array})

    sent, out = noise(MIB), numpy.zeros(MIB, numpy.uint8)
    async with serving_async(lane, One=mirror, Chat=add_one) as pair:
        await pair.stub.One(Item(), bulk={"value": sent}, into={"value": out})
        assert numpy.array_equal(out, sent)
        call = pair.stub.Chat(into={"value": None})
        for count in range(5):
            out[:] = count
            await call.write(shunt.with_bulk(Item(), {"value": out}))
            out[:] = 99
            await call.read()
            assert set(bytes(call.bulk("value"))) == {count + 1}


@on_a_loop
async def test_the_next_call_may_reuse_the_array_of_a_reply():
    scratch = numpy.frombuffer(shunt.empty(MIB), numpy.uint8)

    async def fill(request, context):
        scratch[:] = request.count
        return shunt.with_bulk(request, {"value": scratch})

    async with serving_async(One=fill) as pair:
        for reply in await asyncio.gather(*(pair.stub.One(Item(count=n)) for n in range(4))):
            assert set(reply.value) == {reply.count}


@on_a_loop
async def test_the_answer_waits_for_a_read_that_was_not_awaited(lane):
    sent, out = noise(8 * MIB), numpy.zeros(8 * MIB, numpy.uint8)

    @shunt.bulk("value")
    async def put(request, context):
        context.bulk("value").read_into(out)
        return request

    async with serving_async(lane, One=put) as pair:
        await pair.stub.One(Item(), bulk={"value": sent})
        assert numpy.array_equal(out, sent)


@on_a_loop
async def test_nothing_is_written_after_a_cancelled_wait():
    array, out = numpy.ones(32 * MIB, numpy.uint8), numpy.zeros(32 * MIB, numpy.uint8)

    async def get(request, context):
        return shunt.with_bulk(request, {"value": array}, on_released=int)

    async with serving_async("tcp", One=get) as pair:
        task = asyncio.ensure_future(pair.stub.One(Item(), into={"value": out}))
        while not out[0]:
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        out[:] = 0
        await pair.stub.Gather(iter([]))
        assert not out.any()


def test_a_channel_refuses_a_second_loop(serve):
    stub = StoreStub(shunt.aio.insecure_channel(serve().address))

    async def call():
        return await stub.One(Item(count=1))

    assert asyncio.run(call()).count == 1
    with pytest.raises(grpc.aio.UsageError, match="event loop"):
        asyncio.run(call())


@on_a_loop
async def test_a_stream_that_computes_between_messages_lets_others_run():
    made = []

    async def tokens(request, context):
        for _ in range(200):
            time.sleep(0.002)
            made.append(None)
            yield Item()

    async with serving_async(List=tokens) as pair:
        call = pair.stub.List(Item())
        await call.read()
        await pair.stub.One(Item())
        assert len(made) < 100 and call.cancel()


@on_a_loop
async def test_misuse_raises_ordinary_exceptions_where_they_are_awaited():
    async with serving_async() as pair:
        call = pair.stub.Gather()
        call.cancel()
        with pytest.raises(asyncio.InvalidStateError):
            await call.write(Item())
        error, = await asyncio.gather(pair.stub.One("text"), return_exceptions=True)
        assert error.code() is grpc.StatusCode.INTERNAL
    with pytest.raises(grpc.aio.UsageError):
        await pair.channel.wait_for_state_change(pair.channel.get_state())
