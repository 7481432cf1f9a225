"""What started this process, and so whether its peers are reached through MPI."""

import os
import sys

from ._library import why_no_mpi

_MPI_SIZES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _started_by_srun() -> bool:
    """An mpirun uses srun for its daemons, and `srun --pty` gives only task 0 a shell."""
    in_shell = "SLURM_PTY_PORT" in os.environ and _number("SLURM_PROCID") == 0
    return not in_shell and not any(map(_number, _MPI_SIZES))


def _size_variables() -> list[str]:
    """SLURM_NTASKS would not do: a batch script has it too."""
    return ["WORLD_SIZE", *_MPI_SIZES] + ["SLURM_STEP_NUM_TASKS"] * _started_by_srun()


def sign_of_peers() -> str | None:
    """Says which variable shows that the job has other processes."""
    for variable in _size_variables():
        if (size := _number(variable)) > 1:
            return f"{variable} is {size}"
    return None


def _mpi_size() -> int | None:
    """The ranks of the MPI job, 0 if its launcher does not tell, or None if there is none."""
    mpi = sys.modules.get("mpi4py.MPI")
    is_running = mpi and mpi.Is_initialized() and not mpi.Is_finalized()
    if mpi and is_running and mpi.COMM_WORLD.Get_size() > 1:
        return int(mpi.COMM_WORLD.Get_size())
    if sizes := [size for size in map(_number, _MPI_SIZES) if size]:
        return min(sizes)
    has_rank = {"PMIX_RANK", "PMI_RANK"} & set(os.environ)
    return _number("SLURM_STEP_NUM_TASKS") if has_rank else None  # PMIx exports no size


def uses_mpi(world_size: int | None = None) -> bool:
    """Whether this is a rank of an MPI job that the package can join. Starts no MPI.

    mpirun or srun may instead have started torchrun, or a program that spawns `world_size` ranks.
    """
    size = _mpi_size()
    if size is None or "TORCHELASTIC_RUN_ID" in os.environ or why_no_mpi():
        return False
    return not (size and world_size and world_size > size)


def complaint(comm: object) -> str | None:
    """Notices a launcher that MPI does not know, under which each process would train alone.

    COMM_SELF says that the process is meant to be alone.
    """
    from mpi4py import MPI

    if MPI.COMM_WORLD.Get_size() > 1 or comm == MPI.COMM_SELF:
        return None
    mpirun = f"the mpirun of {MPI.get_vendor()[0]}, which mpi4py uses"
    advice = dict.fromkeys(("WORLD_SIZE", *_MPI_SIZES), "and not with torchrun")
    if _started_by_srun():
        advice["SLURM_STEP_NUM_TASKS"] = "or give srun the --mpi that suits it"
    for variable, more in advice.items():
        if (size := _number(variable)) > 1:
            return (
                f"{variable} is {size}, but MPI has only this process. "
                f"Launch with {mpirun}, {more}"
            )
    return None
