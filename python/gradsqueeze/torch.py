"""Compresses the gradients of PyTorch's DistributedDataParallel.

gradsqueeze.torch.init_process_group()
model = DistributedDataParallel(model)
gradsqueeze.torch.register(model, "int8")
"""

from __future__ import annotations

import os
import socket
from datetime import timedelta
from typing import TYPE_CHECKING

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from . import _exit, _launcher
from ._context import Context
from ._errors import Error, MPIError
from ._hook import Hook, Scaler
from ._model import check_members, check_model

if TYPE_CHECKING:
    from mpi4py import MPI

__all__ = ["Hook", "Scaler", "init_process_group", "register"]


def _or_world(comm: MPI.Comm | None) -> MPI.Comm:
    from mpi4py import MPI

    return MPI.COMM_WORLD if comm is None else comm


def init_process_group(
    comm: MPI.Comm | None = None, timeout: timedelta = timedelta(minutes=30)
) -> None:
    """Collective. Starts PyTorch's default process group, on Gloo, with the ranks of comm.

    They meet at rank 0's host name and a free port, or at its MASTER_ADDR and MASTER_PORT.
    """
    comm = _or_world(comm)
    _exit.guard()
    if complaint := _launcher.complaint(comm):
        raise MPIError(complaint)
    rank, size = comm.Get_rank(), comm.Get_size()
    hosts = comm.allgather(socket.gethostname())
    if rank == 0:
        host = os.environ.get("MASTER_ADDR") or (
            hosts[0] if len(set(hosts)) > 1 else "127.0.0.1"
        )
        port = int(os.environ.get("MASTER_PORT") or 0)
        store = dist.TCPStore(host, port, size, True, timeout, wait_for_workers=False)
        comm.bcast((host, store.port))
    else:
        host, port = comm.bcast(None)
        store = dist.TCPStore(host, port, size, False, timeout)
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=size, timeout=timeout
    )


def register(
    model: DistributedDataParallel,
    options: str | None = None,
    *,
    scaler: Scaler | None = None,
    comm: MPI.Comm | None = None,
) -> Hook:
    """Collective. From now on the model's gradients are averaged through gradsqueeze.

    Globs in the options match the names of model.module.named_parameters() or its state_dict().
    Pass the GradScaler if there is one, so that residuals follow its scale and skipped steps leave
    no trace. comm has the ranks of the model's process group.
    """
    comm = _or_world(comm)
    context = Context(comm, options)
    try:
        with context._checking():
            model = getattr(model, "_orig_mod", model)  # inside torch.compile's wrapper
            check_model(model, comm)
        context.forget()  # any collective call would do, to hear of another rank's refusal
        check_members(model, comm)
        hook = Hook(model, context, scaler)
    except Error:
        context.close()
        raise
    model.register_comm_hook(hook, Hook._reduce)
    # Only the Python reducer reads this list, and a context in it would break deepcopy and pickle.
    getattr(model, "_comm_hooks", []).clear()
    return hook
