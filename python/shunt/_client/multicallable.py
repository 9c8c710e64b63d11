"""What a blocking stub's methods are.

Beyond grpcio's arguments, `bulk` maps the names of a single request's bytes fields to arrays, and
`into` maps those of each reply to arrays, to `function(reply, size)` that gives one, or to None.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from .. import _core
from .._base.credentials import CallCredentials
from .._base.metadata import MetadataLike
from .._base.status import Error, StatusCode, refuse_compression
from .._base.watch import run
from .._messages import incoming
from .._messages.incoming import Into
from .call import FailedCall, StartedCall
from .rpc import Rpc, Stub, outcome_of_call, outcome_of_error

Bulk = Mapping[str, object]


class _MultiCallable:
    def __init__(self, stub: Stub) -> None:
        self._stub = stub

    def _start(self, request: Any, timeout: float | None, metadata: MetadataLike | None,
               credentials: CallCredentials | None, wait_for_ready: bool | None,
               compression: object, bulk: Bulk | None, into: Into | None,
               is_blocking: bool = False) -> Rpc:
        stub = self._stub
        refuse_compression(compression)
        try:
            method = stub.get_method(into)
            if stub.needs_authorizing(credentials):
                metadata, timeout = stub.authorize(credentials, metadata, timeout)
            core = stub.start(method, request, bulk, timeout, metadata, wait_for_ready, is_blocking)
        except Error as error:
            raise FailedCall(outcome_of_error(error)) from error.__cause__
        return Rpc(stub, method, core, into, timeout)


def _finish(core: _core.Call) -> bool:
    """Whatever interrupts the wait, Shunt has let go of the request's memory afterwards."""
    try:
        return core.finish()
    except BaseException:
        core.close()
        raise


class UnaryUnaryMultiCallable(_MultiCallable):
    def __call__(self, request: Any, timeout: float | None = None,
                 metadata: MetadataLike | None = None, credentials: CallCredentials | None = None,
                 wait_for_ready: bool | None = None, compression: object = None, *,
                 bulk: Bulk | None = None, into: Into | None = None) -> Any:
        """Gives the reply, or raises RpcError."""
        stub = self._stub
        if into or compression is not None or stub.needs_authorizing(credentials):
            if into and any(place is None for place in into.values()):
                raise ValueError("bulk without a place is had from the call, so use with_call()")
            return self.with_call(request, timeout, metadata, credentials, wait_for_ready,
                                  compression, bulk=bulk, into=into)[0]
        try:  # nobody else will see the call, so it needs no Rpc
            core = stub.start(stub.get_method(None), request, bulk, timeout, metadata,
                              wait_for_ready, True)
            if _finish(core) and (taken := core.take()):
                return incoming.deserialize(stub.deserializer, taken[0],
                                            stub.connector.options.max_receive)
        except Error as error:
            raise FailedCall(outcome_of_error(error)) from error.__cause__
        outcome = outcome_of_call(core)
        core.close()
        raise FailedCall(outcome)

    def with_call(self, request: Any, timeout: float | None = None,
                  metadata: MetadataLike | None = None, credentials: CallCredentials | None = None,
                  wait_for_ready: bool | None = None, compression: object = None, *,
                  bulk: Bulk | None = None, into: Into | None = None) -> tuple[Any, StartedCall]:
        """Gives the reply and the call, or raises RpcError."""
        rpc = self._start(request, timeout, metadata, credentials, wait_for_ready, compression,
                          bulk, into, True)
        _finish(rpc.core)
        if rpc.must_deliver:
            run(rpc.deliver_reply())
        outcome = rpc.conclude()
        if outcome.code is not StatusCode.OK:
            raise FailedCall(outcome)
        return rpc.reply, StartedCall(rpc)

    def future(self, request: Any, timeout: float | None = None,
               metadata: MetadataLike | None = None, credentials: CallCredentials | None = None,
               wait_for_ready: bool | None = None, compression: object = None, *,
               bulk: Bulk | None = None, into: Into | None = None) -> StartedCall:
        """Starts the call. Leave the arrays alone until it is done."""
        return StartedCall(self._start(request, timeout, metadata, credentials, wait_for_ready,
                                       compression, bulk, into))


class UnaryStreamMultiCallable(_MultiCallable):
    def __call__(self, request: Any, timeout: float | None = None,
                 metadata: MetadataLike | None = None, credentials: CallCredentials | None = None,
                 wait_for_ready: bool | None = None, compression: object = None, *,
                 bulk: Bulk | None = None, into: Into | None = None) -> StartedCall:
        """Starts the call, which iterates over its replies."""
        return StartedCall(self._start(request, timeout, metadata, credentials, wait_for_ready,
                                       compression, bulk, into))


class _StreamMultiCallable(_MultiCallable):
    def _open(self, request_iterator: Iterable[Any], timeout: float | None = None,
              metadata: MetadataLike | None = None, credentials: CallCredentials | None = None,
              wait_for_ready: bool | None = None, compression: object = None, *,
              into: Into | None = None) -> StartedCall:
        """Starts the call, and a thread that sends the requests."""
        return StartedCall(self._start(None, timeout, metadata, credentials, wait_for_ready,
                                       compression, None, into), request_iterator)


class StreamUnaryMultiCallable(_StreamMultiCallable):
    future = _StreamMultiCallable._open

    def with_call(self, request_iterator: Iterable[Any], timeout: float | None = None,
                  metadata: MetadataLike | None = None, credentials: CallCredentials | None = None,
                  wait_for_ready: bool | None = None, compression: object = None, *,
                  into: Into | None = None) -> tuple[Any, StartedCall]:
        """Gives the reply and the call, or raises RpcError."""
        call = self._open(request_iterator, timeout, metadata, credentials, wait_for_ready,
                          compression, into=into)
        try:
            return call.result(), call
        finally:
            call.cancel()

    def __call__(self, request_iterator: Iterable[Any], timeout: float | None = None,
                 metadata: MetadataLike | None = None, credentials: CallCredentials | None = None,
                 wait_for_ready: bool | None = None, compression: object = None, *,
                 into: Into | None = None) -> Any:
        """Gives the reply, or raises RpcError."""
        return self.with_call(request_iterator, timeout, metadata, credentials, wait_for_ready,
                              compression, into=into)[0]


class StreamStreamMultiCallable(_StreamMultiCallable):
    __call__ = _StreamMultiCallable._open
