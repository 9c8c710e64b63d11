"""The channels of the asyncio interface. Calls take `bulk` and `into` as blocking ones do."""

import asyncio
import contextlib
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _core
from .._base.credentials import CallCredentials, ChannelCredentials, check_type
from .._base.metadata import MetadataLike
from .._base.options import OptionsLike
from .._base.status import ChannelConnectivity, Error, refuse_compression
from .._client.connector import ANY_STATE, STATES, Connector
from .._client.interceptors import HOOKS, check_interceptor
from .._client.rpc import Rpc, Stub, outcome_of_error
from .._messages.incoming import Deserializer, Into
from .._messages.outgoing import Serializer
from . import _call
from ._interceptors import ClientCallDetails, InterceptedCall
from ._loop import Driver, LoopWatch
from ._types import AioRpcError, Metadata, UsageError

Bulk = Mapping[str, object]


class _LoopConnector(Connector):
    watch_type = LoopWatch
    closed_error = UsageError

    driver: Driver | None = None

    def _get_hub(self) -> _core.Hub:
        if self.driver is None:
            self.driver = Driver()
            self.driver.start()
        return self.driver.hub

    def close(self) -> None:
        super().close()
        if self.driver is not None:
            self.driver.close()

    def __del__(self) -> None:
        super().__del__()
        if self.driver is not None:
            self.driver.close_soon()


class _MultiCallable:
    _flags: int
    _call_type: Any

    def __init__(self, channel: "Channel", method: str, serializer: Serializer,
                 deserializer: Deserializer) -> None:
        self._connector, self._calls = channel._connector, channel._calls
        self._stub = Stub(channel._connector, method, self._flags, serializer, deserializer)
        self._hooks = [getattr(interceptor, HOOKS[self._flags])
                       for interceptor in channel._interceptors
                       if hasattr(interceptor, HOOKS[self._flags])]

    def _start(self, stub: Stub, request: Any, timeout: float | None, metadata: MetadataLike | None,
               wait_for_ready: bool | None, bulk: Bulk | None, into: Into | None) -> Any:
        if self._connector.driver is not None:
            self._connector.driver.check_loop()
        try:
            method = stub.get_method(into)
            core = stub.start(method, request, bulk, timeout, metadata, wait_for_ready, False)
        except Error as error:
            raise _call.error_of(outcome_of_error(error)) from error.__cause__
        rpc = Rpc(stub, method, core, into, timeout)
        call = self._call_type(rpc, request) if self._flags & _core.CLIENT_STREAMS \
            else self._call_type(rpc)
        self._calls.add(call)
        return call

    async def _start_later(self, details: ClientCallDetails, request: Any, bulk: Bulk | None,
                           into: Into | None) -> Any:
        stub, timeout, metadata = self._stub, details.timeout, details.metadata
        path = details.method.decode() if isinstance(details.method, bytes) else details.method
        if path != stub.path:
            stub = Stub(stub.connector, path, stub.flags, stub.serializer, stub.deserializer)
        if stub.needs_authorizing(details.credentials):
            try:  # a plugin may block, to renew its token
                metadata, timeout = await asyncio.to_thread(stub.authorize, details.credentials,
                                                            metadata, timeout)
            except Error as error:
                raise _call.error_of(outcome_of_error(error)) from error.__cause__
        return self._start(stub, request, timeout, metadata, details.wait_for_ready, bulk, into)

    def _open(self, request: Any, timeout: float | None, metadata: MetadataLike | None,
              credentials: CallCredentials | None, wait_for_ready: bool | None,
              compression: object, bulk: Bulk | None, into: Into | None) -> Any:
        refuse_compression(compression)
        if not self._hooks and not self._stub.needs_authorizing(credentials):
            with contextlib.suppress(AioRpcError):  # then it fails again below, for its awaiter
                return self._start(self._stub, request, timeout, metadata, wait_for_ready, bulk,
                                   into)
        if self._connector.is_closed:
            raise UsageError("the channel has been closed")
        details = ClientCallDetails(self._stub.path.encode(), timeout, Metadata(*metadata or ()),
                                    credentials, wait_for_ready)
        call = InterceptedCall(
            self._hooks, lambda chosen, sent: self._start_later(chosen, sent, bulk, into), details,
            request, request is None and bool(self._flags & _core.CLIENT_STREAMS))
        self._calls.add(call)
        return call


class UnaryUnaryMultiCallable(_MultiCallable):
    _flags, _call_type = 0, _call.UnaryUnaryCall

    def __call__(self, request: Any, *, timeout: float | None = None,
                 metadata: MetadataLike | None = None, credentials: CallCredentials | None = None,
                 wait_for_ready: bool | None = None, compression: object = None,
                 bulk: Bulk | None = None, into: Into | None = None) -> _call.UnaryUnaryCall:
        call: _call.UnaryUnaryCall = self._open(request, timeout, metadata, credentials,
                                                wait_for_ready, compression, bulk, into)
        return call


class UnaryStreamMultiCallable(_MultiCallable):
    _flags, _call_type = _core.SERVER_STREAMS, _call.UnaryStreamCall

    def __call__(self, request: Any, *, timeout: float | None = None,
                 metadata: MetadataLike | None = None, credentials: CallCredentials | None = None,
                 wait_for_ready: bool | None = None, compression: object = None,
                 bulk: Bulk | None = None, into: Into | None = None) -> _call.UnaryStreamCall:
        call: _call.UnaryStreamCall = self._open(request, timeout, metadata, credentials,
                                                 wait_for_ready, compression, bulk, into)
        return call


class StreamUnaryMultiCallable(_MultiCallable):
    _flags, _call_type = _core.CLIENT_STREAMS, _call.StreamUnaryCall

    def __call__(self, request_iterator: Any = None, timeout: float | None = None,
                 metadata: MetadataLike | None = None, credentials: CallCredentials | None = None,
                 wait_for_ready: bool | None = None, compression: object = None, *,
                 into: Into | None = None) -> _call.StreamUnaryCall:
        call: _call.StreamUnaryCall = self._open(request_iterator, timeout, metadata, credentials,
                                                 wait_for_ready, compression, None, into)
        return call


class StreamStreamMultiCallable(_MultiCallable):
    _flags, _call_type = _core.CLIENT_STREAMS | _core.SERVER_STREAMS, _call.StreamStreamCall

    def __call__(self, request_iterator: Any = None, timeout: float | None = None,
                 metadata: MetadataLike | None = None, credentials: CallCredentials | None = None,
                 wait_for_ready: bool | None = None, compression: object = None, *,
                 into: Into | None = None) -> _call.StreamStreamCall:
        call: _call.StreamStreamCall = self._open(request_iterator, timeout, metadata, credentials,
                                                  wait_for_ready, compression, None, into)
        return call


class Channel:
    """It connects at its first use, and from then on belongs to that event loop."""

    def __init__(self, connector: _LoopConnector, interceptors: Sequence[object] | None) -> None:
        self._connector, self._interceptors = connector, list(interceptors or ())
        self._calls: weakref.WeakSet[_call.Call] = weakref.WeakSet()
        for interceptor in self._interceptors:
            check_interceptor(interceptor)

    def unary_unary(self, method: str, request_serializer: Serializer = None,
                    response_deserializer: Deserializer = None,
                    _registered_method: bool = False) -> UnaryUnaryMultiCallable:
        return UnaryUnaryMultiCallable(self, method, request_serializer, response_deserializer)

    def unary_stream(self, method: str, request_serializer: Serializer = None,
                     response_deserializer: Deserializer = None,
                     _registered_method: bool = False) -> UnaryStreamMultiCallable:
        return UnaryStreamMultiCallable(self, method, request_serializer, response_deserializer)

    def stream_unary(self, method: str, request_serializer: Serializer = None,
                     response_deserializer: Deserializer = None,
                     _registered_method: bool = False) -> StreamUnaryMultiCallable:
        return StreamUnaryMultiCallable(self, method, request_serializer, response_deserializer)

    def stream_stream(self, method: str, request_serializer: Serializer = None,
                      response_deserializer: Deserializer = None,
                      _registered_method: bool = False) -> StreamStreamMultiCallable:
        return StreamStreamMultiCallable(self, method, request_serializer, response_deserializer)

    def get_state(self, try_to_connect: bool = False) -> ChannelConnectivity:
        state = self._connector.state()
        if try_to_connect and state is ChannelConnectivity.IDLE:
            try:
                self._connector.open()
            except Error as error:
                raise _call.error_of(outcome_of_error(error)) from None
        return state

    async def wait_for_state_change(self, last_observed_state: ChannelConnectivity) -> None:
        """An idle channel starts to connect."""
        if self.get_state(try_to_connect=True) is ChannelConnectivity.SHUTDOWN:
            raise UsageError("the channel has been closed")
        if watch := self._connector.watch:
            await watch.until(ANY_STATE - sum(bit for bit, state in STATES.items()
                                              if state is last_observed_state))

    async def channel_ready(self) -> None:
        """Connects, and waits however often that fails."""
        while (state := self.get_state(try_to_connect=True)) is not ChannelConnectivity.READY:
            await self.wait_for_state_change(state)

    def explain(self) -> str:
        """What the channel has tried, chosen and refused, and why."""
        return self._connector.explain()

    def lane(self) -> str:
        """The newest connection's lane, such as "shm" or "grpc"; "" before the first."""
        return self._connector.lane()

    async def close(self, grace: float | None = None) -> None:
        """Cancels the calls that are still running after `grace` seconds."""
        try:
            if grace and (calls := [call for call in self._calls if not call.done()]):
                ends = asyncio.gather(*(call.code() for call in calls), return_exceptions=True)
                await asyncio.wait([ends], timeout=grace)
        finally:
            for call in list(self._calls):
                call.cancel()
            self._connector.close()

    async def __aenter__(self) -> "Channel":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def insecure_channel(target: str, options: OptionsLike | None = None, compression: object = None,
                     interceptors: Sequence[object] | None = None) -> Channel:
    """A channel with no credentials of its own. Those of the environment still apply."""
    return Channel(_LoopConnector(target, None, options, compression), interceptors)


def secure_channel(target: str, credentials: ChannelCredentials, options: OptionsLike | None = None,
                   compression: object = None,
                   interceptors: Sequence[object] | None = None) -> Channel:
    """A channel that talks only to a server which these credentials accept."""
    check_type(credentials, ChannelCredentials)
    return Channel(_LoopConnector(target, credentials, options, compression), interceptors)
