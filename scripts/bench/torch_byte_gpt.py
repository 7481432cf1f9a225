"""A small byte-level GPT, its text and its optimizer, for the runs that pre-train it."""

import gzip
import math
from collections.abc import Iterator

import torch
from torch import nn
from torch.nn import functional as F

TEXT = "/usr/share/dictd/gcide.dict.dz"  # Debian's dict-gcide
CONTEXT, WIDTH, HEADS, DEPTH = 64, 128, 4, 2
LEARNING_RATE = 4e-3
STREAMS = 4  # random generators, which each draw an equal part of a batch
HELD_OUT_BATCHES, HELD_OUT_BATCH, HELD_OUT_SEED = 4, 256, 77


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


def own_passages(
    text: torch.Tensor, batch: int, seed: int, rank: int, ranks: int
) -> Iterator[torch.Tensor]:
    """This rank's part of one global batch after another."""
    streams = [torch.Generator().manual_seed(seed + index) for index in range(STREAMS)]
    end, shape = len(text) - CONTEXT - 1, (batch // STREAMS, 1)
    while True:
        starts = torch.cat([torch.randint(end, shape, generator=s) for s in streams])
        own = starts.tensor_split(ranks)[rank]
        yield text[own + torch.arange(CONTEXT + 1)].long()


def learning_rate(step: int, steps: int) -> float:
    """A linear rise over the first tenth, times a cosine that falls to a tenth."""
    rise = min(1, 10 * (step + 1) / steps)
    return LEARNING_RATE * rise * (0.55 + 0.45 * math.cos(math.pi * step / steps))


def adamw(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(
        model.parameters(), LEARNING_RATE, (0.9, 0.95), weight_decay=0.1, fused=True
    )
