"""Finds the end of each backward pass through a model, from hooks that change nothing."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parallel.distributed import _find_tensors

# Unlike torch.compiler.disable, this does not import the compiler yet. PyTorch 1 has neither.
not_compiled = getattr(torch, "_disable_dynamo", lambda function: function)

# A module's hooks go into its copies and pickles, so they are plain functions that look here.
_watches: "weakref.WeakKeyDictionary[torch.nn.Module, BackwardWatch]"
_watches = weakref.WeakKeyDictionary()


@not_compiled
def _after_forward(model: torch.nn.Module, _inputs: object, output: Any) -> None:
    watch = _watches.get(model)
    if watch and getattr(model, "require_backward_grad_sync", True):  # DDP's no_sync()
        watch.expect(output)


def _queue(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


class BackwardWatch:
    """It hooks the outputs, since a parameter may be in a checkpoint's pass, which ends early."""

    def __init__(
        self,
        model: torch.nn.Module,
        on_begin: Callable[[], None],
        on_end: Callable[[], None],
    ) -> None:
        self._on_begin, self._on_end = on_begin, on_end
        self._has_begun = False
        self._model = weakref.ref(model)
        self._handle = model.register_forward_hook(_after_forward)
        _watches[model] = self

    def remove(self) -> None:
        self._handle.remove()
        self._on_begin = self._on_end = lambda: (
            None
        )  # for outputs that are hooked already
        if (model := self._model()) is not None and _watches.get(model) is self:
            del _watches[model]

    def expect(self, output: Any) -> None:
        for tensor in _find_tensors(output):
            if tensor.grad_fn is not None:
                self._has_begun = False  # an exception may have ended the last pass
                tensor.register_hook(self._begin)

    def _begin(self, _gradient: object) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._on_begin()
            # Queued from a callback, it comes after those in which DDP and FSDP finish.
            _queue(lambda: _queue(self._end))

    def _end(self) -> None:
        self._has_begun = False
        self._on_end()
