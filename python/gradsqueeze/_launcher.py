"""Notices a launcher that MPI does not know. Each process is then a job of its own, and trains alone."""

import os

_MPI_SIZES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _started_by_srun() -> bool:
    """An mpirun uses srun for its daemons, and `srun --pty` gives only task 0 a shell."""
    in_shell = "SLURM_PTY_PORT" in os.environ and _number("SLURM_PROCID") == 0
    return not in_shell and not any(map(_number, _MPI_SIZES))


def complaint(comm: object) -> str | None:
    """COMM_SELF says that the process is meant to be alone."""
    from mpi4py import MPI

    if MPI.COMM_WORLD.Get_size() > 1 or comm == MPI.COMM_SELF:
        return None
    mpirun = f"the mpirun of {MPI.get_vendor()[0]}, which mpi4py uses"
    advice = dict.fromkeys(("WORLD_SIZE", *_MPI_SIZES), "and not with torchrun")
    if _started_by_srun():  # SLURM_NTASKS would not do: a batch script has it too
        advice["SLURM_STEP_NUM_TASKS"] = "or give srun the --mpi that suits it"
    for variable, more in advice.items():
        if (size := _number(variable)) > 1:
            return (
                f"{variable} is {size}, but MPI has only this process. "
                f"Launch with {mpirun}, {more}"
            )
    return None
