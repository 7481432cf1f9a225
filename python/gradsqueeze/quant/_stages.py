"""Finds out how a block's linear layers are connected, by watching it run once."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ._skeleton import first, replaced, with_first


@dataclass(eq=False)
class Stage:
    """Linear layers that share an input, such as the query, key and value projections."""

    layers: list[nn.Linear]
    # A module whose result is just the one layer's output, such as the attention for its output
    # projection. Once that output is known, the module need not run again.
    shortcut: nn.Module | None = None
    nones: Any = None  # the form of the shortcut's result: None, or a tuple of them
    residual: bool = False  # the block adds the output to its hidden states

    def result(self, output: Tensor, *_: object, **__: object) -> Any:
        """Stands in for the shortcut's forward pass. A block may change the result in place."""
        return with_first(self.nones, output.clone())


@dataclass
class _Call:
    input: Any
    output: Any  # a copy of the result's first tensor
    nones: Any
    has_more: bool  # the result holds more than that, such as attention weights


def _watch(
    block: nn.Module, run: Callable[[], Tensor]
) -> tuple[dict[nn.Module, list[_Call]], Tensor]:
    calls = defaultdict(list)

    def record(module: nn.Module, inputs: tuple[Any, ...], result: Any) -> None:
        output = first(result)
        rest = result[1:] if isinstance(result, tuple | list) else ()
        if isinstance(output, Tensor):
            nones = None if output is result else (None,) * len(result)
            has_more = any(value is not None for value in rest)
            calls[module].append(_Call(first(inputs), output.clone(), nones, has_more))

    watched = [
        module
        for module in block.modules()
        if module is not block
        and any(isinstance(m, nn.Linear) for m in module.modules())
    ]
    hooks = [module.register_forward_hook(record) for module in watched]
    try:
        return calls, run()
    finally:
        for hook in hooks:
            hook.remove()


def _added(outputs: list[Tensor], before: Tensor, after: Tensor) -> list[bool]:
    """Which of the outputs make up the block's change of the hidden states, by least squares."""
    some = slice(1 << 15)
    terms = torch.stack([output.flatten()[some] for output in outputs], 1).double()
    after, before = after.flatten()[some].double(), before.flatten()[some].double()
    if not (terms.isfinite().all() and after.isfinite().all()):
        return [False] * len(outputs)
    added = torch.linalg.pinv(terms.T @ terms) @ (terms.T @ (after - before)) > 0.5
    unexplained = after - before - terms[:, added].sum(1)
    return (added & (unexplained.norm() < 0.02 * after.norm())).tolist()


def _ignores_rest(
    module: nn.Module, call: _Call, run: Callable[[], Tensor], after: Tensor
) -> bool:
    """Whether the block gives the same with only the first part of the module's result."""
    result = with_first(call.nones, call.output.clone())
    with (
        suppress(TypeError, AttributeError),
        replaced({module: lambda *_, **__: result}),
    ):
        return torch.equal(run(), after)
    return False


def _find_shortcut(
    stage: Stage,
    calls: dict[nn.Module, list[_Call]],
    run: Callable[[], Tensor],
    after: Tensor,
) -> None:
    [layer] = stage.layers
    output = calls[layer][0].output
    for module, (call, *more) in calls.items():  # inner modules end first
        if (
            (module is not layer or stage.residual)
            and any(inner is layer for inner in module.modules())
            and not more
            and call.output.shape == output.shape
            and torch.equal(call.output, output)
            and (not call.has_more or _ignores_rest(module, call, run, after))
        ):
            stage.shortcut, stage.nones = module, call.nones


def trace(
    block: nn.Module, run: Callable[[Tensor], Tensor], probe: Tensor
) -> list[Stage]:
    """In the order of their calls. A layer that does not see every token once is in no stage."""
    calls, after = _watch(block, partial(run, probe))
    tokens = probe.shape[:-1].numel()
    stages: list[Stage] = []
    for layer, (call, *more) in calls.items():
        if (
            not isinstance(layer, nn.Linear)
            or more
            or not isinstance(call.input, Tensor)
        ):
            continue
        if call.input.shape[:-1].numel() != tokens:
            continue
        if stages and calls[stages[-1].layers[0]][0].input is call.input:
            stages[-1].layers.append(layer)
        else:
            stages.append(Stage([layer]))
    alone = [stage for stage in stages if len(stage.layers) == 1]
    wide = [s for s in alone if s.layers[0].out_features == probe.shape[-1]]
    if wide:
        outputs = [calls[stage.layers[0]][0].output for stage in wide]
        for stage, added in zip(wide, _added(outputs, probe, after), strict=True):
            stage.residual = added
    for stage in alone:
        _find_shortcut(stage, calls, partial(run, probe), after)
    return stages
