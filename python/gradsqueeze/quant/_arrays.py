"""Brings numpy arrays and PyTorch tensors into the form that the library reads, and back."""

import sys
from typing import Any

import numpy

from .._errors import ArgumentError
from .._tensors import Array, _describe, _Memory, _Tensor


def is_torch(array: Array) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(array, torch.Tensor))


def type_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def on_host(array: Array) -> Array:
    """The array itself if it is dense, aligned and in the CPU's memory, or else such a copy."""
    if not is_torch(array):
        return numpy.require(array, requirements=["C", "A", "E"])
    if array.is_meta or array.layout != sys.modules["torch"].strided:
        raise ArgumentError("a tensor must be dense and hold values")
    return array.detach().cpu().contiguous()


def address(array: Array) -> int:
    return int(array.data_ptr() if is_torch(array) else array.ctypes.data)


def describe(array: Array, name: str | None = None) -> _Tensor:
    """The result keeps the memory alive, and has it as `.array`."""
    host = on_host(array)
    memory = _Memory(
        host, address(host), type_name(host.dtype), tuple(host.shape), True
    )
    described = _describe(name, memory)
    described.array = host
    return described


def empty(like: Array, shape: tuple[int, ...]) -> Array:
    """In the CPU's memory, with the kind and type of `like`."""
    if is_torch(like):
        return like.new_empty(shape, device="cpu")
    return numpy.empty(shape, like.dtype)


def placed(host: Array, like: Array) -> Any:
    return host.to(like.device) if is_torch(like) else host


def overwrite(array: Array, host: Array) -> None:
    if is_torch(array):
        array.detach().copy_(host)
    else:
        array[...] = host
