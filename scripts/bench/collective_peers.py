"""Times Gloo's allreduce, MPI's and ours on a buffer of ResNet-18's size, and prints JSON.

Run it under mpirun, with PyTorch and mpi4py. The arguments are the number of rounds and our options.
"""

import functools
import json
import statistics
import sys
import time
from collections.abc import Callable

import gradsqueeze
import torch
import torch.distributed as dist
from mpi4py import MPI
from torch_contenders import finish, start

COUNT = 11_689_512
WARM_UP = 2


def time_once(reduce: Callable[[], object]) -> float:
    MPI.COMM_WORLD.Barrier()
    begin = time.perf_counter()
    reduce()
    return float(MPI.COMM_WORLD.allreduce(time.perf_counter() - begin, MPI.MAX))


def main(rounds: int, option_sets: list[str]) -> None:
    start()
    torch.manual_seed(dist.get_rank())
    gradient = torch.randn(COUNT)
    buffer = gradient.clone()
    ways: dict[str, Callable[[], object]] = {
        "Gloo": lambda: dist.all_reduce(buffer),
        "MPI": lambda: MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, buffer.numpy()),
    }
    for options in option_sets:
        context = gradsqueeze.Context(MPI.COMM_WORLD, options)
        ways[options] = functools.partial(context.allreduce, "gradient", buffer)
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(WARM_UP + rounds):
        for name, reduce in ways.items():
            buffer.copy_(gradient)
            times[name].append(time_once(reduce))
    medians = {name: statistics.median(own[WARM_UP:]) for name, own in times.items()}
    finish(json.dumps(medians))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
