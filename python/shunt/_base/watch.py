"""Waiting for the extension's operations.

Code that serves both interfaces is written once, as coroutines that wait only through a Watch.
A Watch blocks its thread, so run() takes such a coroutine to its end in one step. The subclass in
shunt.aio yields to the event loop instead.
"""

import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from .. import _core
from . import log, process

T = TypeVar("T")


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking coroutine has yielded")


def lock_timeout(timeout: float | None) -> float | None:
    """For the standard library's waits, which raise OverflowError past TIMEOUT_MAX."""
    return None if timeout is None or timeout >= threading.TIMEOUT_MAX else timeout


class Watch:
    """One operation's waiters and callbacks."""

    __slots__ = ("operation", "_callbacks", "_observers")

    def __init__(self, operation: _core.Operation) -> None:
        self.operation = operation
        # Whoever pops an entry runs it, so any thread may add one without a lock.
        self._callbacks: dict[object, tuple[int, Callable[[], object]]] = {}
        self._observers: tuple[Callable[[], object], ...] = ()

    async def until(self, mask: int) -> int:
        """Waits for any of these bits, and gives the state."""
        return self.operation.wait(mask, None)

    async def take_turns(self) -> None:
        """For a stream that has not had to wait. Threads take turns by themselves."""

    async def outlast(self, abort: Callable[[], object]) -> None:
        """Waits for the end. If that is interrupted, it aborts the operation and waits on."""
        try:
            await self.until(_core.ENDED)
        except GeneratorExit:
            raise
        except BaseException:
            abort()
            await self.until(_core.ENDED)
            raise

    def when(self, mask: int, callback: Callable[[], object]) -> None:
        """Runs the callback once, at any of these bits, and here if one is already set."""
        key = object()
        self._callbacks[key] = (mask, callback)
        self.operation.watch(self)
        if self.operation.state() & mask:
            self._run(key)

    def defer(self, callback: Callable[[], object]) -> None:
        """Runs it soon, where callbacks run."""
        process.defer(callback)

    def observe(self, observer: Callable[[], object]) -> None:
        """Runs it after every change."""
        self._observers += (observer,)
        self.operation.watch(self)

    def _run(self, key: object) -> None:
        if entry := self._callbacks.pop(key, None):
            log.run_callback(entry[1])

    def __call__(self) -> None:
        state = self.operation.state()
        for observer in self._observers:
            log.run_callback(observer)
        for key, (mask, _) in self._callbacks.copy().items():
            if state & mask:
                self._run(key)
        if state & _core.ENDED:
            self._observers = ()
