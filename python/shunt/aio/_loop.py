"""The library's worker on an event loop."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from .. import _core
from .._base import log
from .._base.watch import Watch
from ._types import UsageError

T = TypeVar("T")

_TURN = 0.001  # seconds


class LoopWatch(Watch):
    """Its waits yield to the event loop."""

    __slots__ = ("_loop", "_waiters", "_turn_end")

    def __init__(self, operation: _core.Operation) -> None:
        super().__init__(operation)
        self._loop = asyncio.get_event_loop()
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []
        self._turn_end = time.monotonic() + _TURN

    async def until(self, mask: int) -> int:
        while not (state := self.operation.state()) & mask:
            waiter = (mask, self._loop.create_future())
            self._waiters.append(waiter)
            self.operation.watch(self)
            try:
                await waiter[1]
            finally:
                self._waiters.remove(waiter)
            self._turn_end = time.monotonic() + _TURN
        return state

    async def take_turns(self) -> None:
        if time.monotonic() > self._turn_end:
            await asyncio.sleep(0)
            await asyncio.sleep(0)  # descriptors are served after the tasks that were ready
            self._turn_end = time.monotonic() + _TURN

    def defer(self, callback: Callable[[], object]) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon(log.run_callback, callback)

    def __call__(self) -> None:
        state = self.operation.state()
        for mask, future in self._waiters:
            if state & mask and not future.done() and not self._loop.is_closed():
                future.set_result(None)
        if self._callbacks or self._observers:
            super().__call__()


class Driver:
    """Progresses one worker whenever its descriptor is readable."""

    def __init__(self) -> None:
        self.loop = asyncio.get_event_loop()
        self.hub = _core.Hub(True)
        self.after_progress: Callable[[], object] | None = None
        self._pid = os.getpid()
        self._is_running = self._is_scheduled = False

    def start(self) -> None:
        self._is_running = True
        self.loop.add_reader(self.hub.fileno(), self._progress)
        self._schedule()

    def check_loop(self) -> None:
        if self.loop is not asyncio.get_event_loop():
            raise UsageError("a channel or server works only on the event loop that first used it")

    def _schedule(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self.loop.call_soon(self._progress_as_scheduled)

    def _progress_as_scheduled(self) -> None:
        self._is_scheduled = False
        self._progress()

    def _progress(self) -> None:
        if not self._is_running:
            return
        if not self.hub.progress():
            self._schedule()
        self.run_listeners()
        if self.after_progress:
            self.after_progress()

    def run_listeners(self) -> None:
        for listener in self.hub.take():
            listener()
        log.flush()

    def close(self) -> None:
        """After its channel or servers have closed. A forked child shares the loop's epoll set."""
        if self._pid != os.getpid():
            return
        if self._is_running and not self.loop.is_closed():
            self.loop.remove_reader(self.hub.fileno())
        self._is_running, self.after_progress = False, None
        self.hub.close()
        self.run_listeners()

    def close_soon(self) -> None:
        """For a finalizer, which may run on any thread."""
        if self._pid == os.getpid() and self.loop.is_running():
            self.loop.call_soon_threadsafe(self.close)
        else:
            self.close()


_tasks: set["asyncio.Task[Any]"] = set()


def keep(task: "asyncio.Task[T]") -> "asyncio.Task[T]":
    """An event loop holds its tasks only weakly."""
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


def spawn(coroutine: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
    return keep(asyncio.get_event_loop().create_task(coroutine))
