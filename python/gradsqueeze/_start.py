"""Starts PyTorch's default process group under any launcher."""

from __future__ import annotations

import os
import socket
from datetime import timedelta
from typing import TYPE_CHECKING

import torch.distributed as dist

from . import _exit, _launcher
from ._errors import MPIError
from ._library import why_no_mpi

if TYPE_CHECKING:
    from mpi4py import MPI

_exported: dict[str, str] = {}


def _users(variable: str) -> str | None:
    """An earlier process group may still hold the port that was exported for it."""
    value = os.environ.get(variable)
    return None if value == _exported.get(variable) else value


def _export(**variables: object) -> None:
    """Frameworks read the job's layout from the variables that torchrun sets."""
    for name, value in variables.items():
        if os.environ.get(name) != str(value):
            os.environ[name] = _exported[name] = str(value)


def _start_under_mpi(comm: MPI.Comm | None, timeout: timedelta) -> None:
    from mpi4py import MPI

    comm = MPI.COMM_WORLD if comm is None else comm
    _exit.guard()
    if complaint := _launcher.complaint(comm):
        raise MPIError(complaint)
    rank, size = comm.Get_rank(), comm.Get_size()
    hosts = comm.allgather(socket.gethostname())
    if rank == 0:
        host = _users("MASTER_ADDR") or (
            hosts[0] if len(set(hosts)) > 1 else "127.0.0.1"
        )
        port = int(_users("MASTER_PORT") or 0)
        store = dist.TCPStore(host, port, size, True, timeout, wait_for_workers=False)
        host, port = comm.bcast((host, store.port))
    else:
        host, port = comm.bcast(None)
        store = dist.TCPStore(host, port, size, False, timeout)
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=size, timeout=timeout
    )
    if size > 1:
        _export(
            MASTER_ADDR=host,
            MASTER_PORT=port,
            RANK=rank,
            WORLD_SIZE=size,
            LOCAL_RANK=hosts[:rank].count(hosts[rank]),
            LOCAL_WORLD_SIZE=hosts.count(hosts[rank]),
            GROUP_RANK=list(dict.fromkeys(hosts)).index(hosts[rank]),
        )


def init_process_group(
    comm: MPI.Comm | None = None, timeout: timedelta = timedelta(minutes=30)
) -> None:
    """Collective. Starts PyTorch's default process group, on Gloo, under torchrun or mpirun.

    Under MPI the ranks of comm meet at rank 0's host name and a free port, or at its MASTER_ADDR
    and MASTER_PORT, and then export the variables that torchrun would have set.
    """
    has_variables = {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(os.environ)
    if comm is None and has_variables and not _launcher.uses_mpi():
        dist.init_process_group("gloo", timeout=timeout)
    elif comm is not None or not (reason := why_no_mpi()):
        _start_under_mpi(comm, timeout)
    elif sign := _launcher.sign_of_peers():
        raise MPIError(f"{sign}, but {reason}. Or launch with torchrun")
    else:
        dist.init_process_group(
            "gloo", store=dist.HashStore(), rank=0, world_size=1, timeout=timeout
        )
