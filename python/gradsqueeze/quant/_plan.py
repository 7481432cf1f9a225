"""Decides which layers to quantise, and with which group size."""

from collections import Counter
from fnmatch import fnmatchcase

from torch import nn

from .._errors import ArgumentError
from ._format import Target
from ._skeleton import Skeleton


def _is_layer(module: nn.Module) -> bool:
    return any(parameter.ndim > 1 for parameter in module.parameters(recurse=False))


class Plan:
    def __init__(self, skeleton: Skeleton, target: Target, keep: list[str]) -> None:
        self.skeleton = skeleton
        self.groups: dict[nn.Module, int] = {}
        self.kept: dict[str, str] = {}  # why, for each other layer
        layers = {m: name for m, name in skeleton.names.items() if _is_layer(m)}
        outside, uses = skeleton.outside_blocks(), Counter(skeleton.sources.values())
        self._example = next((n for m, n in layers.items() if m not in outside), "")
        for glob in keep:
            if not any(fnmatchcase(name, glob) for name in layers.values()):
                raise ArgumentError(
                    f"--keep '{glob}' matches no layer; they have names like '{self._example}'"
                )
        for layer, name in layers.items():
            if layer in outside:
                self.kept[name] = "it lies outside the blocks"
            elif not isinstance(layer, nn.Linear):
                self.kept[name] = f"the format has no {type(layer).__name__}"
            elif any(fnmatchcase(name, glob) for glob in keep):
                self.kept[name] = "--keep names it"
            elif uses[skeleton.sources[layer, "weight"]] > 1:
                self.kept[name] = "its weight is shared"
            elif (group := target.group_for(layer.in_features)) is None:
                self.kept[name] = f"no group fits its width of {layer.in_features}"
            else:
                self.groups[layer] = group
        self._check_any()

    def keep(self, layer: nn.Module, why: str) -> None:
        """For what shows only as the model runs."""
        del self.groups[layer]
        self.kept[self.skeleton.names[layer]] = why
        self._check_any()

    def _check_any(self) -> None:
        if not self.groups:
            raise self.skeleton.refusal(
                "no layer can be stored in the compressed-tensors format: "
                f"'{self._example}' would be kept whole, as {self.kept.get(self._example)}"
            )
