"""One rank of a run that compares what report=only predicts with real steps. Prints JSON.

The model is a Transformer of 10.6 million parameters, which AdamW trains on random numbers. After
the report, plain DDP and the codecs take turns, a few steps at a time.
"""

import argparse
import copy
import json
import statistics
import time

import gradsqueeze.torch
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.nn.parallel import DistributedDataParallel
from torch_contenders import finish, start, total

WIDTH, CONTEXT = 384, 32
CODECS = "fp16", "int8", "rot2", "onebit", "powersgd"
ROUNDS, STEPS = 2, 3


class Job:
    """Without options, the gradients stay where they are."""

    def __init__(
        self,
        module: torch.nn.Module,
        options: str | None,
        arguments: argparse.Namespace,
    ) -> None:
        self.model = DistributedDataParallel(copy.deepcopy(module))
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


def real_seconds(plain: Job, alone: Job, compressed: Job) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in ("ddp", "alone", *CODECS)}
    compressed.step()
    alone.step()
    for _ in range(ROUNDS):
        times["ddp"] += plain.steps(STEPS)
        times["alone"] += alone.steps(STEPS)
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
    arguments = parser.parse_args()
    start()
    layer = torch.nn.TransformerEncoderLayer(WIDTH, 6, 4 * WIDTH, 0, batch_first=True)
    module = torch.nn.TransformerEncoder(layer, 6)
    torch.manual_seed(dist.get_rank())
    plain = Job(module, "report=only", arguments)
    seconds = sum(plain.step() for _ in range(arguments.steps or 20))
    report = plain.hook.report
    assert report is not None
    predicted = {codec.options: codec.step_seconds for codec in report.codecs}
    predicted["ddp"] = report.step_seconds
    predicted["alone"] = report.step_seconds_without_network
    real = {}
    if not arguments.steps:
        real = real_seconds(plain, *(Job(module, o, arguments) for o in (None, "")))
    finish(json.dumps({"seconds": seconds, "predicted": predicted, "real": real}))


if __name__ == "__main__":
    main()
