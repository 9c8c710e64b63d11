"""Interceptors and generic handlers, in both interfaces."""

import asyncio
import collections

import grpc
import pytest

import shunt
from store_pb2 import Item
from store_pb2_grpc import StoreStub
from support import fails_with, noise, on_a_loop, serving_async

Details = collections.namedtuple("Details", "method timeout metadata credentials")


class Stamp:
    """Adds its name to the metadata of every kind of call."""

    def __init__(self, name):
        self.name = name

    def intercept_unary_unary(self, continuation, details, request):
        metadata = [*(details.metadata or ()), ("by", self.name)]
        return continuation(Details(details.method, details.timeout, metadata, None), request)

    intercept_unary_stream = intercept_stream_unary = intercept_unary_unary
    intercept_stream_stream = intercept_unary_unary


class AsyncStamp(Stamp):
    async def intercept_unary_unary(self, continuation, details, request):
        details.metadata.add("by", self.name)
        return await continuation(details, request)

    intercept_unary_stream = intercept_stream_unary = intercept_unary_unary
    intercept_stream_stream = intercept_unary_unary


class Guard(shunt.ServerInterceptor):
    """Admits calls that were stamped by a and then by b. Its refusal is of one kind for all."""

    def intercept_service(self, continuation, details):
        if [value for key, value in details.invocation_metadata if key == "by"] == ["a", "b"]:
            return continuation(details)
        return grpc.unary_unary_rpc_method_handler(
            lambda request, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, details.method))


class AsyncGuard(Guard):
    async def intercept_service(self, continuation, details):
        handler = super().intercept_service(continuation, details)
        return await handler if asyncio.iscoroutine(handler) else handler


@pytest.mark.parametrize("intercept", [shunt.intercept_channel, grpc.intercept_channel])
def test_interceptors_see_every_kind_of_call_in_order(serve, lane, intercept):
    bases = (grpc.UnaryUnaryClientInterceptor, grpc.UnaryStreamClientInterceptor,
             grpc.StreamUnaryClientInterceptor, grpc.StreamStreamClientInterceptor)
    stamp = type("Stamp", (Stamp, *bases), {})
    pair, item = serve(lane=lane, interceptors=[Guard()]), Item(text="x", count=2)
    stub = StoreStub(intercept(pair.channel, stamp("a"), stamp("b")))
    assert stub.One(item, 10) == stub.One.future(item).result() == item
    call = stub.One.with_call(request=item)[1]
    assert call.code() is grpc.StatusCode.OK and isinstance(call, grpc.Call)
    assert len(list(stub.List(item))) == 2
    assert stub.Gather(iter([item])).text == "x" and list(stub.Chat(iter([item]))) == [item]
    with fails_with("UNAUTHENTICATED", "/store.Store/One"):
        StoreStub(intercept(pair.channel, stamp("b"), stamp("a"))).One(item)
    with fails_with("UNAUTHENTICATED", "/store.Store/Chat"):
        list(pair.stub.Chat(iter([item])))


def test_an_interceptor_retries_a_call_with_its_bulk(serve):
    attempts = []

    class Retry(shunt.UnaryUnaryClientInterceptor):
        def intercept_unary_unary(self, continuation, details, request):
            call = continuation(details, request)
            return continuation(details, request) if call.exception() else call

    def flaky(request, context):
        attempts.append(request.value)
        if len(attempts) == 1:
            context.abort(shunt.StatusCode.UNAVAILABLE, "once")
        return request

    sent, out = noise(1 << 20), bytearray(1 << 20)
    stub = StoreStub(shunt.intercept_channel(serve(One=flaky).channel, Retry()))
    stub.One(Item(), bulk={"value": sent}, into={"value": out})
    assert attempts == [out, out] and out == sent.tobytes()


def test_a_wrapped_handler_keeps_its_bulk(serve):
    class Wrap(shunt.ServerInterceptor):
        def intercept_service(self, continuation, details):
            inner = continuation(details)
            return shunt.unary_unary_rpc_method_handler(
                lambda request, context: inner.unary_unary(request, context),
                inner.request_deserializer, inner.response_serializer)

    size = shunt.bulk("value")(lambda request, context: Item(count=context.bulk("value").size))
    assert serve(One=size, interceptors=[Wrap()]).stub.One(Item(value=b"abc")).count == 3


def test_a_generic_handler_serves_names_that_no_file_describes(serve, lane):
    class Any(shunt.GenericRpcHandler):
        def service(self, details):
            if details.method == "/raw/Upper":
                return shunt.unary_unary_rpc_method_handler(lambda request, _: request.upper())
            if details.method == "/raw/Each":
                return shunt.stream_stream_rpc_method_handler(lambda requests, _: requests)
            return None

    pair = serve(lane=lane)
    pair.server.add_generic_rpc_handlers([Any()])
    assert pair.channel.unary_unary("/raw/Upper")(b"abc") == b"ABC"
    assert pair.channel.unary_unary("/raw/Upper")(b"") == b""
    assert list(pair.channel.stream_stream("/raw/Each")(iter([b"", b"a"]))) == [b"", b"a"]
    with fails_with("UNIMPLEMENTED", "exactly one request"):
        pair.channel.stream_unary("/raw/Upper")(iter([]))


@on_a_loop
async def test_asynchronous_interceptors_see_every_kind_of_call_in_order(lane):
    item = Item(text="x", count=2)
    async with serving_async(lane, [AsyncStamp("a"), AsyncStamp("b")],
                             interceptors=[AsyncGuard()]) as pair:
        call = pair.stub.One(item)
        assert await call == item and await call.code() is grpc.StatusCode.OK and call.done()
        assert len([reply async for reply in pair.stub.List(item)]) == 2
        assert (await pair.stub.Gather(iter([item]))).text == "x"
        chat = pair.stub.Chat()
        await chat.write(item)
        assert await chat.read() == item
        await chat.done_writing()
        assert await chat.read() is shunt.aio.EOF
        call = pair.stub.One(item, metadata=[("by", "c")])
        with fails_with("UNAUTHENTICATED"):
            await call
        assert await call.details() == "/store.Store/One"


@on_a_loop
async def test_asynchronous_interceptors_may_replace_replies():
    class Replace:
        async def intercept_unary_unary(self, continuation, details, request):
            return Item(text="cached")

        async def intercept_unary_stream(self, continuation, details, request):
            return (Item(count=reply.count + 10) async for reply in await continuation(details,
                                                                                       request))

    async with serving_async(None, [AsyncStamp("a"), Replace()]) as pair:
        call = pair.stub.One(Item())
        assert (await call).text == "cached" and await call.code() is grpc.StatusCode.OK
        call = pair.stub.List(Item(count=2))
        assert [reply.count async for reply in call] == [10, 11]
        assert await call.code() is grpc.StatusCode.OK


@on_a_loop
async def test_a_call_is_cancelled_inside_an_interceptor():
    entered, done = asyncio.Event(), asyncio.Queue()

    class Stall:
        async def intercept_unary_unary(self, continuation, details, request):
            entered.set()
            await asyncio.Event().wait()

    async with serving_async(None, [Stall()]) as pair:
        call = pair.stub.One(Item())
        call.add_done_callback(done.put_nowait)
        await entered.wait()
        assert call.cancel() and call.cancelled() and await done.get() is call
        assert await call.code() is grpc.StatusCode.CANCELLED
        with pytest.raises(asyncio.CancelledError):
            await call
