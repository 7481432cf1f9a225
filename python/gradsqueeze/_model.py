"""What the hook needs of a model: names for its parameters, and that DDP is set up to suit it."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ._errors import ArgumentError
from ._group import members
from ._tensors import check_device

if TYPE_CHECKING:
    from mpi4py import MPI

# What wrappers put into named_parameters(), and take out of state_dict() again.
_WRAPPERS = re.compile(
    r"(?<![^.])(_checkpoint_wrapped_module|_fsdp_wrapped_module|_fpw_module)\."
)


def _uncompiled(name: str) -> str:
    """Rules and checkpoints must not depend on which modules torch.compile has wrapped."""
    return name.replace("_orig_mod.", "")


def parameter_names(module: torch.nn.Module) -> dict[torch.Tensor, str]:
    """The names that own the state."""
    return {p: _uncompiled(name) for name, p in module.named_parameters()}


def _every_place(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    for path, owner in module.named_modules(remove_duplicate=False):
        for key, parameter in owner._parameters.items():
            if parameter is not None:
                yield _uncompiled(f"{path}.{key}" if path else key), parameter


def every_name(module: torch.nn.Module) -> set[str]:
    """All that a rule may call the parameters."""
    places = {place for place, _ in _every_place(module)}
    return places | {_WRAPPERS.sub("", place) for place in places}


def aliases(model: DistributedDataParallel) -> list[tuple[str, str]]:
    """Pairs of a name and another that rules may use: a tied parameter's, or one without wrappers.

    Parameters that DDP ignores are left out, since the ranks need not agree on them.
    """
    names = parameter_names(model.module)
    ignored = set(map(_uncompiled, model.parameters_to_ignore))
    pairs = {
        (names[parameter], alias)
        for place, parameter in _every_place(model.module)
        for alias in (place, _WRAPPERS.sub("", place))
        if parameter in names and alias != names[parameter] and place not in ignored
    }
    return sorted(pairs)


def sparse_parameters(module: torch.nn.Module) -> set[torch.Tensor]:
    """Those for which DDP expects a sparse gradient."""
    tables = torch.nn.Embedding, torch.nn.EmbeddingBag
    return {m.weight for m in module.modules() if isinstance(m, tables) and m.sparse}


def _check_thread_level() -> None:
    from mpi4py import MPI

    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        raise ArgumentError(
            "on a GPU the hook runs in autograd's thread; leave mpi4py.rc.thread_level "
            "at 'multiple', or set it to 'serialized'"
        )


def _check_devices(model: Any, comm: MPI.Comm | dist.ProcessGroup) -> None:
    gpus = set()
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            check_device(name.removeprefix("module."), parameter)
            gpus |= {str(parameter.device)} - {"cpu"}
    if len(gpus) > 1:
        raise ArgumentError(
            f"the model is on {' and '.join(sorted(gpus))}; the hook takes one GPU a rank"
        )
    if gpus and not isinstance(comm, dist.ProcessGroup):
        _check_thread_level()


def check_model(model: Any, comm: MPI.Comm | dist.ProcessGroup) -> None:
    """Local."""
    _check_devices(model, comm)
    if not isinstance(model, DistributedDataParallel):
        raise ArgumentError(
            f"the model is a {type(model).__name__}; wrap it in DistributedDataParallel first, "
            "or apply FSDP2's fully_shard() to it"
        )
    if model._get_ddp_logging_data().get("comm_hook"):
        raise ArgumentError("the model already has a communication hook")
    if getattr(model, "skip_all_reduce_unused_params", False):
        raise ArgumentError(
            "the hook needs every bucket; turn skip_all_reduce_unused_params off"
        )
    if getattr(model, "_use_python_reducer", False):
        raise ArgumentError(
            "the hook needs DDP's buckets; optimize_ddp must not be 'python_reducer'"
        )
    if isinstance(comm, dist.ProcessGroup):
        _check_group(model, comm)
    else:
        _check_communicator(model, comm)


def _check_group(model: DistributedDataParallel, group: dist.ProcessGroup) -> None:
    own, given = members(model.process_group), members(group)
    if own != given:
        raise ArgumentError(
            f"the model's process group has the ranks {own}, but comm has {given}"
        )


def _check_communicator(model: DistributedDataParallel, comm: MPI.Comm) -> None:
    in_torch = (
        dist.get_rank(model.process_group),
        dist.get_world_size(model.process_group),
    )
    in_mpi = comm.Get_rank(), comm.Get_size()
    if in_torch != in_mpi:
        raise ArgumentError(
            "this process is rank {} of {} in the model's process group, but {} of {} in MPI. "
            "Launch with mpirun, and pass a communicator of the same ranks".format(
                *in_torch, *in_mpi
            )
        )


def check_members(model: DistributedDataParallel, comm: MPI.Comm) -> None:
    """Collective. Rows and columns of a grid number their ranks alike, so compare the processes."""
    token = secrets.randbits(63)
    own = torch.tensor([token], device=model.device)  # where DDP uses the group
    in_torch = [torch.empty_like(own) for _ in range(comm.Get_size())]
    dist.all_gather(in_torch, own, model.process_group)
    pairs = zip(torch.cat(in_torch).tolist(), comm.allgather(token), strict=True)
    for rank, (torchs, mpis) in enumerate(pairs):
        if torchs != mpis:
            raise ArgumentError(
                f"rank {rank} of the communicator is another process than rank {rank} of the "
                "model's process group. Pass a communicator of the same ranks"
            )
