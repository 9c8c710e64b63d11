"""The part of a channel that both interfaces share."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from .. import _core
from .._base import credentials, log, options, process
from .._base.status import ChannelConnectivity, refuse_compression
from .._base.watch import Watch

STATES = {
    _core.CONNECTING: ChannelConnectivity.CONNECTING,
    _core.READY: ChannelConnectivity.READY,
    _core.FAILED: ChannelConnectivity.TRANSIENT_FAILURE,
    _core.ENDED: ChannelConnectivity.SHUTDOWN,
}
ANY_STATE = sum(STATES)

Subscriber = Callable[[ChannelConnectivity], object]


class _Subscribers:
    """Tells each of them once of each state that it sees. It must not keep the Connector alive."""

    def __init__(self) -> None:
        self.told: dict[Subscriber, list[ChannelConnectivity | None]] = {}
        self.core: _core.Channel | None = None

    def tell(self) -> None:
        """For the thread that runs callbacks."""
        state = STATES[self.core.state() & ANY_STATE] if self.core else ChannelConnectivity.IDLE
        for subscriber, told in self.told.copy().items():
            if told[0] is not state:
                told[0] = state
                log.run_callback(functools.partial(subscriber, state))


class Connector:
    """It connects at its first use, so a channel may be made before its server, or before a fork.

    Stubs and running calls hold it, and it closes when the last of them has gone.
    """

    watch_type = Watch
    closed_error: type[Exception] = ValueError

    core: _core.Channel | None = None

    def __init__(self, target: str, keys: credentials.ChannelCredentials | None,
                 given: options.OptionsLike | None, compression: object) -> None:
        refuse_compression(compression)
        self.target, self.keys, self.options = target, keys, options.parse(given)
        self.is_closed = False
        self.watch: Watch | None = None
        self._lock = threading.RLock()
        self._subscribers = _Subscribers()

    def _get_hub(self) -> _core.Hub:
        return process.get_hub()

    def open(self) -> _core.Channel:
        with self._lock:
            if self.is_closed:
                raise self.closed_error("Cannot invoke RPC on closed channel!")
            if self.core is None:
                log.follow_logger()
                chosen = self.options
                core = _core.Channel(self._get_hub(), self.target,
                                     self.keys.secrets(chosen.server_name) if self.keys else None,
                                     chosen.round_robin, chosen.max_message, chosen.min_backoff,
                                     chosen.max_backoff)
                self.watch, self.core = self.watch_type(core), core
                process.close_at_exit(self)
                self._subscribers.core = core
                self.watch.observe(self._subscribers.tell)
                self.watch.defer(self._subscribers.tell)
            return self.core

    def subscribe(self, subscriber: Subscriber) -> None:
        self._subscribers.told[subscriber] = [None]
        process.defer(self._subscribers.tell)

    def unsubscribe(self, subscriber: Subscriber) -> None:
        self._subscribers.told.pop(subscriber, None)

    def explain(self) -> str:
        core = self.core
        return core.explain() if core else f"state: {'closed' if self.is_closed else 'idle'}\n"

    def lane(self) -> str:
        core = self.core
        return core.lane() if core else ""

    def state(self) -> ChannelConnectivity:
        core = self.core
        if core is None:
            return ChannelConnectivity.SHUTDOWN if self.is_closed else ChannelConnectivity.IDLE
        return STATES[core.state() & ANY_STATE]

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
            core, self.core = self.core, None
        if core is not None:
            core.close()

    def _close_at_exit(self) -> None:
        self.close()

    def __del__(self) -> None:
        if self.core is not None:
            self.core.close()

    def __reduce__(self) -> Any:
        raise TypeError("a Shunt channel cannot be pickled; pass its address, and make another")
