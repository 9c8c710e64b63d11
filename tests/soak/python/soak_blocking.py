"""The blocking client and server, on either the package shunt or grpcio."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc  # type: ignore
import soak_pb2  # type: ignore
import soak_pb2_grpc  # type: ignore

import shunt
import soak_state as state
from soak_bulk import Places
from soak_state import Job, lib

THREADS = 8
# After a GOAWAY, grpcio sends a call elsewhere only if its messages have fitted this buffer.
GRPCIO_OPTIONS: list[tuple[str, str | int]] = [("grpc.per_rpc_retry_buffer_size", 8 << 20)]


def call(stub: Any, job: Job, places: Places | None) -> None:
    messages = job.begin()
    if job.work == state.STREAM:
        for reply in stub.EchoStream(iter(messages), wait_for_ready=True):
            job.receive(reply)
    elif places:
        reply = stub.Echo(messages[0], wait_for_ready=True, **places.detach(messages[0]))
        job.receive(reply, places.received(reply))
    else:
        job.receive(stub.Echo(messages[0], wait_for_ready=True))


def outcome_of(function: Any, *arguments: Any, **keywords: Any) -> tuple[int, bytes]:
    try:
        function(*arguments, **keywords)
    except grpc.RpcError as error:
        return state.outcome(error)
    except ValueError:  # the channel has been closed
        if not lib.peer_is_leaving():
            raise
        return state.CANCELLED, b""
    return 0, b""


def keep_calling(stub: Any, job: Job, has_bulk: bool) -> None:
    places = Places(job) if has_bulk and job.work >= state.HEAP_BULK else None
    while job.wait():
        job.end(*outcome_of(call, stub, job, places))


def keep_watching(stub: Any, link: int) -> None:
    while link < state.WATCHED_LINKS and not lib.peer_is_leaving():
        lib.peer_client_watch_began(link)
        ending = outcome_of(stub.Watch, soak_pb2.Watcher(link=link), wait_for_ready=True)
        lib.peer_client_watch_ended(link, *ending)


def run_until_sigterm() -> None:
    lib.peer_set_up()
    while not lib.peer_is_leaving():
        state.give_usage_if_wanted()
        time.sleep(5 * state.TICK)


def run_client(package: Any) -> None:
    """A link's threads share its channel."""
    channels, threads = [], []
    for link, target in state.targets().items():
        options = state.channel_options(link) + (GRPCIO_OPTIONS if package is grpc else [])
        channels.append(package.insecure_channel(f"ipv4:{target}", options))
        stub = soak_pb2_grpc.SoakStub(channels[-1])
        threads.append(threading.Thread(target=keep_watching, args=(stub, link)))
        threads += [threading.Thread(target=keep_calling,
                                     args=(stub, Job(link, work), package is shunt))
                    for work in range(state.WORKS)]
    for thread in threads:
        thread.start()
    run_until_sigterm()
    for channel in channels:
        channel.close()
    for thread in threads:
        thread.join()


class GrpcioServicer:
    def lane(self, context: Any) -> str:
        return "grpc"

    def Echo(self, request: Any, context: Any) -> Any:
        with state.open_request():
            state.check_request(request, request.bulk, self.lane(context))
            return request

    def EchoStream(self, requests: Iterator[Any], context: Any) -> Iterator[Any]:
        with state.open_request():
            for request in requests:
                state.check_request(request, request.bulk, self.lane(context))
                yield request

    def Watch(self, watcher: Any, context: Any) -> Any:
        is_over = threading.Event()
        lib.peer_server_watch_began(watcher.link)
        if context.add_callback(is_over.set):
            is_over.wait()
        lib.peer_server_watch_ended(watcher.link)
        context.abort(grpc.StatusCode.UNAVAILABLE, "the watch is over")


class ShuntServicer(GrpcioServicer):
    def lane(self, context: Any) -> str:
        return str(context.lane())

    @shunt.bulk("bulk")
    def Echo(self, request: Any, context: Any) -> Any:
        with state.open_request():
            data = bytearray(context.bulk("bulk").size)
            context.bulk("bulk").read_into(data)
            state.check_request(request, bytes(data), self.lane(context))
            while request.is_of_burst and lib.peer_holds_burst():
                time.sleep(2 * state.TICK)
            return shunt.with_bulk(request, {"bulk": data})


def run_server(package: Any) -> None:
    with ThreadPoolExecutor(THREADS) as pool:
        server = package.server(pool)
        servicer = ShuntServicer() if package is shunt else GrpcioServicer()
        soak_pb2_grpc.add_SoakServicer_to_server(servicer, server)
        for address in state.addresses():
            server.add_insecure_port(address)
        server.start()
        run_until_sigterm()
        server.stop(state.drain_seconds()).wait()
