"""Trains a small classifier with PyTorch's DistributedDataParallel and compressed gradients.

    mpirun -np 2 python3 train.py [OPTIONS]

The data is generated, so nothing is downloaded.
"""

import argparse
import time

import gradsqueeze.torch
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FEATURES, WIDTH, CLASSES = 64, 256, 10


class Points:
    """Noisy points around one centre for each class. Only the centres are the same for all seeds."""

    def __init__(self, seed: int) -> None:
        shared = torch.Generator().manual_seed(0)
        self._centres = torch.randn(CLASSES, FEATURES, generator=shared) / 2
        self._random = torch.Generator().manual_seed(seed)

    def draw(self, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        labels = torch.randint(CLASSES, (count,), generator=self._random)
        noise = torch.randn(count, FEATURES, generator=self._random)
        return self._centres[labels] + noise, labels


def make_network() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(FEATURES, WIDTH),
        nn.ReLU(),
        nn.Linear(WIDTH, WIDTH),
        nn.ReLU(),
        nn.Linear(WIDTH, CLASSES),
    )


def train(model: nn.Module, data: Points, steps: int) -> None:
    """An ordinary training loop: backward() leaves the mean of all ranks' gradients."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for _ in range(steps):
        inputs, labels = data.draw(64)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()


def accuracy(network: nn.Module) -> float:
    inputs, labels = Points(seed=1).draw(2000)
    with torch.no_grad():
        return (network(inputs).argmax(dim=1) == labels).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains with compressed gradients.")
    parser.add_argument("options", nargs="?", default="int8", help="such as rot2")
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()

    gradsqueeze.torch.init_process_group()
    model = DistributedDataParallel(make_network())
    hook = gradsqueeze.torch.register(model, arguments.options)

    rank = dist.get_rank()
    before, started = accuracy(model.module), time.perf_counter()
    train(model, Points(seed=2 + rank), arguments.steps)
    seconds = time.perf_counter() - started

    if rank == 0:
        after, stats = accuracy(model.module), hook.context.stats()
        print(f"accuracy: {before:.0%} before, {after:.0%} after {seconds:.1f} s")
        sent, plain = stats.sent_bytes / 1e6, stats.plain_bytes / 1e6
        print(f"sent: {sent:.1f} MB in place of {plain:.1f} MB")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
