"""Notices when a codec that spoils Adam compresses the gradients of an optimizer like it."""

import warnings
from collections.abc import Callable, Mapping

import torch
from torch.optim import Optimizer

from ._errors import AccuracyWarning
from ._optimizers import Optimizers, algorithm, is_adaptive
from ._stats import TensorStats

_SPOILERS = "onebit", "topk", "dgc", "powersgd"
_SPOILT_BY_FEEDBACK = "rot05", "rot1", "rot2"


def _remedy(stats: TensorStats) -> str | None:
    """None if Adam tolerates what the tensor used last."""
    if stats.codec in _SPOILERS:
        return (
            "Use rot1 instead, or add optimizer=adam to the "
            "options if auto or adaptive chose it"
        )
    if stats.codec in _SPOILT_BY_FEEDBACK and stats.residual_norm > 0:
        return "Leave feedback off"
    return None


class AdamCheck:
    """Looks at steps 1, 2, 4, 8 and so on, since codecs and optimizers may change during a run."""

    def __init__(self, names: Mapping[torch.Tensor, str]) -> None:
        self._names = names
        self._optimizers = Optimizers(names)
        self._steps = 0
        self._warned = False

    def after_step(self, stats: Callable[[], Mapping[str, TensorStats]]) -> None:
        self._steps += 1
        if self._warned or self._steps.bit_count() != 1:
            return
        suspects = {name: seen for name, seen in stats().items() if _remedy(seen)}
        if suspects:
            self._look_at(suspects)

    def _look_at(self, suspects: Mapping[str, TensorStats]) -> None:
        if not self._optimizers:
            self._optimizers.search()
        for optimizer in self._optimizers:
            names = (self._names[p] for p, _ in self._optimizers.held_by(optimizer))
            held = [name for name in names if name in suspects]
            if held and is_adaptive(algorithm(optimizer)):
                self._warn(held[0], suspects[held[0]], algorithm(optimizer))
                return

    def _warn(self, name: str, stats: TensorStats, optimizer: Optimizer) -> None:
        self._warned = True
        warnings.warn(
            f"'{name}' is compressed with {stats.codec}, which spoils training with "
            f"{type(optimizer).__name__}. {_remedy(stats)}",
            AccuracyWarning,
            stacklevel=1,  # the backward pass may have no caller in Python
        )
