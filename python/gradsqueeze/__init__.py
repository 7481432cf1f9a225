"""Gradient compression inside an allreduce. The hook for PyTorch is in gradsqueeze.torch.

Importing starts neither MPI nor the C library; the first Context does.
"""

from ._context import Context, Request
from ._errors import (
    AccuracyWarning,
    ArgumentError,
    DeviceError,
    Error,
    FileError,
    FormatError,
    MismatchError,
    MPIError,
    OptionError,
    OutOfMemoryError,
    TimedOutError,
)
from ._library import library_version
from ._stats import Stats, TensorStats

__all__ = [
    "AccuracyWarning",
    "ArgumentError",
    "Context",
    "DeviceError",
    "Error",
    "FileError",
    "FormatError",
    "MPIError",
    "MismatchError",
    "OptionError",
    "OutOfMemoryError",
    "Request",
    "Stats",
    "TensorStats",
    "TimedOutError",
    "library_version",
]
