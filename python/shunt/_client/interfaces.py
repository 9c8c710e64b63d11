"""The abstract classes of grpcio's blocking client. They count as its own too."""

import abc
from collections.abc import Callable
from types import TracebackType
from typing import Any

from .._base.metadata import Metadata
from .._base.status import StatusCode, grpc


class RpcContext(abc.ABC):
    @abc.abstractmethod
    def is_active(self) -> bool:
        """Whether the call is still running."""

    @abc.abstractmethod
    def time_remaining(self) -> float | None:
        """Seconds until the deadline, or None if there is none."""

    @abc.abstractmethod
    def cancel(self) -> bool:
        """False if the call was over already."""

    @abc.abstractmethod
    def add_callback(self, callback: Callable[[], object]) -> bool:
        """Runs it when the call is over. False, and it never runs, if that has happened."""


class Call(RpcContext):
    @abc.abstractmethod
    def initial_metadata(self) -> Metadata:
        """Waits for the server's headers."""

    @abc.abstractmethod
    def trailing_metadata(self) -> Metadata:
        """Waits for the end, and gives the server's trailers."""

    @abc.abstractmethod
    def code(self) -> StatusCode:
        """Waits for the end, and gives its status."""

    @abc.abstractmethod
    def details(self) -> str:
        """Waits for the end, and gives the server's text, or else Shunt's."""


class Future(abc.ABC):
    """A wait raises FutureTimeoutError at its timeout, and FutureCancelledError after cancel()."""

    @abc.abstractmethod
    def cancel(self) -> bool:
        """False if it was done already."""

    @abc.abstractmethod
    def cancelled(self) -> bool:
        """Whether cancel() has ended it."""

    @abc.abstractmethod
    def done(self) -> bool:
        """Whether it has ended, in any way."""

    def running(self) -> bool:
        return not self.done()

    @abc.abstractmethod
    def result(self, timeout: float | None = None) -> Any:
        """Waits, and gives the value or raises the error."""

    @abc.abstractmethod
    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Waits, and gives the error if there is one."""

    def traceback(self, timeout: float | None = None) -> TracebackType | None:
        error = self.exception(timeout)
        return error.__traceback__ if error else None

    @abc.abstractmethod
    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        """Calls `fn(future)` when it is done, and here if it is already."""


if grpc is not None:
    grpc.RpcContext.register(RpcContext)
    grpc.Call.register(Call)
    grpc.Future.register(Future)
