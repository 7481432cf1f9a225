"""The collectives that FSDP2 calls in place of its own, one set for each group of parameters.

FSDP hands a custom reduce-scatter a flat buffer with no names, and in 2.13 has no custom
all-reduce. So two of its functions are wrapped. They behave as before for any other model.

    foreach_reduce                  tells which parameters have gradients, and takes the replicas
    foreach_reduce_scatter_copy_in  fills the buffer, here with one whole gradient after another
"""

from __future__ import annotations

import functools
import importlib
import inspect
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from ._errors import ArgumentError
from ._fsdp_model import PACKAGE
from ._sharded import allgather_codec, allgather_interleaved

if TYPE_CHECKING:
    from ._context import Context, Op
    from ._fsdp import ShardedHook

# The hook's reduce-scatter, while FSDP reduces one of its groups in this thread.
_under_way: ContextVar[ReduceScatter | None] = ContextVar("under_way", default=None)


def _pieces(buffer: torch.Tensor, shapes: list[torch.Size]) -> list[torch.Tensor]:
    parts = buffer.split([shape.numel() for shape in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


def _shard_shapes(parameters: Sequence[Any]) -> list[torch.Size]:
    """Padded, and so the same on all ranks."""
    return [parameter.padded_sharded_param_size for parameter in parameters]


def _op_of(op: Any) -> Op:
    return "mean" if op == dist.ReduceOp.AVG else "sum"


class ReduceScatter:
    """Exact, through PyTorch, unless the hook has a context for it."""

    def __init__(self, hook: ShardedHook, plain: Any) -> None:
        self.hook = hook
        self._plain = plain
        self.parameters: list[Any] = []  # that have gradients in the call under way
        self._divisor: float | None = None
        self._has_whole_gradients = False

    def begin(self, parameters: list[Any], divisor: float | None) -> None:
        self.hook._before_reducing(parameters)
        self.parameters, self._divisor = parameters, divisor
        self._has_whole_gradients = False

    def allocate(self, size: Sequence[int], **keywords: Any) -> torch.Tensor:
        buffer: torch.Tensor = self._plain.allocate(size, **keywords)
        return buffer

    def _whole_shapes(self, ranks: int) -> list[torch.Size]:
        shapes = _shard_shapes(self.parameters)
        return [torch.Size([ranks * shape[0], *shape[1:]]) for shape in shapes]

    def copy_in(
        self, gradients: list[torch.Tensor], buffer: torch.Tensor, ranks: int
    ) -> None:
        """The one copy that FSDP makes anyway. It has stacked any other dimension's shards."""
        heads = []
        for gradient, whole in zip(
            gradients, _pieces(buffer, self._whole_shapes(ranks)), strict=True
        ):
            heads.append(whole[: len(gradient)].view_as(gradient))
            if len(gradient) < len(whole):
                whole[len(gradient) :] = 0
        torch._foreach_copy_(heads, gradients)
        self._has_whole_gradients = True

    def _wholes(self, buffer: torch.Tensor, ranks: int) -> list[torch.Tensor]:
        shapes = self._whole_shapes(ranks)
        if self._has_whole_gradients:
            return _pieces(buffer, shapes)
        # The program has filled the buffer itself, rank by rank.
        parts = buffer.view(ranks, -1).split(
            [s.numel() // ranks for s in shapes], dim=1
        )
        return [p.contiguous().view(s) for p, s in zip(parts, shapes, strict=True)]

    def __call__(
        self,
        output_tensor: torch.Tensor,
        input_tensor: torch.Tensor,
        group: dist.ProcessGroup,
        op: Any,
        async_op: bool = False,
    ) -> Any:
        context = self.hook.shard_context
        if context is None or not self.hook._scatters:
            return self._plain(output_tensor, input_tensor, group, op, async_op)
        tensors = zip(
            self.hook._names_of(self.parameters),
            self._wholes(input_tensor, context.size),
            _pieces(output_tensor, _shard_shapes(self.parameters)),
            strict=True,
        )
        context.reduce_scatter_many(tensors, _op_of(op))
        if op not in (dist.ReduceOp.SUM, dist.ReduceOp.AVG):  # PREMUL_SUM
            output_tensor /= self._divisor
        return None


class _Replicas(dist.ProcessGroup):
    """Stands in for HSDP's group of replicas during one reduction."""

    def __init__(self, context: Context, comm: ReduceScatter) -> None:
        super().__init__(context.rank, context.size)  # type: ignore[call-overload, arg-type, unused-ignore]
        self._context, self._comm = context, comm

    def allreduce(self, tensors: list[torch.Tensor], options: Any) -> None:  # type: ignore[override, unused-ignore]
        hook, parameters = self._comm.hook, self._comm.parameters
        shards = _pieces(tensors[0], _shard_shapes(parameters))
        named = zip(hook._names_of(parameters), shards, strict=True)
        self._context.allreduce_many(named, _op_of(options.reduceOp))
        hook._reduced.update(parameters)


class AllGather:
    """Exact, through PyTorch, unless a rule gives one of the group's parameters a codec."""

    def __init__(self, hook: ShardedHook, context: Context, group: Any) -> None:
        self._context = context
        self._group = weakref.proxy(group)  # which owns this
        self._plain = group._all_gather_comm
        self._names = hook._names_of(group.fsdp_params)
        self._options_version = -1
        self._compressed: str | None = None  # the first such name

    def allocate(self, size: Sequence[int], **keywords: Any) -> torch.Tensor:
        buffer: torch.Tensor = self._plain.allocate(size, **keywords)
        return buffer

    def _is_compressed(self) -> bool:
        context = self._context
        if self._options_version != context._options_version:
            wanted = (n for n in self._names if allgather_codec(context, n) != "none")
            self._compressed = next(wanted, None)
            self._options_version = context._options_version
        # Weights that were resharded to fewer ranks have been rounded already.
        return self._compressed is not None and not self._group.is_sharded_post_forward

    def _check(self, own: torch.Tensor) -> None:
        parameters = self._group.fsdp_params
        is_extended = any(
            hasattr(p._sharded_local_tensor, "fsdp_pre_all_gather") for p in parameters
        )
        if is_extended or not own.is_floating_point():
            raise ArgumentError(
                f"the all-gather of '{self._compressed}' cannot be compressed, since its module "
                "has tensor subclasses or several types; give its parameters allgather=none"
            )

    def __call__(
        self,
        output_tensor: torch.Tensor,
        input_tensor: torch.Tensor,
        group: dist.ProcessGroup,
        async_op: bool = False,
    ) -> Any:
        if not self._is_compressed():
            return self._plain(output_tensor, input_tensor, group, async_op)
        self._check(input_tensor)
        shards = _pieces(input_tensor, _shard_shapes(self._group.fsdp_params))
        named = list(zip(self._names, shards, strict=True))
        allgather_interleaved(self._context, output_tensor, named)
        return None


def _wrap_reduce(original: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(original)

    @functools.wraps(original)
    def foreach_reduce(*args: Any, **keywords: Any) -> Any:
        call = signature.bind(*args, **keywords)
        given = call.arguments
        comm = given["reduce_scatter_comm"]
        if not isinstance(comm, ReduceScatter):
            return original(*args, **keywords)
        comm.begin(given["fsdp_params"], given["gradient_divide_factor"])
        if context := comm.hook.replica_context:
            given["all_reduce_group"] = _Replicas(context, comm)
        else:
            comm.hook._reduced.update(comm.parameters)
        token = _under_way.set(comm if comm.hook._scatters else None)
        try:
            return original(*call.args, **call.kwargs)
        finally:
            _under_way.reset(token)

    return foreach_reduce


def _wrap_copy_in(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def copy_in(
        gradients: list[torch.Tensor], buffer: torch.Tensor, ranks: int
    ) -> None:
        comm = _under_way.get()
        (original if comm is None else comm.copy_in)(gradients, buffer, ranks)

    return copy_in


@functools.cache
def wrap_fsdp() -> None:
    groups: Any = importlib.import_module(f"{PACKAGE}._fsdp_param_group")
    collectives: Any = importlib.import_module(f"{PACKAGE}._fsdp_collectives")
    needed = {
        "fsdp_params",
        "reduce_scatter_comm",
        "gradient_divide_factor",
        "all_reduce_group",
    }
    reduce = getattr(groups, "foreach_reduce", None)
    copy_in = getattr(collectives, "foreach_reduce_scatter_copy_in", None)
    if not (reduce and copy_in and needed <= set(inspect.signature(reduce).parameters)):
        raise ArgumentError(
            f"this release of gradsqueeze does not know the FSDP2 of PyTorch {torch.__version__}"
        )
    groups.foreach_reduce = _wrap_reduce(reduce)
    collectives.foreach_reduce_scatter_copy_in = _wrap_copy_in(copy_in)
