"""gsq_stats and gsq_tensor_stats. The fields are those of gradsqueeze.h, in its order."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from ._library import check


@dataclass(frozen=True)
class Stats:
    """This rank's totals."""

    calls: int
    tensors: int
    input_bytes: int
    sent_bytes: int
    plain_bytes: int
    state_bytes: int
    nonfinite: int
    shape_changes: int
    seconds: float
    rollback_bytes: int = 0
    wait_seconds: float = 0


@dataclass(frozen=True)
class TensorStats:
    """This rank's figures for one name."""

    codec: str
    count: int
    calls: int
    input_bytes: int
    sent_bytes: int
    plain_bytes: int
    state_bytes: int
    nonfinite: int
    shape_changes: int
    seconds: float
    residual_norm: float
    error: float
    variance: float
    small_share: float
    norm: float
    largest: float
    memory: str = "host"
    staged_because: str = ""


Kind = TypeVar("Kind", Stats, TensorStats)
_C_TYPES: dict[Any, Any] = {
    int: ctypes.c_uint64,
    float: ctypes.c_double,
    str: ctypes.c_char_p,
}


def _struct(kind: type) -> Any:
    layout = [(field.name, _C_TYPES[field.type]) for field in fields(kind)]
    return type(
        kind.__name__,
        (ctypes.Structure,),
        {"_fields_": [("size", ctypes.c_size_t), *layout]},
    )


_STRUCTS = {kind: _struct(kind) for kind in (Stats, TensorStats)}


def read(kind: type[Kind], getter: Callable[..., int], *arguments: object) -> Kind:
    struct = _STRUCTS[kind](size=ctypes.sizeof(_STRUCTS[kind]))
    check(getter(*arguments, ctypes.byref(struct)))
    values: list[Any] = [getattr(struct, field.name) for field in fields(kind)]
    values = [value.decode() if isinstance(value, bytes) else value for value in values]
    return kind(*values)
