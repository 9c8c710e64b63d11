"""Arrays and tensors as the library's memory, and the library's memory as arrays."""

import operator
from collections.abc import Iterable
from typing import Any

from .. import _core
from .._base.status import Error

_DLPACK_CPU = 1
_DLPACK_CUDA = 2
_DLPACK_GPUS = (_DLPACK_CUDA, 13)  # the second is managed memory
_LEGACY_DEFAULT_STREAM = 1


def as_python_error(error: Error) -> Exception:
    """For errors that belong to no call."""
    kinds = {"RESOURCE_EXHAUSTED": MemoryError, "INVALID_ARGUMENT": ValueError}
    return kinds.get(error.code().name, RuntimeError)(error.details())


class Buffer(_core.Exporter):
    """Bytes that offer the buffer protocol and DLPack, as one dimension of uint8.

    The memory lives as long as this object, or any array or tensor that was made from it.
    """

    def __init__(self, size: int, memory: _core.Memory | None, gpu: int = -1) -> None:
        self._size, self._memory, self._gpu = size, memory, gpu

    @property
    def size(self) -> int:
        """In bytes."""
        return self._size

    def __len__(self) -> int:
        return self._size

    def _get_memory(self) -> _core.Memory:
        assert self._memory is not None
        return self._memory

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if self._gpu < 0 else (_DLPACK_CUDA, self._gpu)

    def __dlpack__(self, *, stream: object = None, max_version: tuple[int, int] | None = None,
                   dl_device: tuple[int, int] | None = None, copy: bool | None = None) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("Shunt's memory is given only in place; copy the tensor afterwards")
        return self._get_memory().capsule(max_version is not None and max_version[0] >= 1)

    def __reduce__(self) -> Any:
        raise TypeError("Shunt's memory cannot be pickled; pickle bytes() of it")


def empty(size: int, device: object = "cpu") -> Buffer:
    """So many bytes that peers on this host can map and that RDMA keeps pinned.

    `device` is "cpu", "cuda" or "cuda:N", or a torch.device. "cuda" is GPU 0.
    """
    kind, _, ordinal = str(device).partition(":")
    if kind not in ("cpu", "cuda") or not (ordinal or "0").isdecimal():
        raise ValueError(f"the device is 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    size, gpu = operator.index(size), int(ordinal or 0) if kind == "cuda" else -1
    try:
        return Buffer(size, _core.Memory(size, gpu, True), gpu)
    except Error as error:
        raise as_python_error(error) from None


class Pages:
    """Some equal pages of one array, as one bulk value or as the place for one.

    It means the same as a list of slices, without the cost of an object for each page.
    """

    def __init__(self, pool: object, page_size: int, indices: Iterable[int]) -> None:
        """`page_size` is in bytes, and page i starts i times that into the pool."""
        self.pool = pool
        self.page_size = operator.index(page_size)
        self.indices = tuple(map(operator.index, indices))


def _alias_of_torch(tensor: Any) -> Any:
    """PyTorch exports a negated view without its sign, and lets set_() free exported memory."""
    if tensor.is_neg():
        raise ValueError("the tensor is a negated view, whose memory has the opposite values; "
                         "use tensor.resolve_neg()")
    return tensor if tensor.requires_grad else tensor.detach()  # PyTorch refuses the first


def _capsule_of(tensor: Any, is_on_gpu: bool) -> object:
    """The producer orders its work before the stream, and Shunt waits for that stream."""
    stream = _LEGACY_DEFAULT_STREAM if is_on_gpu else None
    try:
        return tensor.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        return tensor.__dlpack__(stream=stream)


def _part_of(item: Any, is_writable: bool) -> object:
    if isinstance(item, Pages):
        return hold(item.pool, is_writable).select(item.page_size, item.indices)
    is_tensor = hasattr(item, "__dlpack__") and hasattr(item, "__dlpack_device__")
    is_on_gpu = is_tensor and item.__dlpack_device__()[0] in _DLPACK_GPUS
    if not is_on_gpu and _core.has_buffer(item):
        return item
    if is_tensor:
        return _capsule_of(_alias_of_torch(item) if hasattr(item, "is_neg") else item, is_on_gpu)
    raise TypeError("bulk is a buffer, a DLPack tensor, shunt.Pages or a list of those, not "
                    f"{type(item).__name__}")


def hold(value: Any, is_writable: bool) -> _core.Pages:
    """Keeps the memory of an array, or of a list of them, for as long as the result lives."""
    items = value if isinstance(value, (list, tuple)) else (value,)
    return _core.Pages(tuple(_part_of(item, is_writable) for item in items), is_writable)


def allocate(size: int) -> _core.Memory:
    return _core.Memory(size, -1, False)


def copy_of(pages: _core.Pages) -> _core.Pages:
    """It is on a GPU if some of the pages are."""
    block = _core.Memory(pages.size(), pages.gpu(), False)
    copy = _core.Pages((block.capsule(True),), True)
    copy.copy_from(pages, 0)
    return copy
