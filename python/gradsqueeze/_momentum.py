"""Keeps training what it would be with SGD's momentum, when the library applies it instead."""

import warnings
import weakref
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.optim import SGD

from ._context import Context
from ._errors import AccuracyWarning, ArgumentError
from ._optimizers import Optimizers, algorithm, is_adaptive


class _Holder(NamedTuple):
    """An optimizer that holds a parameter."""

    is_sgd: bool
    is_adaptive: bool
    group: dict[str, Any]

    @property
    def decay(self) -> float:
        """As a part of the gradient, which `maximize` negates."""
        decay = float(self.group.get("weight_decay") or 0)
        return -decay if self.group.get("maximize") else decay


class Momentum:
    """Each parameter's momentum in the library, and what its optimizer then leaves undone."""

    def __init__(
        self,
        context: Context,
        names: Mapping[torch.Tensor, str],
        sparse: set[torch.Tensor],
    ) -> None:
        self._context, self._names, self._sparse = context, names, sparse
        self._options_version = -1
        self._optimizers = Optimizers(names)
        self._steps = 0
        self._warnings: dict[str, str | None] = {}  # by topic; None once issued
        self.of: dict[torch.Tensor, float] = {}  # those above 0
        # Those of them that an optimizer holds, or all if none was found.
        self.trained: Collection[torch.Tensor] = ()
        self.decays: dict[torch.Tensor, float] = {}
        self.has_its_own: set[torch.Tensor] = set()

    def begin_step(self) -> None:
        if self._options_version != self._context._options_version:
            self._options_version = self._context._options_version
            momenta = {p: self._context._momentum(n) for p, n in self._names.items()}
            self.of = {p: momentum for p, momentum in momenta.items() if momentum}
            self._steps = 0
        self.decays, self.has_its_own, self.trained = {}, set(), ()
        if not self.of:
            return
        self._steps += 1
        if self._steps.bit_count() == 1 or self._optimizers.has_lost_one:
            self._optimizers.search()
        held = self._holders()
        self.trained = set(held or self.of)
        for parameter, holders in held.items():
            self._look_at(parameter, holders)
        if self.decays and not self._context.stats().tensors:
            self.decays = {}  # the first step has no earlier decay to carry on

    def _holders(self) -> dict[torch.Tensor, list[_Holder]]:
        holders = defaultdict(list)
        for optimizer in self._optimizers:
            kind = algorithm(optimizer)
            traits = isinstance(kind, SGD), is_adaptive(kind)
            for parameter, group in self._optimizers.held_by(optimizer):
                if parameter in self.of:
                    holders[parameter].append(_Holder(*traits, group))
        return holders

    def _look_at(self, parameter: torch.Tensor, holders: list[_Holder]) -> None:
        """With momentum m, SGD applies a step's weight decay 1 + m + m^2 + ... times.

        Without its own it applies only the 1. Adding m times the decay to the gradient gives the rest.
        """
        name, decays = self._names[parameter], {holder.decay for holder in holders}
        if any(holder.group.get("momentum") for holder in holders):
            self.has_its_own.add(parameter)
            if parameter not in self._sparse:  # which then does without the library's
                self._note(
                    "twice",
                    f"'{name}' gets momentum twice, from gradsqueeze's options and from its "
                    "optimizer. Set the optimizer's to 0, or add momentum=0 to the options",
                )
        elif any(holder.is_adaptive for holder in holders):
            self.has_its_own.add(parameter)
        elif len(decays) == 1 and any(holder.is_sgd for holder in holders):
            self.decays[parameter] = self.of[parameter] * decays.pop()
        elif any(decays):
            self._note(
                "decay",
                f"the weight decay of '{name}' misses gradsqueeze's momentum, and so is "
                f"{1 / (1 - self.of[parameter]):.3g} times too weak. The hook corrects that "
                "only for a single torch.optim.SGD; add the decay to the loss instead",
            )

    def _note(self, topic: str, message: str) -> None:
        self._warnings.setdefault(topic, message)

    def warn(self) -> None:
        for topic, message in self._warnings.items():
            if message:
                self._warnings[topic] = None
                warnings.warn(message, AccuracyWarning, stacklevel=1)


def _is_nonzero(gradient: torch.Tensor | None) -> bool:
    if gradient is None:
        return False
    return bool((gradient._values() if gradient.is_sparse else gradient).any())


class AccumulationCheck:
    """Notices a backward pass that adds to reduced gradients, which hold the momentum already.

    It watches one gradient, the first to be written after a reduction, since a look waits for the GPU.
    An optimizer's zero_grad() leaves the parameters that it does not hold, so those do not count.
    """

    def __init__(self, momentum: Momentum, names: Mapping[torch.Tensor, str]) -> None:
        self._momentum, self._names = momentum, names
        self._hooked: dict[int, torch.Tensor] = {}  # by id
        self._just_reduced = False
        self._not_cleared: torch.Tensor | None = None

    def check(self) -> None:
        """At the end of a reduction."""
        parameter, self._not_cleared = self._not_cleared, None
        self._just_reduced = bool(self._momentum.of)
        if parameter is not None and parameter in self._momentum.trained:
            raise ArgumentError(
                f"the gradient of '{self._names[parameter]}' was accumulated on top of a reduced "
                "one, so gradsqueeze's momentum would act on it again, and training would "
                "diverge. Call zero_grad() after each step, and run all but the last backward "
                "pass of a step under the model's no_sync()"
            )
        for parameter in self._momentum.of:
            if parameter.requires_grad and id(parameter) not in self._hooked:
                self._watch(parameter)

    def _watch(self, parameter: torch.Tensor) -> None:
        """The node that accumulates is DDP's. A tensor's own hook would run in autograd.grad too."""
        with torch.enable_grad():
            node = parameter.view_as(parameter).grad_fn.next_functions[0][0]
        # The collector cannot see into a node, so it must not hold the model.
        node.register_prehook(
            partial(_before_accumulation, weakref.ref(self), id(parameter))
        )
        self._hooked[id(parameter)] = parameter

    def _look_at(self, key: int) -> None:
        parameter = self._hooked[key]
        is_first = self._just_reduced and parameter in self._momentum.trained
        if is_first or parameter is self._not_cleared:
            self._just_reduced = False
            self._not_cleared = parameter if _is_nonzero(parameter.grad) else None


def _before_accumulation(check: Any, key: int, _gradients: object) -> None:
    if (alive := check()) is not None:
        alive._look_at(key)
