"""The bulk of a request."""

import weakref
from typing import Any

from .. import _core
from .._base.watch import run
from .._messages import memory
from .._messages.incoming import Value


class BaseBulk(memory.Buffer):
    """A value that stays with its sender until it is read.

    Before the next message and before the answer, Shunt fetches each one that the program still
    holds and has not read. So one that is kept stays good.
    """

    def __init__(self, value: Value) -> None:
        super().__init__(value.size, None)
        self._value: Value | None = value
        self._is_read = False

    async def _fetch(self) -> _core.Memory:
        value = self._value
        if self._memory is None and value is not None:
            fetched = await value.fetch()
            self._memory, self._value = self._memory or fetched, None
        assert self._memory is not None
        return self._memory

    def _plan(self, place: object, offset: int | None) -> tuple[_core.Pages, int]:
        pages = memory.hold(place, True)
        if offset is None and pages.size() < self.size:
            raise ValueError(f"the value has {self.size} bytes, and the place only {pages.size()}; "
                             "give an offset to read a part")
        if not 0 <= (offset or 0) <= self.size:
            raise ValueError(f"the offset {offset} is outside a value of {self.size} bytes")
        self._is_read = True
        return pages.first(self.size - (offset or 0)), offset or 0

    async def _read(self, pages: _core.Pages, offset: int) -> int:
        value = self._value
        if value is not None:
            await value.read(pages, offset)
        else:
            pages.copy_from(_core.Pages((self._memory,), False), offset)
        return pages.size()


class Bulk(BaseBulk):
    """Using it as a buffer or by DLPack fetches it into host memory, which it then keeps."""

    def read_into(self, place: object, offset: int | None = None) -> int:
        """Copies the value to the start of an array, or of a list of them, and gives its size.

        With an offset it copies from there on, as much as fits. Whatever it raises, nothing writes
        to the place afterwards.
        """
        return run(self._read(*self._plan(place, offset)))

    def _get_memory(self) -> _core.Memory:
        return self._memory or run(self._fetch())


class Received:
    """The bulk of a request's current message."""

    def __init__(self, values: _core.Values | None, by_name: dict[str, list[Any]]) -> None:
        self._values: _core.Values | None = values
        self.by_name = by_name
        self._all = [weakref.ref(bulk) for each in by_name.values() for bulk in each]

    async def fetch_held(self) -> None:
        for reference in self._all:
            bulk = reference()
            if bulk is not None and not bulk._is_read:
                await bulk._fetch()

    def release(self) -> None:
        """The sender may be waiting for its memory."""
        if self._values is not None:
            self._values.release()
