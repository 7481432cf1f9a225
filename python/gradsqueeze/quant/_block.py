"""Quantises the linear layers of one block, in the order in which the text reaches them.

Every window runs through both the original model and the one quantised so far. A layer is fitted to
give the original's outputs from the quantised model's inputs, so it also makes up for the errors of
the layers before it (GPTAQ, Li et al. 2025). One that adds to the hidden states is fitted to give
the original's hidden states.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from . import _format
from ._format import Rounded, Target
from ._quantize import fit_layer
from ._ranks import Ranks
from ._skeleton import Skeleton, input_of, replaced
from ._stages import Stage, trace

WORST_STATIC_ERROR = 0.15  # of rounding a typical token, as a share of its size


class Slots:
    """One allocation for a tensor of each window. Many small ones would fragment the heap."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.free: list[Tensor] = []

    def keep(self, tensor: Tensor) -> Tensor:
        self.free = self.free or list(tensor.new_empty(self.count, *tensor.shape))
        return self.free.pop().copy_(tensor)


@dataclass
class Run:
    """A window's way through one of the two models."""

    hidden: Tensor  # at the start of the present block
    outputs: dict[Stage, Tensor] = field(default_factory=dict)  # for shortcuts

    def residual(self) -> Tensor:
        """The hidden states with what the block has added so far, as rows of F32."""
        added = (output for stage, output in self.outputs.items() if stage.residual)
        return sum(map(_rows, added), _rows(self.hidden).float())


@dataclass
class Window:
    original: Run
    quantised: Run
    held_out: bool


def _rows(tensor: Tensor) -> Tensor:
    return tensor.flatten(0, -2)


class _Sums:
    """The Hessian X'X of a stage's inputs X, and what gives the drift of each of its layers."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.residual = stage, stage.residual
        layer = stage.layers[0]
        width = layer.in_features
        self.hessian = torch.zeros(width, width)
        self.cross = torch.zeros(layer.out_features if self.residual else width, width)
        self.tokens = torch.zeros(1, dtype=torch.int64)

    def add(self, inputs: Tensor, originals: Tensor, window: Window) -> None:
        inputs, missing = _rows(inputs), _rows(originals - inputs)
        if self.residual:
            # The next layers normalise each token, so its error counts relative to its size.
            wanted = window.original.residual()
            weight = wanted.square().mean(1, keepdim=True).add(1e-12).rsqrt()
            output = _rows(window.original.outputs[self.stage])
            gap = wanted - output - window.quantised.residual()
            missing = missing @ self.stage.layers[0].weight.T + gap
            inputs, missing = inputs * weight.to(inputs), (missing * weight).to(inputs)
        self.hessian += inputs.T @ inputs
        self.cross += missing.T @ inputs
        self.tokens += len(inputs)

    def damping(self) -> float:
        """The fewer tokens there are for each input, the more of what they show is chance."""
        return 0.1 + 6 * len(self.hessian) / int(self.tokens)

    def drift(self, layer: nn.Linear) -> Tensor:
        return self.cross if self.residual else layer.weight.float() @ self.cross


class BlockQuantiser:
    """The block's weights must be loaded. `groups` has the group size of each layer to quantise."""

    def __init__(
        self,
        skeleton: Skeleton,
        block: nn.Module,
        target: Target,
        groups: dict[nn.Module, int],
        ranks: Ranks,
    ) -> None:
        self.skeleton, self.target = skeleton, target
        self.groups, self.ranks = groups, ranks
        self.run_block = partial(skeleton.run_block, block)
        self.stages = trace(block, self.run_block, skeleton.probe())
        self.results: dict[nn.Module, Rounded] = {}
        self.forwards: dict[nn.Module, Callable[[Tensor], Tensor]] = {}

    def quantise(self, windows: Sequence[Window]) -> dict[nn.Module, Rounded]:
        """Also moves the windows on to the next block."""
        stages = [
            stage
            for stage in self.stages
            if stage.shortcut or any(layer in self.groups for layer in stage.layers)
        ]
        for stage in stages:
            self._quantise_stage(stage, windows, is_last=stage is stages[-1])
        for window in () if stages else windows:
            self._finish(window.original, {})
            self._finish(window.quantised, {})
        self.forwards.clear()  # they refer to self, so would wait for the garbage collector
        return self.results

    def _finish(self, run: Run, forwards: dict[nn.Module, Any]) -> None:
        run.hidden.copy_(self._advance(run, forwards))
        run.outputs.clear()

    def _advance(
        self, run: Run, forwards: dict[nn.Module, Any], until: Stage | None = None
    ) -> Tensor:
        """The block's output, or the input of a stage."""
        known = {
            s.shortcut: partial(s.result, output) for s, output in run.outputs.items()
        }
        with replaced(forwards | known):
            if until is None:
                return self.run_block(run.hidden)
            layer = until.layers[0]
            inputs = input_of(layer, partial(self.run_block, run.hidden))
        if inputs is None or len(_rows(inputs)) != len(_rows(run.hidden)):
            name = self.skeleton.names[layer]
            raise self.skeleton.refusal(f"layer '{name}' sees only some of the tokens")
        return inputs

    def _quantise_stage(
        self, stage: Stage, windows: Sequence[Window], is_last: bool
    ) -> None:
        """After the last stage a run leaves the block at once, which frees its outputs."""
        layers = [layer for layer in stage.layers if layer in self.groups]
        slots, outputs = Slots(len(windows)), Slots(2 * len(windows))
        keep = (lambda output: output) if is_last else outputs.keep
        pairs = [
            (window, slots.keep(self._advance(window.quantised, self.forwards, stage)))
            for window in windows
        ]
        scale = self._static_scale([x for window, x in pairs if not window.held_out])
        sums = _Sums(stage)
        for window, inputs in pairs:
            originals = self._advance(window.original, {}, stage)
            if stage.shortcut:
                window.original.outputs[stage] = keep(stage.layers[0](originals))
            if layers and not window.held_out:
                sums.add(self._rounded(inputs, scale), originals, window)
            if is_last:
                self._finish(window.original, {})
        if layers:
            self._fit(layers, sums, scale)
        forward = self.forwards.get(stage.layers[0], stage.layers[0])
        for window, inputs in pairs:
            if stage.shortcut:
                window.quantised.outputs[stage] = keep(forward(inputs))
            if is_last:
                self._finish(window.quantised, self.forwards)

    def _static_scale(self, inputs: list[Tensor]) -> float | None:
        """None stands for a scale for each token, which outliers can make necessary."""
        if self.target.activations != "static":
            return None
        own = [
            (x.abs().max().item(), _rows(x).float().square().mean(1).sqrt().numpy())
            for x in inputs
        ]
        peaks, sizes = zip(*chain(*self.ranks.gather(own)), strict=True)
        stored = self.skeleton.stored_type
        scale = _format.activation_scale(torch.tensor(max(peaks))).to(stored).item()
        typical = numpy.median(numpy.concatenate(sizes))
        if scale / math.sqrt(12) > WORST_STATIC_ERROR * typical:
            return None
        return max(scale, torch.finfo(stored).tiny)

    def _rounded(self, inputs: Tensor, scale: float | None) -> Tensor:
        if not self.target.activations:
            return inputs
        return _format.round_activations(inputs, scale)

    def _fit(self, layers: list[nn.Linear], sums: _Sums, scale: float | None) -> None:
        """Each layer is solved by one rank, so all go on with the same weights."""
        for part in sums.hessian, sums.cross, sums.tokens:
            self.ranks.add_up(part)
        name = self.skeleton.names[layers[0]]
        if not (sums.hessian.sum(0) + sums.cross.sum(0)).isfinite().all():
            raise self.skeleton.refusal(
                f"the inputs of '{name}' are NaN or Inf on this text"
            )
        own = layers[self.ranks.rank :: self.ranks.size]
        solved = self.ranks.gather([self._solve(layer, sums) for layer in own])
        for i, layer in enumerate(layers):
            weights, error = solved[i % self.ranks.size][i // self.ranks.size]
            self.results[layer] = Rounded(weights, error, scale)
            restored = weights.restore().to(self.skeleton.stored_type).to(layer.weight)
            self.forwards[layer] = partial(self._forward, layer, restored, scale)

    def _solve(self, layer: nn.Linear, sums: _Sums) -> Any:
        return fit_layer(
            layer.weight,
            sums.hessian,
            self.target.scheme(self.groups[layer]),
            name=self.skeleton.names[layer],
            drift=sums.drift(layer),
            damping=sums.damping(),
            scale_dtype=self.skeleton.stored_type,
            mirror=self.target.mirror,
        )

    def _forward(
        self, layer: nn.Linear, weight: Tensor, scale: float | None, inputs: Tensor
    ) -> Tensor:
        original, layer.weight.data = layer.weight.data, weight
        try:
            return type(layer).forward(layer, self._rounded(inputs, scale))
        finally:
            layer.weight.data = original
