"""One rank of runs that pre-train a small byte-level GPT with AdamW, one run for each seed.

Rank 0 prints a JSON object with each run's held-out loss and the bytes sent. A seed fixes the
initial weights and every global batch, whatever the options and the number of ranks.
"""

import argparse
import gzip
import json
import math
import time
from collections.abc import Iterator

import gradsqueeze
import torch
from mpi4py import MPI
from torch import nn
from torch.nn import functional as F

TEXT = "/usr/share/dictd/gcide.dict.dz"  # Debian's dict-gcide
CONTEXT, WIDTH, HEADS, DEPTH = 64, 128, 4, 2
LEARNING_RATE = 4e-3
STREAMS = 4  # random generators, which each draw an equal part of a batch
HELD_OUT_BATCHES, HELD_OUT_BATCH, HELD_OUT_SEED = 4, 256, 77

comm = MPI.COMM_WORLD


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.qkv(self.norm1(x)).unflatten(-1, (3, HEADS, -1))
        q, k, v = heads.permute(2, 0, 3, 1, 4)
        seen = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(seen.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, WIDTH)
        self.places = nn.Embedding(CONTEXT, WIDTH)
        self.layers = nn.Sequential(*(Layer() for _ in range(DEPTH)))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256, bias=False)
        for parameter in self.parameters():
            if parameter.ndim == 2:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, passages: torch.Tensor) -> torch.Tensor:
        """The mean loss in nats a byte."""
        x = self.layers(self.tokens(passages[:, :-1]) + self.places.weight)
        logits = self.head(self.norm(x))
        return F.cross_entropy(logits.flatten(0, 1), passages[:, 1:].flatten())


def read_text() -> torch.Tensor:
    """The dictionary's first 12 MB, without its licence and with single spaces."""
    with gzip.open(TEXT) as file:
        words = file.read(12_000_000)[100_000:].split()
    return torch.frombuffer(bytearray(b" ".join(words)), dtype=torch.uint8)


def own_passages(text: torch.Tensor, batch: int, seed: int) -> Iterator[torch.Tensor]:
    """This rank's part of one global batch after another."""
    streams = [torch.Generator().manual_seed(seed + index) for index in range(STREAMS)]
    end, shape = len(text) - CONTEXT - 1, (batch // STREAMS, 1)
    while True:
        starts = torch.cat([torch.randint(end, shape, generator=s) for s in streams])
        own = starts.tensor_split(comm.size)[comm.rank]
        yield text[own + torch.arange(CONTEXT + 1)].long()


def weighted_loss(model: Model, passages: torch.Tensor, batch: int) -> torch.Tensor:
    """Its mean over the ranks is the global batch's loss, even where their parts are unequal."""
    loss: torch.Tensor = model(passages)
    return loss * (len(passages) * comm.size / batch)


def held_out_loss(model: Model, text: torch.Tensor) -> float:
    batches = own_passages(text, HELD_OUT_BATCH, HELD_OUT_SEED)
    with torch.no_grad():
        total = sum(
            weighted_loss(model, next(batches), HELD_OUT_BATCH).item()
            for _ in range(HELD_OUT_BATCHES)
        )
    return float(comm.allreduce(total)) / (HELD_OUT_BATCHES * comm.size)


def learning_rate(step: int, steps: int) -> float:
    """A linear rise over the first tenth, times a cosine that falls to a tenth."""
    rise = min(1, 10 * (step + 1) / steps)
    return LEARNING_RATE * rise * (0.55 + 0.45 * math.cos(math.pi * step / steps))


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
    optimizer = torch.optim.AdamW(
        named.values(), LEARNING_RATE, (0.9, 0.95), weight_decay=0.1, fused=True
    )
    batches = own_passages(text[held_out:], flags.batch, 1000 * seed)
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
