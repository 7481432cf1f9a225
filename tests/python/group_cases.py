"""On 4 ranks, which form two data-parallel groups."""

import io
import os

import gradsqueeze as gsq
import torch
import torch.distributed as dist
from cases import allgather, raises, rank, run, world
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


def test_the_variables_of_torchrun_are_exported():
    assert os.environ["RANK"] == os.environ["LOCAL_RANK"] == str(rank)
    assert os.environ["WORLD_SIZE"] == os.environ["LOCAL_WORLD_SIZE"] == "4"
    port = int(os.environ["MASTER_PORT"])
    store = dist.TCPStore(os.environ["MASTER_ADDR"], port, is_master=False)
    store.set(f"rank {rank}", "here")
    assert store.get(f"rank {(rank + 1) % 4}") == b"here"


CODECS = [
    "none",
    "fp16",
    "int8",
    "onebit",
    "rot1",
    "rot4",
    "topk",
    "dgc",
    "powersgd",
    "adaptive",
]
RULES = "; ".join(f"{name}: codec={name}" for name in CODECS)
LAYOUTS = "topology=flat", f"host={rank // 2}", f"host={int(rank == 0)}", "host=0"


def reduce_step(context, seed):
    torch.manual_seed(4 * seed + rank)
    tensors = {name: torch.randn(130, 300) for name in CODECS}
    context.allreduce_many(tensors, "mean")
    return {name: tensor.numpy().tobytes() for name, tensor in tensors.items()}


def saved(context):
    stream = io.BytesIO()
    context.save(stream)
    return io.BytesIO(stream.getvalue())


def test_a_process_group_gives_the_bytes_of_mpi_and_shares_its_checkpoints():
    for layout in LAYOUTS:
        options = f"{layout}; {RULES}"
        mpi, gloo = gsq.Context(world, options), gsq.Context(dist.group.WORLD, options)
        for seed in range(2):
            assert reduce_step(gloo, seed) == reduce_step(mpi, seed), layout
        assert gloo.stats().sent_bytes == mpi.stats().sent_bytes
        assert any(allgather(gloo.stats().sent_bytes))
        of_mpi, of_gloo = saved(mpi), saved(gloo)
        wanted = reduce_step(mpi, 2)
        for context, checkpoint in (gloo, of_mpi), (mpi, of_gloo):
            context.forget()
            context.load(checkpoint)
            assert reduce_step(context, 2) == wanted, layout
            context.close()


init_process_group()
run(globals())
