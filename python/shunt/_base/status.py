"""Status codes and errors. Where grpcio is installed they are its own, so both names work."""

import enum
import importlib
from typing import TYPE_CHECKING, Any

from .. import _core

try:
    grpc: Any = importlib.import_module("grpc")
except ImportError:
    grpc = None


@enum.unique
class StatusCode(enum.Enum):
    OK = (0, "ok")
    CANCELLED = (1, "cancelled")
    UNKNOWN = (2, "unknown")
    INVALID_ARGUMENT = (3, "invalid argument")
    DEADLINE_EXCEEDED = (4, "deadline exceeded")
    NOT_FOUND = (5, "not found")
    ALREADY_EXISTS = (6, "already exists")
    PERMISSION_DENIED = (7, "permission denied")
    RESOURCE_EXHAUSTED = (8, "resource exhausted")
    FAILED_PRECONDITION = (9, "failed precondition")
    ABORTED = (10, "aborted")
    OUT_OF_RANGE = (11, "out of range")
    UNIMPLEMENTED = (12, "unimplemented")
    INTERNAL = (13, "internal")
    UNAVAILABLE = (14, "unavailable")
    DATA_LOSS = (15, "data loss")
    UNAUTHENTICATED = (16, "unauthenticated")


@enum.unique
class ChannelConnectivity(enum.Enum):
    IDLE = (0, "idle")
    CONNECTING = (1, "connecting")
    READY = (2, "ready")
    TRANSIENT_FAILURE = (3, "transient failure")
    SHUTDOWN = (4, "shutdown")


@enum.unique
class Compression(enum.IntEnum):
    NoCompression = 0
    Deflate = 1
    Gzip = 2


class RpcError(Exception):
    """A call has failed. Every one that Shunt raises has these methods."""

    if TYPE_CHECKING:
        def code(self) -> StatusCode: ...
        def details(self) -> str: ...
        def initial_metadata(self) -> Any: ...
        def trailing_metadata(self) -> Any: ...
        def debug_error_string(self) -> str: ...


class FutureTimeoutError(Exception):
    """A wait for a future has timed out. The future goes on."""


class FutureCancelledError(Exception):
    """The future has been cancelled."""


if grpc is not None:
    globals().update({name: getattr(grpc, name) for name in (
        "StatusCode", "ChannelConnectivity", "Compression", "RpcError", "FutureTimeoutError",
        "FutureCancelledError")})

_CODES = {int(code.value[0]): code for code in StatusCode}


class UnsupportedError(NotImplementedError):
    """The program has asked for a feature of grpcio that Shunt lacks."""


def code_of(number: int) -> StatusCode:
    return _CODES.get(number, StatusCode.UNKNOWN)


class Error(RpcError):
    """A failure at this end, such as a handler's read from a call that has been cancelled."""

    args: tuple[int, str]

    def code(self) -> StatusCode:
        is_over = self.args[0] == _core.END_OF_STREAM
        return StatusCode.CANCELLED if is_over else code_of(self.args[0])

    def details(self) -> str:
        return self.args[1]

    debug_error_string = details

    def initial_metadata(self) -> tuple[()]:
        return ()

    trailing_metadata = initial_metadata

    def __str__(self) -> str:
        return f"{self.code().name}: {self.details()}"


_core.set_error_type(Error)


def failure(code: StatusCode, text: str) -> Error:
    return Error(int(code.value[0]), text)


def refuse_compression(compression: object) -> None:
    if compression is not None and compression != Compression.NoCompression:
        raise UnsupportedError("Shunt does not support compression; leave that argument out")
