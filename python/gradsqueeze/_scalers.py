"""Finds the GradScaler, which a framework keeps to itself."""

import functools
import gc
from typing import Any

import torch

from ._optimizers import descendants


class LatestScaler:
    """Stands for whichever scaler has last scaled a loss. A GAN, for one, may have two."""

    def __init__(self) -> None:
        self._latest: Any = None
        self._followed: set[type] = set()

    def get_scale(self) -> float:
        return 1.0 if self._latest is None else self._latest.get_scale()

    def follow(self, kind: Any) -> None:
        if kind in self._followed or "scale" not in vars(kind):
            return
        self._followed.add(kind)
        original = kind.scale

        @functools.wraps(original)
        def scale(scaler: Any, *args: Any, **kwargs: Any) -> Any:
            self._latest = scaler
            return original(scaler, *args, **kwargs)

        kind.scale = scale


_latest = LatestScaler()


def _kinds() -> set[type]:
    moved = hasattr(torch.amp, "GradScaler")  # in PyTorch 2.3
    return descendants((torch.amp if moved else torch.cuda.amp).GradScaler)


def follow_scalers() -> None:
    """Before the first forward pass: scaler.scale(model(x)) has looked the method up by then."""
    for kind in _kinds():
        _latest.follow(kind)


def find_scaler() -> LatestScaler | None:
    """None unless an enabled one exists, since a scale costs memory. Takes a pass over the heap."""
    kinds = _kinds()
    found = (each for each in gc.get_referrers(*kinds) if type(each) in kinds)
    return _latest if any(getattr(each, "_enabled", False) for each in found) else None
