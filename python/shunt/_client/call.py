"""The calls of the blocking interface."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

from .. import _core
from .._base.metadata import Metadata
from .._base.status import FutureCancelledError, FutureTimeoutError, RpcError, StatusCode
from .._base.watch import lock_timeout, run
from .._messages.incoming import END
from .._messages.memory import Buffer
from .interfaces import Call, Future
from .rpc import Outcome, Rpc, time_left


class FailedCall(RpcError, Call, Future):
    """What a call raises."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(f"{outcome.code.name}: {outcome.sentence}")
        self._outcome = outcome._replace(cause=None)
        self.__cause__ = outcome.cause

    def __reduce__(self) -> Any:
        return FailedCall, (self._outcome,)

    def code(self) -> StatusCode:
        return self._outcome.code

    def details(self) -> str:
        return self._outcome.details

    def debug_error_string(self) -> str:
        return self._outcome.sentence

    def initial_metadata(self) -> Metadata:
        return self._outcome.headers

    def trailing_metadata(self) -> Metadata:
        return self._outcome.trailers

    def is_active(self) -> bool:
        return False

    def time_remaining(self) -> float | None:
        return None

    def cancel(self) -> bool:
        return False

    def cancelled(self) -> bool:
        return False

    def done(self) -> bool:
        return True

    def result(self, timeout: float | None = None) -> Any:
        raise self

    def exception(self, timeout: float | None = None) -> BaseException:
        return self

    def add_callback(self, callback: Callable[[], object]) -> bool:
        return False

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        fn(self)


def _start_thread(name: str, target: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=target, args=arguments, name=name, daemon=True).start()


def _deliver(rpc: Rpc, delivered: threading.Event) -> None:
    try:
        run(rpc.deliver_reply())
    finally:
        delivered.set()


def _send_all(rpc: Rpc, requests: Iterable[Any]) -> None:
    try:
        for request in requests:
            if not run(rpc.write(request)):
                return
    except BaseException as error:
        rpc.fail_requests(error)
    else:
        rpc.core.close_send()


class StartedCall(Call, Future):
    """A call, its future and, where the server streams, the iterator of its replies.

    As in grpcio, it is cancelled when the program drops it, unless it has callbacks.
    """

    # Until it is set, a thread may write to the program's memory.
    _delivered: threading.Event | None = None

    def __init__(self, rpc: Rpc, requests: Iterable[Any] | None = None) -> None:
        self._rpc = rpc
        if rpc.stub.flags & _core.CLIENT_STREAMS:
            _start_thread("shunt-requests", _send_all, rpc, requests)
        if rpc.must_deliver and rpc.outcome is None:
            self._delivered = threading.Event()
            _start_thread("shunt-reply", _deliver, rpc, self._delivered)

    def __del__(self) -> None:
        self._rpc.core.close()

    def _wait(self, timeout: float | None = None) -> Outcome:
        rpc = self._rpc
        if self._delivered is not None:
            rpc.core.state()  # which raises in a forked child
            has_ended = self._delivered.wait(lock_timeout(timeout))
        else:
            has_ended = bool(rpc.outcome or rpc.core.wait(_core.ENDED, timeout) & _core.ENDED)
        if not has_ended:
            raise FutureTimeoutError()
        return rpc.conclude()

    def __iter__(self) -> "StartedCall":
        return self

    def __next__(self) -> Any:
        if not self._rpc.stub.flags & _core.SERVER_STREAMS:
            raise TypeError("the method has a single reply; take it with result()")
        reply = run(self._rpc.read())
        if reply is END:
            raise StopIteration
        if type(reply) is Outcome:
            raise FailedCall(reply)
        return reply

    next = __next__

    def bulk(self, name: str) -> Buffer:
        """The latest reply's value of a field that `into` gave None for."""
        return self._rpc.bulk(name)

    def bulk_list(self, name: str) -> list[Buffer]:
        """The same for a repeated field."""
        return self._rpc.bulk_list(name)

    def code(self) -> StatusCode:
        return self._wait().code

    def details(self) -> str:
        return self._wait().details

    def debug_error_string(self) -> str:
        return self._wait().sentence

    def initial_metadata(self) -> Metadata:
        return run(self._rpc.headers())

    def trailing_metadata(self) -> Metadata:
        return self._wait().trailers

    def is_active(self) -> bool:
        return not self.done()

    def time_remaining(self) -> float | None:
        return time_left(self._rpc.deadline)

    def cancel(self) -> bool:
        """Once it returns, Shunt no longer uses the arrays of the request and of a single reply."""
        is_first = self._rpc.cancel()
        if self._delivered is not None and threading.current_thread().name != "shunt-reply":
            self._wait()
        return is_first

    def cancelled(self) -> bool:
        return self._rpc.is_cancelled()

    def done(self) -> bool:
        return self._rpc.poll() is not None

    def result(self, timeout: float | None = None) -> Any:
        if error := self.exception(timeout):
            raise error
        return self._rpc.reply

    def exception(self, timeout: float | None = None) -> BaseException | None:
        outcome = self._wait(timeout)
        if self.cancelled():
            raise FutureCancelledError()
        return None if outcome.code is StatusCode.OK else FailedCall(outcome)

    def add_callback(self, callback: Callable[[], object]) -> bool:
        return not self.done() and self._rpc.add_callback(lambda: (callback(), self))

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        if not self.add_callback(lambda: fn(self)):
            fn(self)
