"""Quantising one array, and restoring it."""

import ctypes
import math
from ctypes import c_double
from dataclasses import asdict
from typing import Any

import numpy

from .._errors import ArgumentError, FormatError
from .._tensors import _DTYPES, Array
from . import _arrays
from ._arrays import describe
from ._core import GptqSettings, Handle, Parts, call
from ._scheme import Params, Scheme, c_params, c_scheme, from_c_scheme

PICKLE_VERSION = 1


def _copied(address: int | None, count: int, dtype: str) -> numpy.ndarray:
    copy = numpy.empty(count, dtype)
    ctypes.memmove(copy.ctypes.data, address or 0, copy.nbytes)
    return copy


def _decode(scheme: Scheme, parts: tuple[numpy.ndarray, ...], out: Array) -> Array:
    codes, scales, zero_points = parts
    described, tensor = describe(out), Handle("qtensor")
    given = Parts(
        scheme=ctypes.pointer(c_scheme(scheme)),
        original=described,
        codes=codes.ctypes.data,
        code_bytes=codes.size,
        scales=scales.ctypes.data,
        scale_count=scales.size,
        zero_points=zero_points.ctypes.data,
        zero_point_bytes=zero_points.size,
    )
    call("qtensor_from_parts", given, tensor.pointer)
    call("dequantize", tensor.address, described)
    return out


def _unpack(scheme: Scheme, packed: numpy.ndarray, count: int) -> numpy.ndarray:
    """Codes are what a scale of 1 and a zero point of 0 restore."""
    plain = Scheme(scheme.bits, signed=scheme.signed, symmetric=False)
    width = 1 if scheme.bits <= 8 else 2
    parts = packed, numpy.ones(1, "f4"), numpy.zeros(width, "u1")
    codes: numpy.ndarray = _decode(plain, parts, numpy.empty(count, "f4"))
    return codes.astype(f"{'i' if scheme.signed else 'u'}{width}")


class Quantized:
    """An array as packed codes and scales. The functions of this module make it; it can be pickled."""

    __module__ = "gradsqueeze.quant"  # pickles must name no private module
    scheme: Scheme
    shape: tuple[int, ...]

    def __init__(self, tensor: Handle, like: Array) -> None:
        parts = Parts()
        call("qtensor_get_parts", tensor.address, parts)
        self.scheme = from_c_scheme(parts.scheme.contents)
        self.shape = tuple(parts.original.shape[: parts.original.ndim])
        self._like = _arrays.placed(_arrays.empty(like, (0,)), like)
        self._parts = (
            _copied(parts.codes, parts.code_bytes, "u1"),
            _copied(parts.scales, parts.scale_count, "f4"),
            _copied(parts.zero_points, parts.zero_point_bytes, "u1"),
        )

    def __getstate__(self) -> dict[str, Any]:
        codes, scales, zero_points = (part.tobytes() for part in self._parts)
        return {
            "version": PICKLE_VERSION,
            "scheme": asdict(self.scheme),
            "shape": self.shape,
            "like": self._like,
            "codes": codes,
            "scales": scales,
            "zero_points": zero_points,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != PICKLE_VERSION:
            raise FormatError(
                "a later release pickled this tensor; upgrade gradsqueeze"
            )
        self.scheme = Scheme(**state["scheme"])
        self.shape, self._like = state["shape"], state["like"]
        self._parts = (
            numpy.frombuffer(state["codes"], "u1"),
            numpy.frombuffer(state["scales"], "f4"),
            numpy.frombuffer(state["zero_points"], "u1"),
        )

    def __repr__(self) -> str:
        return f"<Quantized {self.shape}, {self.nbytes} bytes, {self.scheme}>"

    @property
    def nbytes(self) -> int:
        """Of the packed codes, the scales and the zero points."""
        return sum(part.nbytes for part in self._parts)

    @property
    def codes(self) -> numpy.ndarray:
        """Unpacked, in the original's shape."""
        codes = _unpack(self.scheme, self._parts[0], math.prod(self.shape))
        return codes.reshape(self.shape)

    @property
    def params(self) -> Params:
        _, scales, zero_points = self._parts
        if self.scheme.symmetric:
            middle = 0 if self.scheme.signed else 1 << (self.scheme.bits - 1)
            zero_points = numpy.full(scales.size, middle)
        else:
            zero_points = _unpack(self.scheme, zero_points, scales.size)
        return Params(scales.copy(), zero_points.astype("i4"))

    def restore(self) -> Array:
        """The values that the codes stand for, with the original's kind, type and device."""
        out = _decode(self.scheme, self._parts, _arrays.empty(self._like, self.shape))
        return _arrays.placed(out, self._like)


def _like(array: Array) -> Array:
    return array if _arrays.is_torch(array) else numpy.asarray(array)


def quantize(
    array: Array, scheme: Scheme | None = None, params: Params | None = None
) -> Quantized:
    """Rounds to the nearest codes. Without `params`, the scheme's method chooses them."""
    array, tensor = _like(array), Handle("qtensor")
    call(
        "quantize", describe(array), c_scheme(scheme), *c_params(params), tensor.pointer
    )
    return Quantized(tensor, array)


def reconstruct(weights: Array, inputs: Array, scheme: Scheme) -> Quantized:
    """Learns the rounding that keeps `inputs @ weights.T` closest. It suits small layers."""
    weights, tensor = _like(weights), Handle("qtensor")
    layer = describe(weights, "weights"), describe(inputs, "inputs")
    call("reconstruct", *layer, c_scheme(scheme), None, tensor.pointer)
    return Quantized(tensor, weights)


def fit_layer(
    weights: Array,
    hessian: Array,
    scheme: Scheme,
    *,
    damping: float,
    name: str = "weights",
    drift: Array | None = None,
    scale_dtype: object = "float32",
    mirror: bool = False,
) -> tuple[Quantized, float]:
    """All of gsq_gptq, for the command. It also returns the error."""
    weights, tensor, error = _like(weights), Handle("qtensor"), c_double()
    settings = GptqSettings(
        damping=damping,
        scale_dtype=_DTYPES[_arrays.type_name(scale_dtype)],
        mirror=mirror,
    )
    call(
        "gptq",
        describe(weights, name),
        describe(hessian, "hessian"),
        None if drift is None else describe(drift, "drift"),
        *(c_scheme(scheme), settings, tensor.pointer, error),
    )
    return Quantized(tensor, weights), error.value


def gptq(
    weights: Array, hessian: Array, scheme: Scheme, *, damping: float = 0.1
) -> Quantized:
    """Rounds a linear layer so that its outputs change least. `hessian` is `inputs.T @ inputs`."""
    return fit_layer(weights, hessian, scheme, damping=damping)[0]


def prune(array: Array, sparsity: float) -> Array:
    """Returns a copy in which that share of the values, the smallest, is zero."""
    if not 0 <= sparsity <= 1:
        raise ArgumentError(f"sparsity must be from 0 to 1, not {sparsity!r}")
    array, quantizer = _like(array), Handle("quantizer")
    rules = f"min_dims=0, sparsity={float(sparsity)!r}"
    call("quantizer_create", rules.encode(), quantizer.pointer)
    copy = _arrays.empty(array, tuple(array.shape))
    _arrays.overwrite(copy, array)
    call("quantizer_prune", quantizer.address, describe(copy, "array"), None)
    return _arrays.placed(copy, array)
