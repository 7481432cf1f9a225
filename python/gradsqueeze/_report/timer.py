"""Times the steps of DistributedDataParallel on this rank, from hooks that change nothing."""

import time
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn.parallel.distributed import DistributedDataParallel, _find_tensors
from torch.utils.hooks import RemovableHandle


class LocalStep(NamedTuple):
    """In seconds. A step runs from the end of one reduction to the end of the next."""

    length: float
    buffer_wait: float  # for the broadcast of buffers, before the forward pass
    wait: float  # from the last gradient until DDP has finished
    ready: list[
        float
    ]  # for each parameter, from the step's start; 0 if it was not used


class _Clock:
    """On a GPU the host runs ahead, so a mark is an event on the current stream."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def mark(self) -> Any:
        if self._device.type != "cuda":
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._device))
        return event

    def between(self, earlier: Any, later: Any) -> float:
        if self._device.type != "cuda":
            return float(later - earlier)
        earlier.synchronize()
        later.synchronize()
        return float(earlier.elapsed_time(later)) / 1e3


def accumulator(parameter: torch.Tensor) -> Any:
    """The autograd node that writes parameter.grad. DDP keeps it alive."""
    with torch.enable_grad():
        view: Any = parameter.expand_as(parameter)
    return view.grad_fn.next_functions[0][0]


# A module's hooks go into its copies and pickles, so they are plain functions that look here.
_timers: "weakref.WeakKeyDictionary[torch.nn.Module, StepTimer]" = (
    weakref.WeakKeyDictionary()
)
# Unlike torch.compiler.disable, this does not import the compiler yet. PyTorch 1 has neither.
_not_compiled = getattr(torch, "_disable_dynamo", lambda function: function)


@_not_compiled
def _before_forward(module: torch.nn.Module, _inputs: object) -> None:
    if timer := _timers.get(module):
        timer.note_forward(isinstance(module, DistributedDataParallel))


@_not_compiled
def _after_forward(
    model: DistributedDataParallel, _inputs: object, output: Any
) -> None:
    timer = _timers.get(model)
    if timer and model.require_backward_grad_sync:
        timer.expect_backward(output)


def _after_backward(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


class StepTimer:
    """Calls `on_step` at the end of each backward pass that reduces. Its time counts for no step."""

    def __init__(
        self,
        model: DistributedDataParallel,
        parameters: Sequence[torch.Tensor],
        on_step: Callable[[LocalStep], None],
    ) -> None:
        self._on_step = on_step
        self._clock = _Clock(parameters[0].device)
        self._count = len(parameters)
        self._start = self._clock.mark()
        self._entered = None
        self._broadcasts: list[tuple[Any, Any]] = []
        self._ready: dict[int, Any] = {}
        self._end_is_queued = False
        # These run after DDP's own hooks, which fill the buckets and start them.
        self._handles: list[RemovableHandle] = [
            accumulator(parameter).register_hook(partial(self._note_gradient, index))
            for index, parameter in enumerate(parameters)
        ]
        _timers[model] = self
        self._handles.append(model.register_forward_hook(_after_forward))
        takes_hooks = not isinstance(model.module, torch.jit.ScriptModule)
        if takes_hooks and list(model.module.buffers()):
            for module in (model, model.module):
                _timers[module] = self
                self._handles.append(module.register_forward_pre_hook(_before_forward))

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()
        for module in [module for module, timer in _timers.items() if timer is self]:
            del _timers[module]

    def note_forward(self, is_outer: bool) -> None:
        """Between the two, DDP broadcasts the buffers. That is where ranks wait for a late batch."""
        if is_outer:
            self._entered = self._clock.mark()
        elif self._entered is not None:
            self._broadcasts.append((self._entered, self._clock.mark()))
            self._entered = None

    def expect_backward(self, output: Any) -> None:
        """A parameter's hook may run in the inner backward pass of a checkpoint, which ends early."""
        self._end_is_queued = False
        for tensor in _find_tensors(output):
            if tensor.grad_fn is not None:
                tensor.register_hook(self._note_backward)

    def _note_backward(self, _gradient: object) -> None:
        if not self._end_is_queued:
            self._end_is_queued = True
            self._ready.clear()
            # Queued from a callback, it comes after the one in which DDP waits for its buckets.
            _after_backward(lambda: _after_backward(self._end_step))

    def _note_gradient(self, index: int, _inputs: object, _outputs: object) -> None:
        self._ready[index] = self._clock.mark()

    def _end_step(self) -> None:
        self._end_is_queued = False
        if not self._ready:  # as in torch.autograd.grad
            return
        since_start = partial(self._clock.between, self._start)
        length = since_start(self._clock.mark())
        ready = [0.0] * self._count
        for index, mark in self._ready.items():
            ready[index] = since_start(mark)
        buffer_wait = sum(self._clock.between(*marks) for marks in self._broadcasts)
        self._broadcasts.clear()
        self._on_step(LocalStep(length, buffer_wait, length - max(ready), ready))
        self._start = self._clock.mark()
