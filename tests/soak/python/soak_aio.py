"""The client and server on shunt.aio."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import soak_pb2  # type: ignore
import soak_pb2_grpc  # type: ignore

import shunt
import shunt.aio
import soak_state as state
from soak_bulk import Places
from soak_state import Job, lib


async def call(stub: Any, job: Job, places: Places | None) -> None:
    messages = job.begin()
    if job.work == state.STREAM:
        async for reply in stub.EchoStream(iter(messages), wait_for_ready=True):
            job.receive(reply)
    elif places:
        reply = await stub.Echo(messages[0], wait_for_ready=True, **places.detach(messages[0]))
        job.receive(reply, places.received(reply))
    else:
        job.receive(await stub.Echo(messages[0], wait_for_ready=True))


async def watch(stub: Any, link: int) -> None:
    await stub.Watch(soak_pb2.Watcher(link=link), wait_for_ready=True)


async def outcome_of(running: Awaitable[None]) -> tuple[int, bytes]:
    try:
        await running
    except shunt.RpcError as error:
        return state.outcome(error)
    except (asyncio.CancelledError, shunt.aio.UsageError):  # the channel has been closed
        if not lib.peer_is_leaving():
            raise
        return state.CANCELLED, b""
    return 0, b""


async def keep_calling(stub: Any, job: Job) -> None:
    places = Places(job) if job.work >= state.HEAP_BULK else None
    with ThreadPoolExecutor(1) as waiter:
        while await asyncio.wrap_future(waiter.submit(job.wait)):
            job.end(*await outcome_of(call(stub, job, places)))


async def keep_watching(stub: Any, link: int) -> None:
    while link < state.WATCHED_LINKS and not lib.peer_is_leaving():
        lib.peer_client_watch_began(link)
        lib.peer_client_watch_ended(link, *await outcome_of(watch(stub, link)))


async def run_until_sigterm() -> None:
    lib.peer_set_up()
    while not lib.peer_is_leaving():
        state.give_usage_if_wanted()
        await asyncio.sleep(5 * state.TICK)


async def run_client() -> None:
    channels = []
    async with asyncio.TaskGroup() as tasks:
        for link, target in state.targets().items():
            channels.append(shunt.aio.insecure_channel(target, state.channel_options(link)))
            stub = soak_pb2_grpc.SoakStub(channels[-1])
            tasks.create_task(keep_watching(stub, link))
            for work in range(state.WORKS):
                tasks.create_task(keep_calling(stub, Job(link, work)))
        await run_until_sigterm()
        for channel in channels:
            await channel.close()


class Servicer:
    @shunt.bulk("bulk")
    async def Echo(self, request: Any, context: Any) -> Any:
        with state.open_request():
            data = bytearray(context.bulk("bulk").size)
            await context.bulk("bulk").read_into(data)
            state.check_request(request, bytes(data), context.lane())
            while request.is_of_burst and lib.peer_holds_burst():
                await asyncio.sleep(5 * state.TICK)
            return shunt.with_bulk(request, {"bulk": data})

    async def EchoStream(self, requests: AsyncIterator[Any], context: Any) -> None:
        with state.open_request():
            async for request in requests:
                state.check_request(request, request.bulk, context.lane())
                await context.write(request)

    async def Watch(self, watcher: Any, context: Any) -> None:
        lib.peer_server_watch_began(watcher.link)
        try:
            await asyncio.Event().wait()
        finally:
            lib.peer_server_watch_ended(watcher.link)


async def run_server() -> None:
    server = shunt.aio.server()
    soak_pb2_grpc.add_SoakServicer_to_server(Servicer(), server)
    for address in state.addresses():
        server.add_insecure_port(address)
    await server.start()
    await run_until_sigterm()
    await server.stop(state.drain_seconds())
