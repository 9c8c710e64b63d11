"""Messages on their way in."""

from collections.abc import Callable, Mapping
from typing import Any

from .. import _core
from .._base.schema import Fields
from .._base.status import StatusCode, failure
from .._base.watch import Watch
from . import memory

Deserializer = Callable[[bytes], Any] | None
Into = Mapping[str, Any]
Taken = tuple[bytes, _core.Values | None]

END = object()  # in place of a message, after a stream's last
FETCH_MAX = 1 << 30


def deserialize(deserializer: Deserializer, data: bytes, limit: int) -> Any:
    if limit and len(data) > limit:
        raise failure(StatusCode.RESOURCE_EXHAUSTED,
                      f"a message of {len(data)} bytes is above grpc.max_receive_message_length")
    try:
        return data if deserializer is None else deserializer(data)
    except Exception as error:
        raise failure(StatusCode.INTERNAL, f"a message could not be parsed: {error}") from error


async def take(core: _core.Call | _core.Request, watch: Watch) -> Taken | None:
    """The next message, or None after the last."""
    await watch.take_turns()
    while (taken := core.take()) is None:
        if not await watch.until(_core.READABLE | _core.INPUT_ENDED) & _core.READABLE:
            break
    return taken


class _Source:
    """What the values of one message share."""

    def __init__(self, values: _core.Values | None, watch: Watch,
                 abort: Callable[[], object]) -> None:
        self.values, self.watch_type, self.abort = values, type(watch), abort
        self.fetched = 0


class Value:
    """A received bulk value, whose bytes are still with its sender."""

    def __init__(self, source: _Source, field: int, item: int, size: int) -> None:
        self._source, self._field, self._item, self.size = source, field, item, size

    async def read(self, into: _core.Pages, offset: int = 0) -> None:
        """Fills the pages. Nothing writes to them afterwards, whatever it raises."""
        source = self._source
        if source.values is not None and into.size() > 0:
            reading = source.values.read(self._field, self._item, offset, into)
            await source.watch_type(reading).outlast(source.abort)
            reading.check()

    async def fetch(self) -> _core.Memory:
        """The peer has chosen the size, so there is a limit."""
        if self._source.fetched + self.size > FETCH_MAX:
            raise failure(StatusCode.RESOURCE_EXHAUSTED,
                          f"Shunt allocates at most 1 GiB for a message's bulk, and a value has "
                          f"{self.size} bytes; read it into memory of your own")
        fetched = memory.allocate(self.size)
        self._source.fetched += self.size
        await self.read(_core.Pages((fetched,), True))
        return fetched


def values_of(values: _core.Values | None, fields: Fields, watch: Watch,
              abort: Callable[[], object]) -> dict[str, list[Value]]:
    """A field that is not repeated has one value, which is empty if the field is absent.

    `abort` ends the call, which is the only way to stop a read.
    """
    source, found = _Source(values, watch, abort), {}
    for name, (index, is_repeated) in fields.items():
        sizes = list(enumerate(values.sizes(index) if values else ()))
        found[name] = [Value(source, index, item, size)
                       for item, size in (sizes if is_repeated else sizes[-1:] or [(0, 0)])]
    return found


async def _deliver_value(name: str, value: Value, place: Any, message: Any) -> memory.Buffer | None:
    if callable(place):
        place = place(message, value.size)
    if place is None:
        return memory.Buffer(value.size, await value.fetch())
    pages = memory.hold(place, True)
    if pages.size() != value.size:
        raise failure(StatusCode.OUT_OF_RANGE, f"the reply's {name!r} has {value.size} bytes, "
                                               f"but the place given for it has {pages.size()}")
    await value.read(pages)
    return None


def _is_fixed(place: Any) -> bool:
    return place is not None and not callable(place)


def check_places(into: Into, fields: Fields) -> None:
    """Refuses a bad place before the call has had any effect."""
    for name, place in into.items():
        if _is_fixed(place) and fields[name].is_repeated and not isinstance(place, (list, tuple)):
            raise TypeError(f"{name!r} is repeated, so its place is a list, a function or None")
        if _is_fixed(place):
            for each in place if fields[name].is_repeated else [place]:
                memory.hold(each, True)


async def deliver(values: dict[str, list[Value]], into: Into, fields: Fields,
                  message: Any) -> dict[str, list[memory.Buffer]]:
    """Reads a reply's bulk into its places, and gives the values that had none."""
    delivered = {}
    for name, place in into.items():
        places = place if fields[name].is_repeated and _is_fixed(place) \
            else [place] * len(values[name])
        if len(places) != len(values[name]):
            raise failure(StatusCode.OUT_OF_RANGE, f"the reply's {name!r} has {len(values[name])} "
                                                   f"values, but {len(places)} places were given")
        buffers = [await _deliver_value(name, value, each, message)
                   for value, each in zip(values[name], places)]
        delivered[name] = [buffer for buffer in buffers if buffer is not None]
    return delivered
