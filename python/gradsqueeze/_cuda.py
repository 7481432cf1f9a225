"""Orders a call after the CUDA streams that its arrays name. Never loads or starts the driver."""

import ctypes
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import addressof, byref, c_int, c_uint, c_uint64, c_void_p
from typing import Any, NamedTuple, TypeAlias

from ._errors import ArgumentError, DeviceError

# A handle as an int, a stream of PyTorch or CuPy, or anything with __cuda_stream__.
Stream: TypeAlias = Any

_LEGACY_STREAM = 1  # the driver's and the array interface's name for stream 0
_ATTRIBUTES = (1, 2, 8, 9)  # CU_POINTER_ATTRIBUTE_*, for the fields of Location
_MEMORY_TYPE_HOST = 1


class Location(NamedTuple):
    context: int | None  # None in a memory pool
    memory_type: int  # 0 if the driver does not know the address
    managed: int
    ordinal: int

    @property
    def is_pinned(self) -> bool:
        return self.memory_type == _MEMORY_TYPE_HOST and not self.managed


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)


def _call(function: str, *arguments: object) -> None:
    if result := getattr(_driver(), function)(*arguments):
        raise DeviceError(f"{function} failed with CUDA error {result}")


def locate(address: int) -> Location:
    values = c_void_p(), c_uint(), c_uint(), c_int()
    try:
        _call(
            "cuPointerGetAttributes",
            len(values),
            (c_int * len(values))(*_ATTRIBUTES),
            (c_void_p * len(values))(*map(addressof, values)),
            c_uint64(address),
        )
    except (OSError, DeviceError):  # the driver is not loaded, or not started
        return Location(None, 0, 0, 0)
    context, memory_type, managed, ordinal = values
    return Location(context.value, memory_type.value, managed.value, ordinal.value)


@contextmanager
def _context_of(location: Location) -> Iterator[None]:
    """The default streams belong to the current context, and this thread may have none."""
    previous, context, device = c_void_p(), c_void_p(location.context), c_int()
    _call("cuCtxGetCurrent", byref(previous))
    if not context and previous:  # as the library chooses for a pool's memory
        _call("cuCtxGetDevice", byref(device))
        context = previous if device.value == location.ordinal else context
    if is_primary := not context:
        _call("cuDeviceGet", byref(device), location.ordinal)
        _call("cuDevicePrimaryCtxRetain", byref(context), device)
    try:
        _call("cuCtxSetCurrent", context)
        yield
    finally:
        _driver().cuCtxSetCurrent(previous)
        if is_primary:
            _driver().cuDevicePrimaryCtxRelease(device)


def synchronize(stream: int, address: int) -> None:
    """Waits for a stream of the GPU that the address belongs to."""
    with _context_of(locate(address)):
        _call("cuStreamSynchronize", c_void_p(stream))


def _handle(stream: Stream) -> int:
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        _, handle = protocol() if callable(protocol) else protocol
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if type(handle) is not int or not 0 <= handle < 2**64:
        raise ArgumentError(
            f"stream must be a CUDA stream or its handle, not {stream!r:.200}"
        )
    return handle or _LEGACY_STREAM


class Streams:
    """The streams with work that one call must follow."""

    def __init__(self, named: Stream | None) -> None:
        self.named = None if named is None else _handle(named)
        self._addresses: dict[int, int] = {}  # of an array that each stream works on

    @property
    def default(self) -> int:
        return self.named or _LEGACY_STREAM

    def add(self, stream: Stream, address: int) -> None:
        self._addresses.setdefault(_handle(stream), address)

    def settle(self) -> int:
        """The library follows one stream without blocking. Returns it, and waits for the others."""
        followed = next(iter(self._addresses), _LEGACY_STREAM)
        for stream, address in self._addresses.items():
            if stream != followed:
                synchronize(stream, address)
        return followed
