"""The errors and values of grpc.aio. Where grpcio is installed they are its own."""

import importlib
from collections.abc import Iterable, Iterator
from typing import Any

from .._base.status import RpcError, StatusCode, grpc

Value = str | bytes


class Metadata:
    """Pairs in their order, with any number of values for a key."""

    def __init__(self, *pairs: tuple[str, Value]) -> None:
        self._pairs = [(key, value) for key, value in pairs]

    @classmethod
    def from_tuple(cls, pairs: Iterable[tuple[str, Value]] | None) -> "Metadata":
        return cls(*pairs or ())

    def add(self, key: str, value: Value) -> None:
        self._pairs.append((key, value))

    def get_all(self, key: str) -> list[Value]:
        return [value for other, value in self._pairs if other == key]

    def set_all(self, key: str, values: Iterable[Value]) -> None:
        self._pairs = [pair for pair in self._pairs if pair[0] != key]
        self._pairs += [(key, value) for value in values]

    def delete_all(self, key: str) -> None:
        self[key]
        self.set_all(key, ())

    def get(self, key: str, default: Value | None = None) -> Value | None:
        return self[key] if key in self else default

    def keys(self) -> list[str]:
        return list(dict(self._pairs))

    def values(self) -> list[Value]:
        return [self[key] for key in self.keys()]

    def items(self) -> list[tuple[str, Value]]:
        return [(key, self[key]) for key in self.keys()]

    def __getitem__(self, key: str) -> Value:
        for value in self.get_all(key):
            return value
        raise KeyError(key)

    def __setitem__(self, key: str, value: Value) -> None:
        self.set_all(key, [value, *self.get_all(key)[1:]])

    def __delitem__(self, key: str) -> None:
        self[key]
        self.set_all(key, self.get_all(key)[1:])

    def __contains__(self, key: object) -> bool:
        return any(other == key for other, _ in self._pairs)

    def __iter__(self) -> Iterator[tuple[str, Value]]:
        return iter(self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (Metadata, tuple)) and tuple(self) == tuple(other)

    def __add__(self, other: Iterable[tuple[str, Value]]) -> "Metadata":
        return Metadata(*self, *other)

    def __repr__(self) -> str:
        return f"Metadata({tuple(self)!r})"


class AioRpcError(RpcError):
    """What a call raises."""

    def __init__(self, code: StatusCode, initial_metadata: Metadata | None = None,
                 trailing_metadata: Metadata | None = None, details: str | None = None,
                 debug_error_string: str | None = None) -> None:
        super().__init__(code, initial_metadata, trailing_metadata, details, debug_error_string)

    def code(self) -> StatusCode:
        return StatusCode(self.args[0])

    def initial_metadata(self) -> Any:
        return self.args[1]

    def trailing_metadata(self) -> Any:
        return self.args[2]

    def details(self) -> str:
        return self.args[3] or ""

    def debug_error_string(self) -> str:
        return self.args[4] or ""

    def __str__(self) -> str:
        return f"{self.code().name}: {self.debug_error_string() or self.details()}"


class BaseError(Exception):
    """The base of the errors that are not a call's."""


class UsageError(BaseError):
    """The program has used the interface wrongly."""


class AbortError(BaseError):
    """What a context's abort() raises."""


class InternalError(BaseError):
    """Shunt does not raise this."""


class _EndOfStream:
    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "<shunt.aio.EOF>"


EOF: Any = _EndOfStream()

if grpc is not None:
    _theirs = importlib.import_module("grpc.aio")
    globals().update({name: getattr(_theirs, name) for name in (
        "Metadata", "AioRpcError", "BaseError", "UsageError", "AbortError", "InternalError",
        "EOF")})
