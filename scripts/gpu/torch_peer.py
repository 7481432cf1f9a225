"""Times the codecs' arithmetic in eager PyTorch operations, against the times that speed.c wrote.

The transform is a product with the Hadamard matrix, which PyTorch does faster than butterflies.
Signs are drawn beforehand, and the dither is left out; both favour PyTorch.
"""

import statistics
import sys
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

ELEMENTS, BLOCK = 64 << 20, 256
Encoding = tuple[Tensor, Tensor]


class Int8:
    def encode(self, x: Tensor) -> Encoding:
        scale = x.abs().amax(1, keepdim=True) / 127
        return (x / scale).round_().to(torch.int8), scale

    def decode(self, codes: Tensor, scale: Tensor) -> Tensor:
        return codes * scale


class Rotated:
    def __init__(self, bits: int, like: Tensor) -> None:
        self.bits = bits
        self.signs = [torch.randn_like(like).sign_() for _ in range(2)]
        self.hadamard = like.new_ones(1, 1)
        while len(self.hadamard) < BLOCK:
            self.hadamard = torch.kron(
                like.new_tensor([[1, 1], [1, -1]]), self.hadamard
            )
        levels = like.new_tensor([1, 3, 5, 7, 9, 12, 16, 20] if bits == 4 else [1])
        self.levels = torch.cat([levels, -levels])
        self.shifts = torch.arange(0, 8, bits, dtype=torch.uint8, device=like.device)

    def encode(self, x: Tensor) -> Encoding:
        norm = torch.linalg.vector_norm(x, dim=1, keepdim=True)
        y = ((x * self.signs[0]) @ self.hadamard).mul_(self.signs[1]) @ self.hadamard
        codes = (y < 0).view(torch.uint8)
        if self.bits == 1:
            product = torch.linalg.vector_norm(y, 1, dim=1, keepdim=True)
        else:
            cells = y.abs().div_(norm * (16 * 0.27))
            index = torch.minimum(cells, cells * 0.5 + 2.5).clamp_(max=7)
            codes = codes * 8 + index.to(torch.uint8)
            product = (y * self.levels[codes.int()]).sum(1, keepdim=True)
        grouped = codes.view(len(x), -1, len(self.shifts))
        return (grouped << self.shifts).sum(2, dtype=torch.uint8), norm**2 / product

    def decode(self, packed: Tensor, scale: Tensor) -> Tensor:
        codes = (packed[..., None] >> self.shifts & (1 << self.bits) - 1).flatten(1)
        q = 1 - 2.0 * codes if self.bits == 1 else self.levels[codes.int()]
        x = (q @ self.hadamard).mul_(self.signs[1]) @ self.hadamard
        return x.mul_(self.signs[0]).mul_(scale)


def microseconds(work: Callable[[], object]) -> float:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(12)]
    for event in events:
        work()
        event.record()
    torch.cuda.synchronize()
    return 1e3 * statistics.median(
        map(torch.cuda.Event.elapsed_time, events, events[1:])
    )


def main() -> None:
    with open(sys.argv[1]) as file:
        ours = {(codec, stage): float(us) for codec, stage, us in map(str.split, file)}
    x = torch.randn(ELEMENTS // BLOCK, BLOCK, device="cuda")
    peers: dict[str, tuple[Int8 | Rotated, float]] = {
        "int8": (Int8(), 0.01),
        "rot1": (Rotated(1, x), 0.78),
        "rot4": (Rotated(4, x), 0.11),
    }
    print(f"\nThe same arithmetic in operations of PyTorch {torch.__version__}.\n")
    print("| Codec | Encode, µs | Our speed-up | Decode, µs | Our speed-up |")
    print("|---|--:|--:|--:|--:|")
    for name, (peer, expected) in peers.items():
        encoding = peer.encode(x)
        error = ((peer.decode(*encoding) - x).norm() / x.norm()).item()
        if not error < expected:
            sys.exit(f"PyTorch's {name} has the error {error}, so it is no fair peer")
        cells = ""
        for stage, work in (
            ("encode", partial(peer.encode, x)),
            ("decode", partial(peer.decode, *encoding)),
        ):
            us = microseconds(work)
            cells += f" {us:.0f} | {us / ours[name, stage]:.1f}x |"
        print(f"| `{name}` |{cells}")


if __name__ == "__main__":
    main()
