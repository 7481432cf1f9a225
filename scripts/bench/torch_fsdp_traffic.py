"""Counts the bytes that the busiest host sends in an FSDP2 step on ResNet-18's tensor shapes.

usage, on hosts of shaped-run: torch_fsdp_traffic.py OPTIONS...

The model keeps its weights until the backward pass. So the forward pass sends only the all-gather,
and the backward pass only the reduce-scatter. The result "plain" is that without the hook.
"""

import json
import sys

import gradsqueeze.torch
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch_contenders import finish, start
from torch_given import Model, resnet18_shapes
from torch_traffic import interface_bytes

STEPS = 2  # after one that opens the connections


def measure(options: str | None) -> dict[str, float]:
    model = Model()
    fully_shard(model, reshard_after_forward=False)
    hook = gradsqueeze.torch.register(model, options) if options else None
    gradients = [torch.randn(shape) for shape in resnet18_shapes()]
    sent = torch.zeros(2, dtype=torch.int64)
    for step in range(1 + STEPS):
        model.zero_grad()
        counts = [settled_bytes()]
        loss = model(gradients)
        counts.append(settled_bytes())
        loss.backward()
        counts.append(settled_bytes())
        sent += torch.tensor(counts).diff() * (step > 0)
    dist.all_reduce(sent, dist.ReduceOp.MAX)
    if hook:
        hook.context.close()
    return dict(zip(("gather", "scatter"), (sent / STEPS).tolist(), strict=True))


def settled_bytes() -> int:
    """No rank of this host may go on sending until all have read the counter."""
    count = interface_bytes()
    dist.barrier()
    return count


def main() -> None:
    start()
    results = {
        options or "plain": measure(options) for options in [None, *sys.argv[1:]]
    }
    elements = sum(weight.numel() for weight in Model().parameters())
    finish(json.dumps({"elements": elements, **results}))


if __name__ == "__main__":
    main()
