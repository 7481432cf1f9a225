"""A context's statistics for other tools: as JSON, and as scalars for TensorBoard."""

import ctypes
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Protocol

from ._errors import OutOfMemoryError
from ._library import check
from ._stats import Stats, TensorStats


class ScalarWriter(Protocol):
    """torch.utils.tensorboard.SummaryWriter, or anything like it."""

    def add_scalar(self, tag: str, value: float, step: int, /) -> object: ...


def printed(function: Callable[..., int], handle: ctypes.c_void_p) -> str:
    """What a C function prints to a FILE."""
    libc = ctypes.CDLL(None)
    libc.open_memstream.restype = ctypes.c_void_p
    text, size = ctypes.c_char_p(), ctypes.c_size_t()
    out = ctypes.c_void_p(libc.open_memstream(ctypes.byref(text), ctypes.byref(size)))
    if not out:
        raise OutOfMemoryError("out of memory for the text of the statistics")
    try:
        check(function(handle, out))
        return ctypes.string_at(text, size.value).decode()
    finally:
        libc.fclose(out)
        libc.free(text)


def _ratio(stats: Stats | TensorStats) -> float:
    return stats.plain_bytes / stats.sent_bytes if stats.sent_bytes else math.nan


def scalars(totals: Stats, tensors: Mapping[str, TensorStats]) -> dict[str, float]:
    """TensorBoard groups charts by the part before the first slash. Unknown figures are left out."""
    found = {f"gradsqueeze/{key}": value for key, value in asdict(totals).items()}
    found["gradsqueeze/ratio"] = _ratio(totals)
    for name, stats in tensors.items():
        tag = name.encode(errors="surrogateescape").decode(errors="replace")
        found[f"gradsqueeze.ratio/{tag}"] = _ratio(stats)
        found[f"gradsqueeze.error/{tag}"] = stats.error
        found[f"gradsqueeze.residual_norm/{tag}"] = stats.residual_norm
    return {tag: float(value) for tag, value in found.items() if math.isfinite(value)}
