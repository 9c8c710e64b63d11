"""A small DLPack producer and consumer on the CUDA driver API. It needs only ctypes.

Like PyTorch, it works on a stream of its own, and orders that before the stream that a consumer
names. Its memory is never freed, since a peer may have it open.
"""

import ctypes
import threading
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64
from ctypes import c_void_p

DLPACK_CUDA = 2
DLPACK_UINT = 1
STREAM_NON_BLOCKING = 1

driver = ctypes.CDLL("libcuda.so.1")
is_standin = hasattr(driver, "standin_calls")


def _check(name, *arguments):
    result = getattr(driver, name)(*arguments)
    assert result == 0, f"{name} gave {result}"


_context = c_void_p()
_check("cuInit", 0)
_check("cuDevicePrimaryCtxRetain", byref(_context), 0)


def cuda(name, *arguments):
    """It leaves no context current, so Shunt has to bring its own."""
    _check("cuCtxPushCurrent_v2", _context)
    try:
        _check(name, *arguments)
    finally:
        _check("cuCtxPopCurrent_v2", byref(c_void_p()))


def _make(name, *arguments):
    made = c_void_p()
    cuda(name, byref(made), *arguments)
    return made


_stream = _make("cuStreamCreate", STREAM_NON_BLOCKING)
_event = _make("cuEventCreate", 0)

Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class Managed(ctypes.Structure):
    """DLManagedTensor"""

    _fields_ = [("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32),
                ("rank", c_int32), ("type_code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16),
                ("shape", ctypes.POINTER(c_int64)), ("strides", c_void_p),
                ("byte_offset", c_uint64), ("context", c_void_p), ("deleter", Deleter)]


_NAME = b"dltensor"
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi))
_open_capsule = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi))

lent = {}  # by address, the tensors whose deleter has not been called


@Deleter
def _delete(address):
    del lent[address]


class Tensor:
    """Bytes on GPU 0. `streams` lists what its consumers have asked for."""

    def __init__(self, base, offset, size, owner=None):
        self.base, self.offset, self.size, self.owner = base, offset, size, owner
        self.address, self.streams = c_uint64(base + offset), []

    def part(self, start, size):
        return Tensor(self.base, self.offset + start, size, self)

    def __dlpack_device__(self):
        return DLPACK_CUDA, 0

    def __dlpack__(self, *, stream=None):
        self.streams.append(stream)
        if stream != -1:
            cuda("cuEventRecord", _event, _stream)
            cuda("cuStreamWaitEvent", c_void_p(stream), _event, 0)
        managed = Managed(self.base, DLPACK_CUDA, 0, 1, DLPACK_UINT, 8, 1, (c_int64 * 1)(self.size),
                          None, self.offset, None, _delete)
        lent[ctypes.addressof(managed)] = managed
        return _new_capsule(ctypes.addressof(managed), _NAME, None)

    def write(self, data):
        assert len(data) == self.size
        cuda("cuMemcpyHtoD_v2", self.address, data, c_size_t(self.size))
        cuda("cuStreamSynchronize", None)
        return self

    def read(self):
        data = ctypes.create_string_buffer(self.size)
        cuda("cuStreamSynchronize", _stream)
        cuda("cuMemcpyDtoH_v2", data, self.address, c_size_t(self.size))
        return data.raw


def zeros(size):
    return Tensor(_make("cuMemAlloc_v2", c_size_t(size)).value, 0, size).write(bytes(size))


def from_dlpack(source):
    """The capsule stays unused, so that it calls the deleter when the tensor goes."""
    capsule = source.__dlpack__(stream=1)
    managed = Managed.from_address(_open_capsule(capsule, _NAME))
    assert (managed.device_type, managed.device_id) == source.__dlpack_device__()
    assert (managed.rank, managed.type_code, managed.bits, managed.lanes) == (1, DLPACK_UINT, 8, 1)
    return Tensor(managed.data, managed.byte_offset, managed.shape[0], capsule)


class LateFill:
    """Work on the producer's stream that fills a tensor, and that cannot start for a while."""

    def __init__(self, tensor, byte):
        self._flag = c_uint32.from_address(_make("cuMemAllocHost_v2", c_size_t(4)).value)
        self._flag.value = 0
        cuda("cuStreamWaitValue32_v2", _stream, byref(self._flag), 1, 0)
        cuda("cuMemsetD8Async", tensor.address, byte, c_size_t(tensor.size), _stream)
        threading.Timer(0.05, setattr, (self._flag, "value", 1)).start()

    def could_start(self):
        return bool(self._flag.value)
