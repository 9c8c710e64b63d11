"""Messages on their way out."""

import collections
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Generic, TypeVar

from .. import _core
from .._base import log
from .._base.schema import Fields
from .._base.status import StatusCode, failure
from .._base.watch import Watch
from . import memory

M = TypeVar("M")
Loan = tuple[tuple[int, _core.Pages], ...]
Serializer = Callable[[Any], bytes] | None
Callback = Callable[[], object]


class WithBulk(Generic[M]):
    """A message and its bulk. Reading an attribute that it lacks reads the message's."""

    def __init__(self, message: M, bulk: Mapping[str, object],
                 on_released: Callback | None = None) -> None:
        self._message, self._bulk, self._on_released = message, dict(bulk), on_released

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_message"), name)


def with_bulk(message: M, bulk: Mapping[str, object], *,
              on_released: Callback | None = None) -> WithBulk[M]:
    """Pairs a reply, or a message of a stream, with values for its bytes fields.

    With `on_released`, Shunt neither copies the memory nor waits for it to be read. It calls the
    function once, when the memory may be changed again, whether the call succeeded or not.
    """
    return WithBulk(message, bulk, on_released)


def serialize(serializer: Serializer, message: Any, limit: int) -> bytes:
    try:
        data: bytes = message if serializer is None else serializer(message)
        if type(data) is not bytes:
            data = bytes(memoryview(data))
    except Exception as error:
        raise failure(StatusCode.INTERNAL, f"a message could not be serialized: {error}") from error
    if limit and len(data) > limit:
        raise failure(StatusCode.RESOURCE_EXHAUSTED,
                      f"a message of {len(data)} bytes is above grpc.max_send_message_length")
    return data


def lend(message: Any, bulk: Mapping[str, Any], fields: Fields) -> Loan | None:
    """Holds the memory of each value."""
    loan: list[tuple[int, _core.Pages]] = []
    for name, value in bulk.items():
        if name not in fields:
            raise ValueError(f"{name!r} is not among this message's bytes fields, which are: "
                             f"{', '.join(fields) or 'none, or its _pb2 module is not imported'}")
        if getattr(message, name, None):
            raise ValueError(f"{name!r} is set both in the message and as bulk")
        index, is_repeated = fields[name]
        if is_repeated and not isinstance(value, (list, tuple)):
            raise TypeError(f"{name!r} is repeated, so its bulk is a list of values")
        loan += [(index, memory.hold(each, False)) for each in (value if is_repeated else [value])]
    return tuple(sorted(loan, key=lambda entry: entry[0])) or None


def may_change(loan: Loan) -> bool:
    return any(pages.may_change() for _, pages in loan)


def encode(item: Any, serializer: Serializer, limit: int,
           fields: Fields) -> tuple[bytes, Loan | None, Callback | None]:
    """Takes a message, or one with bulk. If it fails, the memory counts as released."""
    if type(item) is not WithBulk:
        return serialize(serializer, item, limit), None, None
    try:
        return (serialize(serializer, item._message, limit),
                lend(item._message, item._bulk, fields), item._on_released)
    except Exception:
        if item._on_released:
            log.run_callback(item._on_released)
        raise


class _Loans:
    """The callbacks of a stream's messages whose memory Shunt still has, oldest first."""

    def __init__(self, core: _core.Operation) -> None:
        self._core = core
        self._lock = threading.Lock()
        self._callbacks: collections.deque[Callback | None] = collections.deque()

    def add(self, callback: Callback | None) -> None:
        self._callbacks.append(callback)
        self.collect()

    def collect(self) -> None:
        # The length is read first, since a message is lent before it is added here.
        with self._lock:
            released = len(self._callbacks) - self._core.count_loans()
            callbacks = [self._callbacks.popleft() for _ in range(released)]
        for callback in filter(None, callbacks):
            log.run_callback(callback)


class Writer:
    """One stream's sending half. One thread or task uses it at a time."""

    def __init__(self, core: _core.Call | _core.Request, watch: Watch,
                 abort: Callback) -> None:
        self._core, self._watch, self._abort = core, watch, abort
        self._loans: _Loans | None = None

    async def write(self, data: bytes, loan: Loan | None, on_released: Callback | None,
                    before_waiting: Callable[[], Awaitable[None]] | None = None) -> None:
        try:
            while not self._core.send(data, loan):
                if before_waiting:
                    await before_waiting()
                await self._watch.until(_core.WRITABLE)
            if loan:
                self._count(on_released)
                on_released, is_awaited = None, not on_released and may_change(loan)
                if is_awaited:
                    await self._await_release(before_waiting)
        finally:
            if on_released:
                log.run_callback(on_released)
        await self._watch.take_turns()

    def _count(self, on_released: Callback | None) -> None:
        if self._loans is None:
            self._loans = _Loans(self._core)
            self._watch.observe(self._loans.collect)
        self._loans.add(on_released)

    async def _await_release(self, before_waiting: Callable[[], Awaitable[None]] | None) -> None:
        """The program may change the memory once the write is over, however that ends."""
        try:
            if before_waiting:
                await before_waiting()
            if not await self._watch.until(_core.RELEASED | _core.CANCELLED) & _core.RELEASED:
                self._core.check()
        except GeneratorExit:
            raise
        except BaseException:
            self._abort()
            await self._watch.until(_core.RELEASED)
            raise
