"""What gsq_scheme and gsq_qparam are in Python."""

import operator
from ctypes import c_size_t
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy

from .._errors import ArgumentError
from ._core import CScheme, call

METHODS = "minmax", "percentile", "entropy", "mse", "cosine", "average"
INT, UINT, FP16 = range(3)
PER_TENSOR, PER_CHANNEL, PER_GROUP = range(3)
PARAM = numpy.dtype([("scale", "f4"), ("zero_point", "i4")])


@dataclass(frozen=True)
class Scheme:
    """How values become codes.

    The whole tensor has one scale, unless `axis` gives one to each index along it, or `group` to
    every so many values of a row. `method` chooses the range that a scale covers.
    """

    bits: int = 8
    _: KW_ONLY
    signed: bool = True
    symmetric: bool = True
    axis: int | None = None
    group: int | None = None
    method: str = "minmax"
    percentile: float | None = None  # 99.99, if that is the method

    def __post_init__(self) -> None:
        _check_range("bits", self.bits, 2 if self.symmetric else 1, 16)
        if self.axis is not None:
            _check_range("axis", self.axis, -8, 7)
        if self.group is not None:
            _check_range("group", self.group, 1, 2**48)
        if self.axis is not None and self.group is not None:
            raise ArgumentError("give a scheme an axis or a group, not both")
        if self.method not in METHODS:
            raise ArgumentError(
                f"method must be one of {', '.join(METHODS)}, not {self.method!r:.200}"
            )
        if self.percentile is not None and self.method != "percentile":
            raise ArgumentError("percentile counts only with method='percentile'")


class Params(NamedTuple):
    """One of each for the tensor, for each channel, or for each group in row-major order."""

    scales: numpy.ndarray
    zero_points: numpy.ndarray


def _check_range(name: str, value: int, low: int, high: int) -> None:
    if not hasattr(value, "__index__") or not low <= operator.index(value) <= high:
        raise ArgumentError(
            f"{name} must be a whole number from {low} to {high}, not {value!r:.200}"
        )


def c_scheme(scheme: Scheme | None) -> CScheme:
    scheme = Scheme() if scheme is None else scheme
    if not isinstance(scheme, Scheme):
        raise ArgumentError(f"scheme must be a Scheme, not {scheme!r:.200}")
    per = PER_GROUP if scheme.group else PER_TENSOR
    return CScheme(
        type=INT if scheme.signed else UINT,
        bits=scheme.bits,
        symmetric=bool(scheme.symmetric),
        per=per if scheme.axis is None else PER_CHANNEL,
        axis=scheme.axis or 0,
        method=METHODS.index(scheme.method),
        group=scheme.group or 0,
        percentile=99.99 if scheme.percentile is None else scheme.percentile,
    )


def from_c_scheme(scheme: CScheme) -> Scheme:
    method = METHODS[scheme.method]
    return Scheme(
        scheme.bits,
        signed=scheme.type == INT,
        symmetric=bool(scheme.symmetric),
        axis=scheme.axis if scheme.per == PER_CHANNEL else None,
        group=scheme.group if scheme.per == PER_GROUP else None,
        method=method,
        percentile=scheme.percentile if method == "percentile" else None,
    )


def c_params(params: Params | None) -> tuple[object, int]:
    """The two arguments that stand for parameters in a call."""
    if params is None:
        return None, 0
    scales, zero_points = (numpy.ravel(part) for part in params)
    packed = numpy.empty(len(scales), PARAM)
    if len(zero_points) == len(scales):
        packed["scale"], packed["zero_point"] = scales, zero_points
    if not numpy.array_equal(packed["zero_point"], zero_points):
        raise ArgumentError(
            "params needs a whole number as the zero point of each scale"
        )
    return packed.ctypes, len(packed)


def fetch_params(function: str, *arguments: object) -> Params:
    count = c_size_t()
    call(function, *arguments, None, count)
    packed = numpy.empty(count.value, PARAM)
    call(function, *arguments, packed.ctypes, count)
    return Params(packed["scale"].copy(), packed["zero_point"].copy())
