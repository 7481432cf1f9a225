"""Runs a module's test_ functions in the same order on every rank, under mpirun or torchrun."""

import os
import re
from contextlib import contextmanager

if "TORCHELASTIC_RUN_ID" in os.environ:
    import torch.distributed as dist

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

    def allgather(value):
        values = [None] * size
        dist.all_gather_object(values, value)
        return values

else:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    rank, size, allgather = world.rank, world.size, world.allgather

is_last = rank == size - 1


@contextmanager
def raises(kind, pattern):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), error
    else:
        raise AssertionError(f"no {kind.__name__} with '{pattern}'")


def same_everywhere(value):
    return all(other == value for other in allgather(value))


def run(namespace):
    for name, case in list(namespace.items()):
        if name.startswith("test_"):
            case()
            allgather(name)
            if rank == 0:
                print("ok", name, flush=True)
    if rank == 0:
        print("all cases passed", flush=True)
