"""Counts the bytes that the busiest host sends in a DDP step on ResNet-18's tensor shapes.

usage, on hosts of shaped-run with one rank each: torch_traffic.py OPTIONS
"""

import json
import re
import sys
from pathlib import Path

import gradsqueeze.torch
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch_contenders import finish, start
from torch_given import Model, resnet18_shapes

WARM_UP, STEPS = 2, 3  # DDP rebuilds its buckets after the first step


def interface_bytes() -> int:
    dist.barrier()
    [counters] = re.findall(r"eth0:(.*)", Path("/proc/net/dev").read_text())
    return int(counters.split()[8])


def main() -> None:
    start()
    model = DistributedDataParallel(Model(), gradient_as_bucket_view=True)
    hook = gradsqueeze.torch.register(model, sys.argv[1])
    gradients = [torch.randn(shape) for shape in resnet18_shapes()]

    def counts_after(steps: int) -> torch.Tensor:
        for _ in range(steps):
            model.zero_grad()
            model(gradients).backward()
        return torch.tensor([hook.stats().sent_bytes, interface_bytes()])

    before = counts_after(WARM_UP)
    sent = counts_after(STEPS) - before
    dist.all_reduce(sent, dist.ReduceOp.MAX)
    counted, on_the_wire = (sent / STEPS).tolist()
    finish(json.dumps({"counted": counted, "on_the_wire": on_the_wire}))


if __name__ == "__main__":
    main()
