"""Describes arrays in host or GPU memory to the library, without copying them."""

import ctypes
import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy

from . import _cuda
from ._errors import ArgumentError
from ._library import c_text

# A numpy array, a PyTorch tensor, or anything with the buffer protocol or __cuda_array_interface__.
Array: TypeAlias = Any
Named: TypeAlias = Mapping[str, Array] | Iterable[tuple[str | None, Array]]

MAX_DIMS = 8
_DTYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 3}
_READ_ONLY = "is read-only, and the result is written in place"


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("ndim", ctypes.c_int),
        ("shape", ctypes.c_size_t * MAX_DIMS),
        ("flags", ctypes.c_uint64),
        ("reserved", ctypes.c_void_p * 3),
    )


class _Memory(NamedTuple):
    owner: object  # keeps it alive
    address: int
    dtype: str
    shape: tuple[int, ...]
    contiguous: bool


def _unusable(name: str | None, why: str) -> ArgumentError:
    return ArgumentError(f"tensor '{name or '(unnamed)':.200}' {why}")


def check_device(name: str | None, tensor: Any) -> None:
    kind = tensor.device.type
    if kind == "cuda" and sys.modules["torch"].version.hip:
        kind = "hip"  # PyTorch calls AMD's GPUs "cuda" too
    if kind not in ("cpu", "cuda"):
        raise _unusable(
            name,
            f"is on the device '{kind}'; gradsqueeze reduces only tensors in CPU memory "
            "or on an NVIDIA GPU",
        )


def _of_torch(name: str | None, tensor: Any, streams: _cuda.Streams) -> _Memory:
    torch = sys.modules["torch"]
    check_device(name, tensor)
    if tensor.layout != torch.strided:
        raise _unusable(name, f"is not dense, but {tensor.layout}")
    tensor = tensor.detach()  # holds the storage, even if the caller replaces .data
    address = tensor.data_ptr()
    if tensor.is_cuda and tensor.numel():
        streams.add(streams.named or torch.cuda.current_stream(tensor.device), address)
    dtype = str(tensor.dtype).removeprefix("torch.")
    return _Memory(tensor, address, dtype, tuple(tensor.shape), tensor.is_contiguous())


def _of_buffer(name: str | None, array: Array) -> _Memory:
    if not isinstance(array, numpy.ndarray):
        try:
            array = numpy.asarray(memoryview(array))
        except TypeError:
            raise _unusable(
                name, f"is a {type(array).__name__}, not an array"
            ) from None
    if not array.flags.writeable:
        raise _unusable(name, _READ_ONLY)
    return _Memory(
        array,
        array.ctypes.data,
        str(array.dtype),
        array.shape,
        array.flags.c_contiguous,
    )


def _is_row_major(shape: tuple[int, ...], strides: Any, itemsize: int) -> bool:
    """The stride of a dimension of one element means nothing, and producers differ on it."""
    if strides is None or 0 in shape:
        return True
    return all(
        size == 1 or stride == itemsize * math.prod(shape[axis + 1 :])
        for axis, (size, stride) in enumerate(zip(shape, strides, strict=True))
    )


def _follow_producer(
    name: str | None, interface: Mapping[str, Any], streams: _cuda.Streams
) -> None:
    address = interface["data"][0]
    location = _cuda.locate(address)
    if not location.memory_type:  # the library would read it as host memory
        raise _unusable(name, "has an address that the CUDA driver does not know")
    # Version 2 says nothing of streams. In version 3, None means that no work is pending.
    own = interface.get("stream", None if interface["version"] > 2 else streams.default)
    if own is not None and (type(own) is not int or not 0 < own < 2**64):
        raise _unusable(name, f"names the stream {own!r:.200}, which is not allowed")
    for stream in filter(None, (own, streams.named)):
        if location.is_pinned:  # the library takes host memory as it finds it
            _cuda.synchronize(stream, address)
        else:
            streams.add(stream, address)


def _of_cuda_array(
    name: str | None, array: Array, interface: Mapping[str, Any], streams: _cuda.Streams
) -> _Memory:
    if (version := interface.get("version")) not in (2, 3):
        raise _unusable(
            name, f"has version {version} of __cuda_array_interface__, not 2 or 3"
        )
    address, read_only = interface["data"]
    if read_only:
        raise _unusable(name, _READ_ONLY)
    if interface.get("mask") is not None:
        raise _unusable(name, "has a mask")
    shape, dtype = tuple(interface["shape"]), numpy.dtype(interface["typestr"])
    if 0 not in shape:
        _follow_producer(name, interface, streams)
    # The interface has no code for bfloat16, and gives it as two bytes of anything.
    is_bfloat16 = dtype.itemsize == 2 and str(getattr(array, "dtype", "")) == "bfloat16"
    return _Memory(
        array,
        address,
        "bfloat16" if is_bfloat16 else str(dtype),
        shape,
        _is_row_major(shape, interface.get("strides"), dtype.itemsize),
    )


def _memory(name: str | None, array: Array, streams: _cuda.Streams) -> _Memory:
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        return _of_torch(name, array, streams)
    if (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
        return _of_cuda_array(name, array, interface, streams)
    return _of_buffer(name, array)


def _describe(name: str | None, memory: _Memory) -> _Tensor:
    dtype, shape = memory.dtype, memory.shape
    if dtype not in _DTYPES:
        raise _unusable(name, f"has the type {dtype}; use one of {', '.join(_DTYPES)}")
    if not memory.contiguous:
        raise _unusable(name, "is not contiguous in row-major order")
    if len(shape) > MAX_DIMS:
        raise _unusable(name, f"has {len(shape)} dimensions; the limit is {MAX_DIMS}")
    return _Tensor(
        c_text(name, "a name"), memory.address, _DTYPES[dtype], len(shape), shape
    )


def _check_pair(pair: object) -> None:
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise ArgumentError("tensors must be a dict, or pairs of name and array")
    if not isinstance(pair[0], str | None):
        raise ArgumentError(
            f"a name must be a str or None, not a {type(pair[0]).__name__}"
        )


class Batch:
    """The tensors of one call, and the stream that it follows. While it lives, so does their memory.

    A call is complete on the host before it lets go, so a caching allocator needs no notice of the
    library's own stream.
    """

    def __init__(self, named: Named, stream: _cuda.Stream | None = None) -> None:
        streams = _cuda.Streams(stream)
        self._described = []
        for pair in named.items() if isinstance(named, Mapping) else named:
            _check_pair(pair)
            name, array = pair
            memory = _memory(name, array, streams)
            self._described.append((_describe(name, memory), memory.owner))
        self.descriptors = (_Tensor * len(self._described))(
            *(tensor for tensor, _ in self._described)
        )
        self.stream = streams.settle()
        self.may_be_read = True  # not by a context that had already failed for good

    def keep_for_ever(self) -> None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
