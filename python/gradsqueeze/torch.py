"""Compresses the gradients of DistributedDataParallel and FSDP2, under torchrun or mpirun.

gradsqueeze.torch.init_process_group()
model = DistributedDataParallel(model)
gradsqueeze.torch.register(model, "int8")
"""

from __future__ import annotations

import warnings
from functools import partial
from typing import TYPE_CHECKING, Any

import torch.distributed as dist
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from . import _fsdp, _launcher
from ._context import Context, LoneContext
from ._enable import enable, hooks, note
from ._errors import ArgumentError, Error
from ._fsdp import ShardedHook
from ._fsdp_model import is_sharded
from ._hook import Hook, IdleHook, Scaler
from ._library import start_mpi
from ._model import check_members, check_model
from ._report import CodecReport, ReplicatedJob, Report, Reporter
from ._sharded import warn_of_allgather
from ._start import init_process_group

if TYPE_CHECKING:
    from mpi4py import MPI

__all__ = [
    "CodecReport",
    "Hook",
    "Report",
    "Scaler",
    "ShardedHook",
    "enable",
    "hooks",
    "init_process_group",
    "register",
]


def _default_comm(model: Module) -> Any:
    """MPI's world, the model's process group, or None on a single process."""
    if not dist.is_initialized():
        if sign := _launcher.sign_of_peers():
            raise ArgumentError(
                f"{sign}, but there is no process group. Call init_process_group(), and "
                "wrap the model in DistributedDataParallel first"
            )
        return None
    is_ddp = isinstance(model, DistributedDataParallel)
    size = dist.get_world_size()
    if _launcher.uses_mpi(size) and (is_ddp or size > 1):
        start_mpi()
        from mpi4py import MPI

        return MPI.COMM_WORLD
    group = model.process_group if is_ddp else dist.group.WORLD
    return group if dist.get_world_size(group) > 1 else None


def _stand_by(model: Module, options: str | None) -> Hook:
    is_ddp = isinstance(model, DistributedDataParallel)
    hook = IdleHook(model.module if is_ddp else model, LoneContext(None, options))
    message = "gradsqueeze does nothing on a single process, which sends no gradients"
    if any(map(hook.context._momentum, hook._names.values())):
        message += ". It applies no momentum either, so give the optimizer its own"
    warnings.warn(message, RuntimeWarning, stacklevel=3)
    return hook


def _check(model: Any, comm: Any, context: Context) -> None:
    """Collective."""
    with context._checking():
        check_model(model, comm)
    context.forget()  # any collective call would do, to hear of another rank's refusal
    if not isinstance(comm, dist.ProcessGroup):
        check_members(model, comm)


def register(
    model: Module,
    options: str | None = None,
    *,
    scaler: Scaler | None = None,
    comm: MPI.Comm | dist.ProcessGroup | None = None,
) -> Hook:
    """Collective. From now on the model's gradients are averaged through gradsqueeze.

    The model is a DistributedDataParallel, or has been through fully_shard(), which gives a
    ShardedHook. Globs in the options match the names in named_parameters() or state_dict(), without
    DDP's "module.". Pass the GradScaler if there is one, so that residuals follow its scale and
    skipped steps leave no trace. comm has the ranks of the model's process group; by default it is
    COMM_WORLD under an MPI launcher, and else that group itself. On a single process this does
    nothing, and warns.
    """
    model = getattr(model, "_orig_mod", model)  # inside torch.compile's wrapper
    comm = _default_comm(model) if comm is None else comm
    if comm is None:
        return _stand_by(model, options)
    if is_sharded(model) and not isinstance(model, DistributedDataParallel):
        sharded = _fsdp.register(model, options, scaler, comm)
        return note(model, sharded, options) if sharded else _stand_by(model, options)
    context = Context(comm, options)
    try:
        _check(model, comm, context)
        assert isinstance(model, DistributedDataParallel)
        only_reports = Reporter.is_wanted(context)
        if only_reports and context.size == 1:
            context.close()
            return _stand_by(model, options)
        hook = (
            IdleHook(model.module, context)
            if only_reports
            else Hook(model, context, scaler)
        )
        warn_of_allgather(context, hook._names.values())
        if only_reports:
            job = ReplicatedJob(model)
            hook._reporter = Reporter(job, context, partial(Context, comm))
            return note(model, hook, options)
    except Error:
        context.close()
        raise
    model.register_comm_hook(hook, Hook._reduce)
    # Only the Python reducer reads this list, and a context in it would break deepcopy and pickle.
    getattr(model, "_comm_hooks", []).clear()
    return note(model, hook, options)
