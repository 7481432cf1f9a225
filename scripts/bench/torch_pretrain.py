"""One rank of runs that pre-train a small byte-level GPT with AdamW, one run for each seed.

Rank 0 prints a JSON object with each run's held-out loss and the bytes sent. A seed fixes the
initial weights and every global batch, whatever the options and the number of ranks.
"""

import argparse
import json
import time

import gradsqueeze
import torch
from mpi4py import MPI
from torch import nn
from torch_byte_gpt import (
    HELD_OUT_BATCH,
    HELD_OUT_BATCHES,
    HELD_OUT_SEED,
    STREAMS,
    Model,
    adamw,
    learning_rate,
    own_passages,
    read_text,
)

comm = MPI.COMM_WORLD


def weighted_loss(model: Model, passages: torch.Tensor, batch: int) -> torch.Tensor:
    """Its mean over the ranks is the global batch's loss, even where their parts are unequal."""
    loss: torch.Tensor = model(passages)
    return loss * (len(passages) * comm.size / batch)


def held_out_loss(model: Model, text: torch.Tensor) -> float:
    batches = own_passages(text, HELD_OUT_BATCH, HELD_OUT_SEED, comm.rank, comm.size)
    with torch.no_grad():
        total = sum(
            weighted_loss(model, next(batches), HELD_OUT_BATCH).item()
            for _ in range(HELD_OUT_BATCHES)
        )
    return float(comm.allreduce(total)) / (HELD_OUT_BATCHES * comm.size)


def sleep_until_all_arrive() -> None:
    """Inside MPI a waiting rank spins, and takes a shared core from one that still computes."""
    barrier = comm.Ibarrier()
    while not barrier.Test():
        time.sleep(1e-4 * comm.size)


def train(text: torch.Tensor, seed: int, flags: argparse.Namespace) -> dict[str, float]:
    held_out = len(text) // 20
    torch.manual_seed(seed)
    model = Model()
    named = dict(model.named_parameters())
    optimizer = adamw(model)
    batches = own_passages(
        text[held_out:], flags.batch, 1000 * seed, comm.rank, comm.size
    )
    with gradsqueeze.Context(comm, flags.options) as context:
        for step in range(flags.steps):
            optimizer.param_groups[0]["lr"] = learning_rate(step, flags.steps)
            optimizer.zero_grad()
            weighted_loss(model, next(batches), flags.batch).backward()
            sleep_until_all_arrive()
            context.allreduce_many({name: p.grad for name, p in named.items()}, "mean")
            nn.utils.clip_grad_norm_(named.values(), 1.0)
            optimizer.step()
        stats = context.stats()
    return {
        "loss": held_out_loss(model, text[:held_out]),
        "sent_bytes": comm.allreduce(stats.sent_bytes),
        "plain_bytes": comm.allreduce(stats.plain_bytes),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("options", help="gradsqueeze's, such as rot1")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=720)
    parser.add_argument("--batch", type=int, default=24, help="passages, on all ranks")
    flags = parser.parse_args()
    if flags.batch % STREAMS or flags.batch < comm.size:
        parser.error(f"--batch must be a multiple of {STREAMS}, and at least the ranks")
    torch.set_num_threads(1)
    text = read_text()
    runs = [train(text, seed, flags) for seed in flags.seeds]
    if comm.rank == 0:
        print(json.dumps({"runs": runs}), flush=True)


if __name__ == "__main__":
    main()
