"""Finds a model's optimizers, which the model does not know."""

import gc
import re
import weakref
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch.optim import Optimizer

_ADAPTIVE_NAME = re.compile("ada(m|grad|delta|factor)|rmsprop", re.IGNORECASE)


def descendants(kind: type) -> set[type]:
    return {kind}.union(*map(descendants, kind.__subclasses__()))


def _live_optimizers() -> list[Optimizer]:
    """Every instance refers to its class.

    Unlike a step hook, this works before PyTorch 2.0, and torch.compile does not see it.
    """
    referrers = gc.get_referrers(*descendants(Optimizer))
    return [found for found in referrers if issubclass(type(found), Optimizer)]


def algorithm(optimizer: Optimizer) -> Optimizer:
    """ZeroRedundancyOptimizer lists all parameters, and wraps the optimizer of this rank's shard."""
    return getattr(optimizer, "optim", optimizer)


def is_adaptive(optimizer: Optimizer) -> bool:
    """Adam's relatives in other packages, such as LAMB and Lion, show by their betas."""
    return "betas" in getattr(optimizer, "defaults", ()) or any(
        _ADAPTIVE_NAME.search(kind.__name__) for kind in type(optimizer).__mro__
    )


class Optimizers:
    """Those that held one of the parameters at the last search, and are still alive."""

    def __init__(self, parameters: Collection[torch.Tensor]) -> None:
        self._parameters = parameters
        self._known: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._found = 0

    def __iter__(self) -> Iterator[Optimizer]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)

    @property
    def has_lost_one(self) -> bool:
        return len(self._known) < self._found

    def search(self) -> None:
        """Takes a pass over the heap."""
        self._known.update(o for o in _live_optimizers() if any(self.held_by(o)))
        if len(self._known) > max(self._found, 1):
            gc.collect()  # one that has been replaced may linger in a cycle
        self._found = len(self._known)

    def held_by(
        self, optimizer: Optimizer
    ) -> Iterator[tuple[torch.Tensor, dict[str, Any]]]:
        """The model's parameters, each with its group's settings."""
        groups = getattr(
            optimizer, "param_groups", ()
        )  # its constructor may have failed
        for group in groups:
            yield from ((p, group) for p in group["params"] if p in self._parameters)
