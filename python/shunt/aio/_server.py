"""The asyncio server."""

import asyncio
import contextvars
import functools
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from typing import Any

from .. import _core
from .._base import process
from .._base.options import OptionsLike
from .._server.handlers import GenericRpcHandler
from .._server.host import BaseServer, Host
from .._server.serving import chain
from . import _context
from ._loop import Driver, keep
from ._types import UsageError

_Started = list[tuple[_context.ServicerContext, "asyncio.Task[None]"]]


class Server(BaseServer):
    """Each call's handler is a task on the event loop on which the first port was added."""

    def __init__(self, executor: Executor | None, handlers: Iterable[GenericRpcHandler] | None,
                 interceptors: Sequence[Any], options: OptionsLike | None,
                 maximum_concurrent_rpcs: int | None, compression: object) -> None:
        super().__init__(Host(lambda: self._driver.hub, options, maximum_concurrent_rpcs,
                              compression, False), handlers)
        self._executor = executor
        self._find = chain(interceptors, self._find_handler)
        self._is_stopping = False
        self._stopped = asyncio.Event()
        self._variables = contextvars.Context()

    @functools.cached_property
    def _driver(self) -> Driver:
        return Driver()

    async def _find_handler(self, details: Any) -> Any:
        return self._host.find(details)

    async def start(self) -> None:
        """Does not wait. The server runs until it is stopped or the program ends."""
        self._driver.check_loop()
        if self._is_stopping:
            raise UsageError("the server has been stopped")
        self._host.start()
        self._variables = contextvars.copy_context()
        process.stop_before_executors(self)
        self._driver.after_progress = self._take_requests
        self._driver.start()

    def _take_requests(self) -> None:
        loop, started = self._driver.loop, []
        for core in self._host.servers.values():
            while request := core.take(0, False):
                context = _context.ServicerContext(request, self._host)
                started.append((context, loop.create_task(
                    _context.serve(context, self._find, self._executor),
                    context=self._variables.copy())))
        if started:
            loop.call_soon(self._watch_unfinished, started)
        if self._is_stopping and all(core.has_stopped() for core in self._host.servers.values()):
            self._close()

    def _watch_unfinished(self, started: _Started) -> None:
        """It runs after each task's first step, which for many is the last."""
        for context, task in started:
            if not task.done():
                keep(task).add_done_callback(self._after_late_end)
                if not context._is_on_thread:
                    context._watch.when(_core.CANCELLED, task.cancel)

    def _after_late_end(self, task: "asyncio.Task[None]") -> None:
        if self._stopped.is_set():
            self._driver.run_listeners()

    def _close(self) -> None:
        for core in self._host.servers.values():
            core.close()
        self._driver.close()
        if not self._driver.loop.is_closed():
            self._stopped.set()

    def _stop_before_executors(self) -> None:
        """A loop that still runs has a thread of its own, and may outlive the main one."""
        if not self._driver.loop.is_running():
            self._close()

    async def stop(self, grace: float | None) -> None:
        """Closes the ports, cancels the calls that are left after `grace` seconds, and waits."""
        self._is_stopping = True
        self._host.stop(grace)
        if not self._host.is_started or not self._host.servers:
            self._close()
        await self._stopped.wait()

    async def wait_for_termination(self, timeout: float | None = None) -> bool:
        """True if the timeout has passed first."""
        try:
            await asyncio.wait_for(self._stopped.wait(), timeout)
        except TimeoutError:
            pass
        return not self._stopped.is_set()


def server(migration_thread_pool: Executor | None = None,
           handlers: Iterable[GenericRpcHandler] | None = None,
           interceptors: Sequence[Any] | None = None, options: OptionsLike | None = None,
           maximum_concurrent_rpcs: int | None = None, compression: object = None) -> Server:
    """A server for Shunt's clients and gRPC's. Handlers that are no coroutines run on the pool."""
    return Server(migration_thread_pool, handlers, list(interceptors or ()), options,
                  maximum_concurrent_rpcs, compression)
