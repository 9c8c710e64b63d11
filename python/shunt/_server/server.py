"""The blocking server."""

import concurrent.futures
import contextvars
import os
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from typing import Any

from .. import _core
from .._base import process
from .._base.log import logger
from .._base.options import OptionsLike
from .._base.status import Error, StatusCode, grpc
from .._base.watch import lock_timeout
from . import serving
from .handlers import GenericRpcHandler
from .host import BaseServer, Host

_LINGER = 0.002  # how long an executor's thread waits for another request
_TURN = 0.05  # after which it lets the executor's other work run


class Server(BaseServer):
    """The library's thread takes calls in, and the executor's threads run their handlers."""

    def __init__(self, host: Host, executor: Executor, interceptors: Sequence[Any],
                 handlers: Iterable[GenericRpcHandler] | None) -> None:
        super().__init__(host, handlers)
        self._executor = executor
        self._find = serving.chain(interceptors, host.find)
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._left_to_stop = 0
        self._stopped = threading.Event()

    def start(self) -> None:
        """Does not wait. The server runs until it is stopped or the program ends."""
        with self._lock:
            self._host.start()
            self._pid = os.getpid()
            self._left_to_stop = len(self._host.servers)
            process.stop_before_executors(self)
            for core in self._host.servers.values():
                for name, target in (("server", self._run), ("demand", self._meet_demand)):
                    threading.Thread(target=target, args=(core,), name=f"shunt-{name}",
                                     daemon=True).start()

    def stop(self, grace: float | None) -> threading.Event:
        """Closes the ports, and cancels the calls that are left after `grace` seconds.

        It gives an event that is set once the server has stopped. With None it waits for that.
        """
        if self._pid != os.getpid():  # it does not run in a forked child
            self._lock, self._stopped, self._left_to_stop = threading.RLock(), threading.Event(), 0
        with self._lock:
            self._host.stop(grace)
            if self._left_to_stop == 0:
                for core in self._host.servers.values():
                    core.close()
                self._stopped.set()
        if grace is None:
            self._stopped.wait()
        return self._stopped

    def wait_for_termination(self, timeout: float | None = None) -> bool:
        """True if the timeout has passed first."""
        return not self._stopped.wait(lock_timeout(timeout))

    def _run(self, core: _core.Server) -> None:
        try:
            core.run()
        except Error as error:
            logger.error("the server has stopped: %s", error.details())
        with self._lock:
            core.close()
            self._left_to_stop -= 1
            if self._left_to_stop == 0:
                self._stopped.set()

    def _meet_demand(self, core: _core.Server) -> None:
        while core.await_demand():
            try:
                self._executor.submit(self._serve_for_a_turn, core)
            except RuntimeError as error:
                if request := core.take(0, True):
                    request.fail(StatusCode.UNAVAILABLE.value[0],
                                 f"the server's executor takes no work: {error}".encode())

    def _serve_for_a_turn(self, core: _core.Server) -> None:
        host, find, end = self._host, self._find, time.monotonic() + _TURN
        request = core.take(0, True)
        while request:
            # As in grpcio, no handler sees another call's context variables.
            contextvars.Context().run(serving.serve, serving.ServicerContext(request, host), find)
            request = core.take(_LINGER, False) if time.monotonic() < end else None

    def _stop_before_executors(self) -> None:
        self.stop(None)


def server(thread_pool: Executor, handlers: Iterable[GenericRpcHandler] | None = None,
           interceptors: Sequence[Any] | None = None, options: OptionsLike | None = None,
           maximum_concurrent_rpcs: int | None = None, compression: object = None,
           xds: bool = False) -> Server:
    """A server for Shunt's clients and gRPC's, with health, reflection and statistics."""
    if isinstance(thread_pool, concurrent.futures.ProcessPoolExecutor) or \
            not hasattr(thread_pool, "submit"):
        raise TypeError(f"a server needs a pool of threads, not {thread_pool!r}")
    host = Host(process.get_hub, options, maximum_concurrent_rpcs, compression, xds)
    return Server(host, thread_pool, list(interceptors or ()), handlers)


if grpc is not None:
    grpc.Server.register(Server)
