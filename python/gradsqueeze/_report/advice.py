"""Picks the options for a job. docs/codecs.md has the reasons."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch

from .._optimizers import Optimizers, algorithm
from .result import CodecReport

# From the most precise to the least. Those after rot1 spoil Adam, and are safe only with SGD.
FOR_ANY = "none", "fp16", "bf16", "int8", "rot4", "int4", "rot2", "rot1"
FOR_SGD = *FOR_ANY, "onebit", "powersgd"
# The rest can cost accuracy with any optimizer, or need it changed.
CODECS = *FOR_SGD, "rot05", "topk", "dgc"

_AS_FAST = 1.05  # as in codec=auto
_WORTHWHILE = 1.1  # a smaller gain is within the error of a prediction
_MANY_STRAGGLERS = 0.1


class Optimizer(NamedTuple):
    name: str | None
    is_sgd: bool


def find_optimizer(parameters: Collection[torch.Tensor]) -> Optimizer:
    """Takes a pass over the heap. accelerate and Lightning wrap the real one as `optimizer`."""
    optimizers = Optimizers(parameters)
    optimizers.search()
    kinds = {type(algorithm(getattr(o, "optimizer", o))) for o in optimizers}
    return Optimizer(
        " and ".join(sorted(kind.__name__ for kind in kinds)) or None,
        bool(kinds) and all(issubclass(kind, torch.optim.SGD) for kind in kinds),
    )


def is_eligible(options: str, optimizer: Optimizer) -> bool:
    return options in (FOR_SGD if optimizer.is_sgd else FOR_ANY)


def choose(codecs: Sequence[CodecReport], step_seconds: float) -> CodecReport | None:
    """The most precise of the eligible codecs that are about as fast as any, if that helps."""
    eligible = [codec for codec in codecs if codec.eligible]
    fastest = min(codec.step_seconds for codec in eligible)
    if fastest * _WORTHWHILE > step_seconds:
        return None
    return next(c for c in eligible if c.step_seconds <= _AS_FAST * fastest)


def options_for(choice: CodecReport | None, optimizer: Optimizer) -> str | None:
    if choice is None:
        return None
    return choice.options if optimizer.is_sgd else f"{choice.options}, optimizer=adam"


def explain(
    choice: CodecReport | None,
    optimizer: Optimizer,
    step_seconds: float,
    straggler_share: float,
) -> list[str]:
    whose = optimizer.name or "an unknown optimizer"
    lines = [f"* With {whose}, use these only after comparing the loss."]
    if choice is None:
        lines.append(
            "Compression would not help: no recommended codec makes a step "
            f"{_WORTHWHILE}x as fast."
        )
    else:
        lines.append(
            f"Use the options '{options_for(choice, optimizer)}', for steps that are "
            f"{step_seconds / choice.step_seconds:.1f}x as fast."
        )
    if choice and choice.options == "none":
        lines.append("That gain needs no compression, only the library's exact sums.")
    if choice and choice.options == "rot1" and not optimizer.is_sgd:
        lines.append("With a large batch, rot2 keeps the loss closer to the exact one.")
    if straggler_share >= _MANY_STRAGGLERS:
        lines.append(
            "No codec shortens the wait for slower ranks. Even out their work."
        )
    return lines
