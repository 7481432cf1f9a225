"""Statistics of named tensors, from which ranges are chosen."""

from .._errors import ArgumentError
from .._library import c_text
from .._tensors import MAX_DIMS, Array
from ._arrays import describe
from ._core import Handle, call
from ._scheme import Params, Scheme, c_scheme, fetch_params

NO_AXIS = 0x7FFF


class Calibrator:
    """Keeps the range and a histogram of each name, in 33 KiB however many batches it sees.

    `rate` is the weight of a new batch in the moving range that the method "average" uses.
    """

    def __init__(self, rate: float = 0.01) -> None:
        self._handle = Handle("calibrator")
        call("calibrator_create", float(rate), self._handle.pointer)

    def observe(self, name: str, batch: Array, axis: int | None = None) -> None:
        """With `axis`, it also keeps the range of each channel along it."""
        if axis is not None and axis not in range(-MAX_DIMS, MAX_DIMS):
            raise ArgumentError(f"no tensor has the axis {axis!r:.200}")
        along = NO_AXIS if axis is None else axis
        call("calibrator_observe", self._handle.address, describe(batch, name), along)

    def params(self, name: str, scheme: Scheme | None = None) -> Params:
        """For the tensor by any method, or for the observed axis by "minmax"."""
        return fetch_params(
            "calibrator_params",
            self._handle.address,
            c_text(name, "a name"),
            c_scheme(scheme),
        )

    def merge(self, other: "Calibrator") -> None:
        """Adds what the other has seen."""
        call("calibrator_merge", self._handle.address, other._handle.address)
