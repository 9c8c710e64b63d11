"""The channels of the blocking interface."""

import concurrent.futures
import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

from .. import _core
from .._base.credentials import ChannelCredentials, check_type
from .._base.options import OptionsLike
from .._base.status import ChannelConnectivity, FutureCancelledError, FutureTimeoutError, grpc
from .._messages.incoming import Deserializer
from .._messages.outgoing import Serializer
from .connector import Connector, Subscriber
from .interfaces import Future
from .multicallable import (StreamStreamMultiCallable, StreamUnaryMultiCallable,
                            UnaryStreamMultiCallable, UnaryUnaryMultiCallable)
from .rpc import Stub, deadline_of, time_left

C = TypeVar("C", bound="Channel")

_CANCEL_CHECK = 0.05  # seconds


class Channel:
    """Any number of threads may use one. It connects at its first call, and reconnects."""

    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def _make(self, kind: type, flags: int, method: str, serializer: Serializer,
              deserializer: Deserializer) -> Any:
        return kind(Stub(self._connector, method, flags, serializer, deserializer))

    def unary_unary(self, method: str, request_serializer: Serializer = None,
                    response_deserializer: Deserializer = None,
                    _registered_method: bool = False) -> UnaryUnaryMultiCallable:
        made: UnaryUnaryMultiCallable = self._make(
            UnaryUnaryMultiCallable, 0, method, request_serializer, response_deserializer)
        return made

    def unary_stream(self, method: str, request_serializer: Serializer = None,
                     response_deserializer: Deserializer = None,
                     _registered_method: bool = False) -> UnaryStreamMultiCallable:
        made: UnaryStreamMultiCallable = self._make(
            UnaryStreamMultiCallable, _core.SERVER_STREAMS, method, request_serializer,
            response_deserializer)
        return made

    def stream_unary(self, method: str, request_serializer: Serializer = None,
                     response_deserializer: Deserializer = None,
                     _registered_method: bool = False) -> StreamUnaryMultiCallable:
        made: StreamUnaryMultiCallable = self._make(
            StreamUnaryMultiCallable, _core.CLIENT_STREAMS, method, request_serializer,
            response_deserializer)
        return made

    def stream_stream(self, method: str, request_serializer: Serializer = None,
                      response_deserializer: Deserializer = None,
                      _registered_method: bool = False) -> StreamStreamMultiCallable:
        made: StreamStreamMultiCallable = self._make(
            StreamStreamMultiCallable, _core.CLIENT_STREAMS | _core.SERVER_STREAMS, method,
            request_serializer, response_deserializer)
        return made

    def subscribe(self, callback: Subscriber, try_to_connect: bool = False) -> None:
        """Tells the callback of the present state, and of later ones."""
        self._connector.subscribe(callback)
        if try_to_connect:
            self._connector.open()

    def unsubscribe(self, callback: Subscriber) -> None:
        self._connector.unsubscribe(callback)

    def explain(self) -> str:
        """What the channel has tried, chosen and refused, and why."""
        return self._connector.explain()

    def lane(self) -> str:
        """The newest connection's lane, such as "shm" or "grpc"; "" before the first."""
        return self._connector.lane()

    def close(self) -> None:
        """Running calls end with CANCELLED."""
        self._connector.close()

    def __enter__(self: C) -> C:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def insecure_channel(target: str, options: OptionsLike | None = None,
                     compression: object = None) -> Channel:
    """A channel with no credentials of its own. Those of the environment still apply."""
    return Channel(Connector(target, None, options, compression))


def secure_channel(target: str, credentials: ChannelCredentials, options: OptionsLike | None = None,
                   compression: object = None) -> Channel:
    """A channel that talks only to a server which these credentials accept."""
    check_type(credentials, ChannelCredentials)
    return Channel(Connector(target, credentials, options, compression))


class _ReadyFuture(Future):
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._future: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._future.add_done_callback(lambda _: channel.unsubscribe(self._update))
        channel.subscribe(self._update, try_to_connect=True)

    def _update(self, state: ChannelConnectivity) -> None:
        if state is ChannelConnectivity.SHUTDOWN:
            self.cancel()
        elif state is ChannelConnectivity.READY:
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                self._future.set_result(None)

    def cancel(self) -> bool:
        return self._future.cancel()

    def cancelled(self) -> bool:
        return self._future.cancelled()

    def done(self) -> bool:
        return self._future.done()

    def exception(self, timeout: float | None = None) -> None:
        # It looks for itself, since the thread for callbacks may be this one.
        connector, deadline = self._channel._connector, deadline_of(timeout)
        while not self.done():
            if core := connector.core:
                left = time_left(deadline)
                core.wait(_core.READY | _core.ENDED,
                          _CANCEL_CHECK if left is None else min(left, _CANCEL_CHECK))
            self._update(connector.state())
            if not self.done() and time_left(deadline) == 0:
                raise FutureTimeoutError(self._channel.explain())
        if self.cancelled():
            raise FutureCancelledError()

    result = exception

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        self._future.add_done_callback(lambda _: fn(self))


def channel_ready_future(channel: Channel) -> Future:
    """Connects, and is done when the channel is ready. Closing the channel cancels it."""
    return _ReadyFuture(channel)


if grpc is not None:
    grpc.Channel.register(Channel)
