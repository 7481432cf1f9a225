"""One rank of a run that compares what report=only predicts with real steps. Prints JSON.

The model is a Transformer of 10.6 million parameters, which AdamW trains on random numbers. After
the report, plain PyTorch and the codecs take turns, a few steps at a time.
"""

import argparse
import copy
import json
import statistics
import time
from typing import Any

import gradsqueeze.torch
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch_contenders import finish, start, total

WIDTH, CONTEXT = 384, 32
CODECS = "fp16", "int8", "rot2", "onebit", "powersgd"
ROUNDS, STEPS = 2, 3


def shard(module: Any) -> Any:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for layer in module.layers:
        fully_shard(layer, mesh=mesh)
    return fully_shard(module, mesh=mesh)


class Job:
    """Without options, the gradients stay where they are."""

    def __init__(
        self,
        module: torch.nn.Module,
        options: str | None,
        arguments: argparse.Namespace,
    ) -> None:
        wrap: Any = shard if arguments.fsdp else DistributedDataParallel
        self.model = wrap(copy.deepcopy(module))
        if options is None:
            self.model.register_comm_hook(None, noop_hook)
        else:
            comm = dist.group.WORLD if arguments.gloo else None
            self.hook = gradsqueeze.torch.register(self.model, options, comm=comm)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-4, fused=True)
        self.shape = arguments.tokens // CONTEXT, CONTEXT, WIDTH
        self.sleep = arguments.sleep if dist.get_rank() == 1 else 0

    def step(self) -> float:
        began = time.perf_counter()
        time.sleep(self.sleep)
        self.optimizer.zero_grad()
        output = self.model(torch.randn(self.shape))
        (output - torch.randn(self.shape)).square().mean().backward()
        self.optimizer.step()
        return time.perf_counter() - began

    def steps(self, count: int) -> list[float]:
        """After one that is not timed."""
        return [self.step() for _ in range(1 + count)][1:]


def real_seconds(jobs: dict[str, Job], compressed: Job) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in (*jobs, *CODECS)}
    for job in compressed, *jobs.values():
        job.step()
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            times[name] += job.steps(STEPS)
        for codec in CODECS:
            compressed.hook.context.set_options(codec)
            times[codec] += compressed.steps(STEPS)
    ranks = dist.get_world_size()
    return {name: total(statistics.median(own)) / ranks for name, own in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=64, help="a step, on each rank")
    parser.add_argument(
        "--sleep", type=float, default=0, help="seconds by which rank 1 is late"
    )
    parser.add_argument(
        "--steps", type=int, help="stop after so many, with no real steps to compare"
    )
    parser.add_argument("--gloo", action="store_true", help="compress without MPI")
    parser.add_argument("--fsdp", action="store_true", help="FSDP2 in place of DDP")
    parser.add_argument("--layers", type=int, default=6)
    arguments = parser.parse_args()
    start()
    layer = torch.nn.TransformerEncoderLayer(WIDTH, 6, 4 * WIDTH, 0, batch_first=True)
    module = torch.nn.TransformerEncoder(layer, arguments.layers)
    torch.manual_seed(dist.get_rank())
    plain = Job(module, "report=only", arguments)
    seconds = sum(plain.step() for _ in range(arguments.steps or 20))
    report = plain.hook.report
    assert report is not None
    predicted = {codec.options: codec.step_seconds for codec in report.codecs}
    predicted["plain"] = report.step_seconds
    predicted["alone"] = report.step_seconds_without_network
    real = {}
    if not arguments.steps:
        jobs = {"plain": plain}
        if not arguments.fsdp:
            jobs["alone"] = Job(module, None, arguments)
        real = real_seconds(jobs, Job(module, "", arguments))
    finish(json.dumps({"seconds": seconds, "predicted": predicted, "real": real}))


if __name__ == "__main__":
    main()
