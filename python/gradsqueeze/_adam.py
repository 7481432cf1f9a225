"""Notices when a codec that spoils Adam compresses the gradients of an optimizer like it."""

import gc
import re
import warnings
import weakref
from collections.abc import Callable, Mapping

import torch
from torch.optim import Optimizer

from ._errors import AccuracyWarning

_REPLACEMENTS = {"onebit": "rot1", "topk": "rot05", "dgc": "rot05", "powersgd": "rot05"}
_ADAPTIVE_NAME = re.compile("ada(m|grad|delta|factor)|rmsprop", re.IGNORECASE)


def _descendants(kind: type) -> set[type]:
    return {kind}.union(*map(_descendants, kind.__subclasses__()))


def _live_optimizers() -> list[Optimizer]:
    """A model does not know its optimizer, but every instance refers to its class.

    Unlike a step hook, this works before PyTorch 2.0, and torch.compile does not see it.
    """
    referrers = gc.get_referrers(*_descendants(Optimizer))
    return [found for found in referrers if issubclass(type(found), Optimizer)]


def _parameters(optimizer: Optimizer) -> list[torch.Tensor]:
    groups = getattr(optimizer, "param_groups", ())  # its constructor may have failed
    return [parameter for group in groups for parameter in group["params"]]


def _algorithm(optimizer: Optimizer) -> Optimizer:
    """ZeroRedundancyOptimizer lists all parameters, and wraps the optimizer of this rank's shard."""
    return getattr(optimizer, "optim", optimizer)


def _is_adaptive(optimizer: Optimizer) -> bool:
    """Adam's relatives in other packages, such as LAMB and Lion, show by their betas."""
    return "betas" in getattr(optimizer, "defaults", ()) or any(
        _ADAPTIVE_NAME.search(kind.__name__) for kind in type(optimizer).__mro__
    )


class AdamCheck:
    """Looks at steps 1, 2, 4, 8 and so on, since codecs and optimizers may change during a run."""

    def __init__(self, names: Mapping[torch.Tensor, str]) -> None:
        self._names = names
        self._optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._steps = 0
        self._warned = False

    def after_step(self, codecs: Callable[[], Mapping[str, str]]) -> None:
        """`codecs` gives the codec that each name used last."""
        self._steps += 1
        if self._warned or self._steps.bit_count() != 1:
            return
        suspects = {
            name: codec for name, codec in codecs().items() if codec in _REPLACEMENTS
        }
        if suspects:
            self._look_at(suspects)

    def _look_at(self, suspects: Mapping[str, str]) -> None:
        if not self._optimizers:  # the search takes a pass over the heap
            self._optimizers.update(filter(self._held_by, _live_optimizers()))
        for optimizer in self._optimizers:
            held = [name for name in self._held_by(optimizer) if name in suspects]
            if held and _is_adaptive(_algorithm(optimizer)):
                self._warn(held[0], suspects[held[0]], _algorithm(optimizer))
                return

    def _held_by(self, optimizer: Optimizer) -> list[str]:
        return [self._names[p] for p in _parameters(optimizer) if p in self._names]

    def _warn(self, name: str, codec: str, optimizer: Optimizer) -> None:
        self._warned = True
        warnings.warn(
            f"'{name}' is compressed with {codec}, which spoils training with "
            f"{type(optimizer).__name__}. Use {_REPLACEMENTS[codec]} instead, or add "
            "optimizer=adam to the options if auto or adaptive chose it",
            AccuracyWarning,
            stacklevel=1,  # the backward pass may have no caller in Python
        )
