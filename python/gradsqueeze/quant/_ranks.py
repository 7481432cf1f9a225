"""The processes that share the calibration: MPI's under mpirun, and Gloo's under torchrun."""

import os
from typing import Any

import torch

from .._errors import MPIError
from .._launcher import _MPI_SIZES, _number, _started_by_srun, complaint


class Ranks:
    """A process on its own."""

    rank, size = 0, 1

    def add_up(self, tensor: torch.Tensor) -> None:
        """Replaces a tensor by its sum over the ranks."""

    def gather(self, value: Any) -> list[Any]:
        """Gives every rank the values of all."""
        return [value]

    def leave(self) -> None:
        """Ends a job that has succeeded. After a failure, just exiting makes the launcher end it."""


class _Gloo(Ranks):
    def __init__(self) -> None:
        torch.distributed.init_process_group("gloo")
        self.rank = torch.distributed.get_rank()
        self.size = torch.distributed.get_world_size()

    def add_up(self, tensor: torch.Tensor) -> None:
        torch.distributed.all_reduce(tensor)

    def gather(self, value: Any) -> list[Any]:
        values = [None] * self.size
        torch.distributed.all_gather_object(values, value)
        return values

    def leave(self) -> None:
        torch.distributed.destroy_process_group()


class _MPI(Ranks):
    def __init__(self) -> None:
        try:
            import mpi4py

            mpi4py.rc.finalize = False  # a rank that fails would wait there for ever
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise MPIError(f"under mpirun the command needs mpi4py: {error}") from None
        self.mpi, self.world = MPI, MPI.COMM_WORLD
        self.rank, self.size = self.world.rank, self.world.size
        if problem := complaint(self.world):
            raise MPIError(problem)

    def add_up(self, tensor: torch.Tensor) -> None:
        self.world.Allreduce(self.mpi.IN_PLACE, tensor.numpy())

    def gather(self, value: Any) -> list[Any]:
        return list(self.world.allgather(value))

    def leave(self) -> None:
        self.mpi.Finalize()


def join() -> Ranks:
    if _number("WORLD_SIZE") > 1 and "RANK" in os.environ:
        return _Gloo()
    by_srun = _started_by_srun() and _number("SLURM_STEP_NUM_TASKS") > 1
    return _MPI() if by_srun or max(map(_number, _MPI_SIZES)) > 1 else Ranks()
