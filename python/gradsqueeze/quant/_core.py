"""Loads the library's core, which needs no MPI, and declares gradsqueeze/quant.h to ctypes."""

import ctypes
import functools
import os
import weakref
from ctypes import POINTER, c_char_p, c_double, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NoReturn

from .._errors import BY_STATUS, Error
from .._tensors import _Tensor

CORE = "libgradsqueeze-core.so"


class Sized(ctypes.Structure):
    """A struct that starts with its size."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


class CScheme(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("type", c_int),
        ("bits", c_int),
        ("symmetric", c_int),
        ("per", c_int),
        ("axis", c_int),
        ("method", c_int),
        ("group", c_size_t),
        ("percentile", c_double),
    )


class Parts(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("scheme", POINTER(CScheme)),
        ("original", _Tensor),
        ("codes", c_void_p),
        ("code_bytes", c_size_t),
        ("scales", c_void_p),
        ("scale_count", c_size_t),
        ("zero_points", c_void_p),
        ("zero_point_bytes", c_size_t),
        ("bytes", c_size_t),
        ("ratio", c_double),
    )


class GptqSettings(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("damping", c_double),
        ("scale_dtype", c_int),
        ("mirror", c_int),
    )


_P = c_void_p
_SIGNATURES: dict[str, list[Any]] = {
    "quantize": [_P, _P, _P, c_size_t, _P],
    "dequantize": [_P, _P],
    "qtensor_get_parts": [_P, _P],
    "qtensor_from_parts": [_P, _P],
    "qtensor_destroy": [_P],
    "choose_params": [_P, _P, _P, _P],
    "reconstruct": [_P, _P, _P, _P, _P],
    "gptq": [_P, _P, _P, _P, _P, _P, _P],
    "calibrator_create": [c_double, _P],
    "calibrator_destroy": [_P],
    "calibrator_observe": [_P, _P, c_int],
    "calibrator_params": [_P, c_char_p, _P, _P, _P],
    "calibrator_merge": [_P, _P],
    "fake_quantize": [_P, _P, _P, c_size_t, _P, _P],
    "distill_loss": [_P, _P, c_double, c_double, _P, _P],
    "quantizer_create": [c_char_p, _P],
    "quantizer_destroy": [_P],
    "quantizer_calibrator": [_P],
    "quantizer_weights": [_P, _P, _P, _P],
    "quantizer_forward": [_P, c_int, _P, _P, _P],
    "quantizer_enable": [_P, c_int],
    "quantizer_freeze": [_P, c_int],
    "quantizer_check_globs": [_P, _P, c_size_t],
    "quantizer_prune": [_P, _P, _P],
}


def _path() -> str:
    """The whole library holds the core too, but would bring MPI with it."""
    named = os.environ.get("GSQ_LIBRARY")
    beside = Path(named).with_name(CORE) if named else Path(__file__).parents[1] / CORE
    return str(beside.absolute()) if beside.exists() else named or f"{CORE}.0"


@functools.cache
def core() -> ctypes.CDLL:
    try:
        c = ctypes.CDLL(_path())
    except OSError as error:
        raise Error(
            f"cannot load the C library: {error}. Install this package with pip, which "
            f"builds it, or set GSQ_LIBRARY to the path of {CORE}"
        ) from None
    for name, arguments in _SIGNATURES.items():
        if not hasattr(c, f"gsq_{name}"):
            raise Error(f"the C library {c._name} is older than this package")
        getattr(c, f"gsq_{name}").argtypes = arguments
    c.gsq_last_error.restype = c_char_p
    c.gsq_quantizer_calibrator.restype = c_void_p
    return c


def call(name: str, *arguments: object) -> None:
    """Calls a function that returns a status. Structs and numbers from ctypes go by reference."""
    by_reference = ctypes.Structure | c_size_t | c_double | c_void_p
    status = getattr(core(), f"gsq_{name}")(
        *(ctypes.byref(a) if isinstance(a, by_reference) else a for a in arguments)
    )
    if status != 0:
        message = core().gsq_last_error().decode(errors="replace")
        raise BY_STATUS.get(status, Error)(message)


class Handle:
    """Owns an object of the library, once a call has written its address to `pointer`."""

    def __init__(self, kind: str) -> None:
        self.pointer = c_void_p()
        destroy = getattr(core(), f"gsq_{kind}_destroy")
        weakref.finalize(self, destroy, ctypes.byref(self.pointer))

    @property
    def address(self) -> int | None:
        return self.pointer.value

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Calibrator, and a model between prepare() and finish(), cannot be copied "
            "or pickled; save the model's state_dict() instead"
        )
