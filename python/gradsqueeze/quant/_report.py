"""Progress on standard error, and the report on standard output."""

import math
import sys
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # --help and early errors do without PyTorch
    from ._format import Layout, Target


def printable(text: object) -> str:
    """Names from files must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class Progress:
    def __init__(self, blocks: int) -> None:
        self.blocks, self.start = blocks, time.monotonic()

    def show(self, done: int) -> None:
        left = round((time.monotonic() - self.start) / done * (self.blocks - done))
        forecast = (
            f", about {left // 60}:{left % 60:02} left" if done < self.blocks else ""
        )
        say(f"Quantised block {done} of {self.blocks}{forecast}")


@dataclass
class Report:
    target: "Target"
    kept: dict[str, str]  # why, for each layer that is kept whole
    layers: dict[str, "Layout"] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    sizes: tuple[int, int] = 0, 0
    losses: tuple[float, float] = 0, 0
    held_out: int = 0  # tokens

    def _table(self) -> list[str]:
        bits, lines = self.target.bits, ["bits  group   error  layer"]
        for name, (group, _) in self.layers.items():
            lines.append(
                f"{bits:4}  {group or 'row':>5}  {self.errors[name]:6.2%}  {name}"
            )
        lines += [f"kept whole, as {why}: {name}" for name, why in self.kept.items()]
        return lines + [
            f"dynamic activations, as outliers leave no usable static scale: {name}"
            for name, layout in self.layers.items()
            if self.target.activations == "static" and not layout.static
        ]

    def _summary(self) -> list[str]:
        group, lines = self.target.group, []
        if smaller := sum(layout.group != group for layout in self.layers.values()):
            lines.append(
                f"{smaller} layers have a smaller group, as {group} does not divide their width."
            )
        old, new = self.sizes
        before, after = (math.exp(min(loss, 700)) for loss in self.losses)
        return [
            *lines,
            f"Quantised {len(self.layers)} layers: {old / 1e6:.1f} MB became {new / 1e6:.1f} MB, "
            + f"a ratio of {old / new:.2f}.",
            f"Perplexity on {self.held_out} held-out tokens: {before:.3f} before, "
            + f"{after:.3f} after ({after / before - 1:+.2%}).",
        ]

    def show(self) -> None:
        print(*map(printable, [*self._table(), "", *self._summary()]), sep="\n")
