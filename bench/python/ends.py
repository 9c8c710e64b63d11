"""Both ends of the Python comparison, for grpcio or Shunt. Only the array's code differs.

    ends.py grpc|shunt blocking|aio|array serve
    ends.py grpc|shunt blocking|aio|array ADDRESS SECONDS     prints nanoseconds a call
"""

import asyncio
import importlib
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

ARRAY_SIZE = 16 << 20
IN_FLIGHT = 64
THREADS = 8
OPTIONS = [("grpc.max_receive_message_length", 2 * ARRAY_SIZE)]

rpc: Any = importlib.import_module(sys.argv[1])
numpy: Any = importlib.import_module("numpy")
stubs: Any = importlib.import_module("sink_pb2_grpc")
Payload: Any = importlib.import_module("sink_pb2").Payload
HAS_BULK = sys.argv[1] == "shunt"


class Sink:
    def __init__(self) -> None:
        self.array = numpy.ones(ARRAY_SIZE, numpy.uint8)

    def Echo(self, request: Any, context: Any) -> Any:
        return Payload(data=request.data)

    def Write(self, request: Any, context: Any) -> Any:
        if HAS_BULK:
            context.bulk("data").read_into(self.array)
        else:
            self.array[:] = numpy.frombuffer(request.data, numpy.uint8)
        return Payload(data=self.array[-1:].tobytes())

    if HAS_BULK:
        Write = rpc.bulk("data")(Write)


class AsyncSink:
    async def Echo(self, request: Any, context: Any) -> Any:
        return Payload(data=request.data)

    Write = Echo


def listen(server: Any, servicer: object) -> None:
    stubs.add_SinkServicer_to_server(servicer, server)
    print(f"listening on 127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", flush=True)


def serve() -> None:
    server = rpc.server(ThreadPoolExecutor(THREADS), options=OPTIONS)
    listen(server, Sink())
    server.start()
    server.wait_for_termination()


async def serve_async() -> None:
    server = rpc.aio.server()
    listen(server, AsyncSink())
    await server.start()
    await server.wait_for_termination()


def check(reply: Any, data: bytes) -> None:
    if reply.data != data:
        raise SystemExit("a reply was wrong")


def echo(stub: Any) -> Callable[[int], None]:
    def call(number: int) -> None:
        data = number.to_bytes(32)
        check(stub.Echo(Payload(data=data)), data)

    return call


def write(stub: Any) -> Callable[[int], None]:
    array = numpy.ones(ARRAY_SIZE, numpy.uint8)

    def call(number: int) -> None:
        array[-1] = number % 256
        check(stub.Write(Payload(), bulk={"data": array}) if HAS_BULK
              else stub.Write(Payload(data=array.tobytes())), bytes([number % 256]))

    return call


def repeat(call: Callable[[int], None], seconds: float) -> float:
    start, count = time.monotonic(), 0
    while count < 2 or time.monotonic() - start < seconds:
        call(count)
        count += 1
    return (time.monotonic() - start) / count * 1e9


def measure(address: str, seconds: float, make: Callable[[Any], Callable[[int], None]]) -> float:
    with rpc.insecure_channel(address) as channel:
        rpc.channel_ready_future(channel).result(30)
        call = make(stubs.SinkStub(channel))
        repeat(call, seconds / 4)
        return repeat(call, seconds)


async def repeat_async(stub: Any, seconds: float) -> float:
    async def call_until(end: float) -> int:
        count = 0
        while count < 2 or time.monotonic() < end:
            data = count.to_bytes(32)
            check(await stub.Echo(Payload(data=data)), data)
            count += 1
        return count

    start = time.monotonic()
    counts = await asyncio.gather(*(call_until(start + seconds) for _ in range(IN_FLIGHT)))
    return (time.monotonic() - start) / int(sum(counts)) * 1e9


async def measure_async(address: str, seconds: float) -> float:
    async with rpc.aio.insecure_channel(address) as channel:
        await asyncio.wait_for(channel.channel_ready(), 30)
        stub = stubs.SinkStub(channel)
        await repeat_async(stub, seconds / 4)
        return await repeat_async(stub, seconds)


def main() -> None:
    _, _, work, address, *seconds = sys.argv
    if address == "serve":
        asyncio.run(serve_async()) if work == "aio" else serve()
    elif work == "aio":
        print(asyncio.run(measure_async(address, float(*seconds))))
    else:
        print(measure(address, float(*seconds), write if work == "array" else echo))


if __name__ == "__main__":
    main()
