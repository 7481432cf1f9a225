"""The hook on a CUDA model whose process group is NCCL, against the same sums of CPU tensors.

    torchrun --nproc_per_node 2 tests/python/nccl_cases.py [cpu]

With `cpu` the model stays there and the group is Gloo, so the file tests only itself.
"""

import os
import sys

import gradsqueeze as gsq
import torch
import torch.distributed as dist
from cases import is_last, raises, rank, run, size
from gradsqueeze.torch import register
from torch.nn.parallel import DistributedDataParallel as DDP

ON_GPU = sys.argv[1:] != ["cpu"]
SHAPES = [(512, 1024), (300, 100), (70,)]


class Weights(torch.nn.Module):
    """Its gradients are its inputs, exactly, on any device."""

    def __init__(self):
        super().__init__()
        self.all = torch.nn.ParameterList(map(torch.zeros, SHAPES))

    def forward(self, inputs):
        return sum((w * x.to(w.device)).sum() for w, x in zip(self.all, inputs))


def hooked(options):
    model = DDP(Weights().to(device), bucket_cap_mb=1)
    return model, register(model, options)


def check_step(model, reference, seed):
    torch.manual_seed(seed * size + rank)
    inputs = [torch.randn(shape) for shape in SHAPES]
    model.zero_grad()
    loss = model(inputs)
    loss.backward()
    dist.all_reduce(loss.detach())  # the trainer's own use of the group
    reference.allreduce_many({f"all.{i}": x for i, x in enumerate(inputs)}, "mean")
    for weight, wanted in zip(model.parameters(), inputs):
        assert torch.equal(weight.grad.cpu(), wanted)


def test_gradients_have_the_bytes_of_the_cpus():
    for layout in "topology=flat", "topology=auto":
        for codec in "none", "int8", "rot1", "onebit", "topk", "powersgd":
            model, hook = hooked(f"{codec}, {layout}")
            with hook.context, gsq.Context(None, f"{codec}, {layout}") as reference:
                for seed in range(3):
                    check_step(model, reference, seed)
                memory = hook.context.tensor_stats("all.0").memory
                assert (memory != "host") == ON_GPU, memory


def test_ranks_that_differ_get_an_error():
    with raises(gsq.MismatchError, "int4"):
        hooked("int4" if is_last else "int8")


device = torch.device("cpu")
if ON_GPU:
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    if (
        torch.cuda.device_count() < size
    ):  # NCCL lets only ranks of different hosts share a GPU
        os.environ["NCCL_HOSTID"] = f"host-of-rank-{rank}"
dist.init_process_group("nccl" if ON_GPU else "gloo")
run(globals())
dist.destroy_process_group()
