"""Reduce-scatter and all-gather: the calls of a Context on tensors that are divided among its ranks."""

from __future__ import annotations

import ctypes
import math
import operator
import warnings
from collections.abc import Callable, Iterable, Sequence
from ctypes import byref, c_char_p, c_size_t, c_void_p
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ._cuda import Stream
from ._errors import ArgumentError
from ._library import c_text, check
from ._tensors import Array, Batch, _Tensor, _unusable

if TYPE_CHECKING:
    from ._context import Context, Op, Request

# A name, the whole array, this rank's shard of it, and optionally the rows of each rank.
Sharded: TypeAlias = Iterable[
    tuple[str | None, Array, Array]
    | tuple[str | None, Array, Array, Sequence[int] | None]
]


class _Shard(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("rows", ctypes.POINTER(c_size_t)))


class _Call(NamedTuple):
    batch: Batch  # keeps the arrays alive
    arguments: tuple[Any, ...]  # of the C function, after the context


def _call(
    batch: Batch, wholes: list[_Tensor], shards: list[_Shard], last: int
) -> _Call:
    n = len(wholes)
    return _Call(batch, ((_Tensor * n)(*wholes), (_Shard * n)(*shards), n, last))


def _shape(tensor: _Tensor) -> list[int]:
    return list(tensor.shape[: tensor.ndim])


def _c_rows(name: str | None, rows: Any, ranks: int) -> Any:
    counts = [operator.index(count) for count in rows]
    if len(counts) != ranks or not all(0 <= count < 2**64 for count in counts):
        raise _unusable(name, f"needs {ranks} counts of rows, not {rows!r:.200}")
    return (c_size_t * ranks)(*counts)


def _describe_shard(
    context: Context, name: str | None, whole: _Tensor, shard: _Tensor, rows: Any
) -> _Shard:
    length, *others = _shape(whole) or [1]
    c_rows = None if rows is None else _c_rows(name, rows, context.size)
    own = (
        c_rows[context.rank] if c_rows else len(range(length)[context.own_rows(length)])
    )
    has, needs = math.prod(_shape(shard)), own * math.prod(others)
    if shard.dtype != whole.dtype:
        raise _unusable(name, "has a shard of another type")
    if has != needs:
        raise _unusable(name, f"has a shard of {has} elements, but needs {needs}")
    return _Shard(shard.data, c_rows)


def _describe(context: Any, tensors: Sharded, stream: Stream | None, op: Op) -> _Call:
    """An all-gather's stride of 0 takes the place of "sum"."""
    from ._context import _c_op

    listed: list[Any] = list(tensors)
    if not all(isinstance(t, tuple | list) and len(t) in (3, 4) for t in listed):
        raise ArgumentError("tensors must be tuples of name, whole array and shard")
    batch = context._prepare([(t[0], a) for t in listed for a in t[1:3]], stream)
    wholes, parts = batch.descriptors[::2], batch.descriptors[1::2]
    shards = [
        _describe_shard(context, t[0], whole, part, t[3] if len(t) == 4 else None)
        for t, whole, part in zip(listed, wholes, parts, strict=True)
    ]
    return _call(batch, wholes, shards, _c_op(op))


def _describe_interleaved(
    context: Any, output: Any, shards: list[tuple[str, Any]]
) -> _Call:
    batch = context._prepare([(None, output), *shards], None)
    buffer, *parts = batch.descriptors
    wholes, at = [], buffer.data
    for part, (_, shard) in zip(parts, shards, strict=True):
        whole = _Tensor(part.name, at, part.dtype, part.ndim, part.shape)
        whole.shape[0] *= context.size
        wholes.append(whole)
        at += shard.nbytes
    c_shards = [_Shard(part.data) for part in parts]
    return _call(batch, wholes, c_shards, output.nbytes // context.size)


def _run(context: Any, function: str, describe: Callable[[], _Call]) -> None:
    with context._checking() as ctx:
        call = describe()
    status = getattr(context._c, function)(ctx, *call.arguments)
    context._note_end(call.batch, status)
    check(status)


def _start(context: Any, function: str, describe: Callable[[], _Call]) -> Request:
    from ._context import _reason

    ctx = context._open_handle()
    try:
        call = describe()
    except Exception as error:  # noqa: BLE001 - whatever it is, the other ranks must hear
        start, batch = partial(context._c.gsq_refuse, ctx, _reason(error)), None
    else:
        start = partial(getattr(context._c, function), ctx, *call.arguments)
        batch = call.batch
    request: Request = context._post(start, batch)
    return request


def allgather_interleaved(
    context: Context, output: Any, shards: list[tuple[str, Any]]
) -> None:
    """Fills a PyTorch buffer in which each rank's part has its shards one after another."""
    describe = partial(_describe_interleaved, context, output, shards)
    _run(context, "gsq_allgather_many", describe)


def allgather_codec(context: Context, name: str) -> str:
    """Local. What the rules give that name, or "none"."""
    codec, text = c_char_p(), c_text(name, "a name")
    handle = context._open_handle()
    check(context._c.gsq_get_allgather_codec(handle, text, byref(codec)))
    return (codec.value or b"").decode()


def warn_of_allgather(context: Context, names: Iterable[str]) -> None:
    """For a model whose weights are never gathered."""
    if context.rank == 0 and any(allgather_codec(context, n) != "none" for n in names):
        warnings.warn(
            "the option allgather does nothing, since the model's weights are not sharded",
            RuntimeWarning,
            stacklevel=3,
        )


class ShardedCalls:
    """An array is divided along its first dimension, in rank order.

    `rows` gives each rank's number of rows; by default they are those of own_rows(). A shard may
    be a view of this rank's rows of the whole array.
    """

    rank: int
    size: int

    def own_rows(self, rows: int) -> slice:
        """Local. This rank's by default: each takes rows / size, rounded up, while any are left."""
        most = -(-rows // self.size)
        return slice(min(rows, most * self.rank), min(rows, most * (self.rank + 1)))

    def reduce_scatter(
        self,
        name: str | None,
        whole: Array,
        shard: Array,
        op: Op = "sum",
        *,
        rows: Sequence[int] | None = None,
        stream: Stream | None = None,
    ) -> None:
        """Reduces the whole array, and writes only this rank's rows of the result, to `shard`."""
        self.reduce_scatter_many([(name, whole, shard, rows)], op, stream=stream)

    def reduce_scatter_many(
        self, tensors: Sharded, op: Op = "sum", *, stream: Stream | None = None
    ) -> None:
        """The same for tuples (name, whole, shard) or (name, whole, shard, rows), pipelined."""
        describe = partial(_describe, self, tensors, stream, op)
        _run(self, "gsq_reduce_scatter_many", describe)

    def ireduce_scatter_many(
        self, tensors: Sharded, op: Op = "sum", *, stream: Stream | None = None
    ) -> Request:
        """The same without blocking. Errors, a bad array included, arrive through the request."""
        describe = partial(_describe, self, tensors, stream, op)
        return _start(self, "gsq_ireduce_scatter_many", describe)

    def allgather(
        self,
        name: str | None,
        whole: Array,
        shard: Array,
        *,
        rows: Sequence[int] | None = None,
        stream: Stream | None = None,
    ) -> None:
        """Fills the whole array from all ranks' shards, with the same bytes on every rank.

        The copy is exact unless the name's rule sets `allgather` to a codec. That rounds this
        rank's own rows of the whole array too.
        """
        self.allgather_many([(name, whole, shard, rows)], stream=stream)

    def allgather_many(self, tensors: Sharded, *, stream: Stream | None = None) -> None:
        """The same for tuples (name, whole, shard) or (name, whole, shard, rows), pipelined."""
        describe = partial(_describe, self, tensors, stream, "sum")
        _run(self, "gsq_allgather_many", describe)

    def iallgather_many(
        self, tensors: Sharded, *, stream: Stream | None = None
    ) -> Request:
        """The same without blocking. Errors, a bad array included, arrive through the request."""
        describe = partial(_describe, self, tensors, stream, "sum")
        return _start(self, "gsq_iallgather_many", describe)
