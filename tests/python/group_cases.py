"""On 4 ranks, which form two data-parallel groups."""

import gradsqueeze as gsq
import torch
import torch.distributed as dist
from cases import raises, rank, run, world
from gradsqueeze.torch import init_process_group, register
from torch.nn.parallel import DistributedDataParallel as DDP


def test_a_communicator_of_other_processes_is_refused():
    rows = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])]
    model = DDP(torch.nn.Linear(1, 1), process_group=rows[rank // 2])
    # {0, 3} and {2, 1}: every process has the number that it has in its row.
    crossed = world.Split(rank in (0, 3), rank % 2)
    with raises(gsq.ArgumentError, "another process"):
        register(model, comm=crossed)
    register(model, comm=world.Split(rank // 2))
    model(torch.tensor([float(rank)])).backward()
    assert model.module.weight.grad.item() == rank // 2 * 2 + 0.5


init_process_group()
run(globals())
