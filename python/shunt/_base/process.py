"""What a process has once: the thread for callbacks, and the work at fork and at exit."""

import atexit
import collections
import concurrent.futures.thread  # noqa: F401 (its hook for the exit must run after ours)
import os
import threading
import weakref
from collections.abc import Callable
from typing import Protocol

from .. import _core
from . import log


class Closable(Protocol):
    def _close_at_exit(self) -> None: ...


class Stoppable(Protocol):
    def _stop_before_executors(self) -> None: ...


_lock = threading.RLock()
_hub: _core.Hub | None = None
_open: "weakref.WeakSet[Closable]" = weakref.WeakSet()
_servers: "weakref.WeakSet[Stoppable]" = weakref.WeakSet()
_deferred: collections.deque[Callable[[], object]] = collections.deque()


def _dispatch(hub: _core.Hub) -> None:
    while True:
        hub.wait()
        log.flush()
        _run_listeners(hub)


def _run_listeners(hub: _core.Hub) -> None:
    """A function of its own, so that the waiting thread keeps no listener alive."""
    for listener in hub.take():
        listener()
    while _deferred:
        log.run_callback(_deferred.popleft())


def get_hub() -> _core.Hub:
    """The hub of every blocking channel and server."""
    global _hub
    with _lock:
        if _hub is None:
            _hub = _core.Hub(False)
            threading.Thread(target=_dispatch, args=(_hub,), name="shunt-callbacks",
                             daemon=True).start()
        return _hub


def defer(callback: Callable[[], object]) -> None:
    """Runs it on the thread for callbacks."""
    _deferred.append(callback)
    get_hub().wake()


def close_at_exit(closable: Closable) -> None:
    """The library's threads must have let go of Python's memory before that is freed."""
    with _lock:
        _open.add(closable)


def stop_before_executors(server: Stoppable) -> None:
    """At exit Python waits for an executor's threads, and a handler may be waiting for its call."""
    with _lock:
        _servers.add(server)


def _stop_servers() -> None:
    with _lock:
        servers = list(_servers)
    for server in servers:
        server._stop_before_executors()


def _close_all() -> None:
    with _lock:
        closables = list(_open)
    for closable in closables:
        closable._close_at_exit()
    log.flush()


def _forget_in_child() -> None:
    global _lock, _hub
    _lock, _hub = threading.RLock(), None
    _open.clear()
    _servers.clear()
    _deferred.clear()


atexit.register(_close_all)
# atexit's functions run only after those threads have ended.
threading._register_atexit(_stop_servers)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_forget_in_child)
