"""Times the steps of DistributedDataParallel on this rank, from hooks that change nothing."""

import time
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from .._errors import ArgumentError
from .._model import aliases, parameter_names, sparse_parameters
from . import overlap
from .backward import BackwardWatch, not_compiled
from .sample import Sample, size_of
from .steps import LocalStep, Traffic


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


def _accumulator(parameter: torch.Tensor) -> Any:
    """The autograd node that writes parameter.grad. DDP keeps it alive."""
    with torch.enable_grad():
        view: Any = parameter.expand_as(parameter)
    return view.grad_fn.next_functions[0][0]


_jobs: "weakref.WeakKeyDictionary[torch.nn.Module, ReplicatedJob]"
_jobs = weakref.WeakKeyDictionary()


@not_compiled
def _before_forward(module: torch.nn.Module, _inputs: object) -> None:
    """A plain function, like the hook in backward.py."""
    if job := _jobs.get(module):
        job.note_forward(isinstance(module, DistributedDataParallel))


def _reduced_parameters(model: DistributedDataParallel) -> dict[torch.Tensor, str]:
    names = parameter_names(model.module)
    return {
        p: names[p]
        for name, p in model.module.named_parameters()
        if p.requires_grad and name not in model.parameters_to_ignore
    }


class ReplicatedJob:
    """A step's `detail` has the moment at which each gradient was ready, or 0 if it was not used."""

    scatters = False

    def __init__(self, model: DistributedDataParallel) -> None:
        self._model = weakref.ref(model)  # which will own this
        self._names = names = _reduced_parameters(model)
        sparse = sparse_parameters(model.module) & names.keys()
        self._sizes = [0 if p in sparse else size_of(p) for p in names]
        self._compressible = {
            p: name
            for (p, name), size in zip(names.items(), self._sizes, strict=True)
            if size and p.is_floating_point()
        }
        self.group = model.process_group
        self.names = list(parameter_names(model.module).values())
        self.aliases = aliases(model)
        self.notes = ["The predictions leave out sparse gradients."] if sparse else []

        self._limit = self._first_limit = model.bucket_bytes_cap
        if getattr(model, "bucket_bytes_cap_default", True):
            self._first_limit = dist._DEFAULT_FIRST_BUCKET_BYTES
        self._has_fixed_buckets = (
            model.find_unused_parameters and not model.static_graph
        )
        self._copies_back = not model.gradient_as_bucket_view

        self._clock = _Clock(next(iter(names)).device)
        self._start = self._clock.mark()
        self._entered = None
        self._broadcasts: list[tuple[Any, Any]] = []
        self._ready: dict[int, Any] = {}

    def check(self) -> None:
        if not self._compressible:
            raise ArgumentError("report=only found no dense, real gradient to measure")

    def attach(self, on_step: Callable[[LocalStep], None]) -> None:
        model: Any = self._model()
        self._on_step = on_step
        # These run after DDP's own hooks, which fill the buckets and start them.
        self._handles = [
            _accumulator(parameter).register_hook(partial(self._note_gradient, index))
            for index, parameter in enumerate(self._names)
        ]
        self._handles.append(BackwardWatch(model, self._ready.clear, self._end_step))
        takes_hooks = not isinstance(model.module, torch.jit.ScriptModule)
        if takes_hooks and list(model.module.buffers()):
            for module in model, model.module:
                _jobs[module] = self
                self._handles.append(module.register_forward_pre_hook(_before_forward))

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()
        for module in [module for module, job in _jobs.items() if job is self]:
            del _jobs[module]

    def obstacle(self) -> str | None:
        model: Any = self._model()
        if model is not None and model._join_config.enable:
            return "a rank that has joined could not take part. Try it without join()"
        return None

    def traffic(self, detail: Sequence[float]) -> Traffic:
        """Buckets follow the order in which gradients come, unless that may change."""
        first = min(filter(None, detail))
        pairs = [(at or first, n) for at, n in zip(detail, self._sizes, strict=True)]
        if self._has_fixed_buckets:
            filled = overlap.fill_buckets(pairs, self._first_limit, self._limit)[::-1]
        else:
            filled = overlap.fill_buckets(sorted(pairs), self._first_limit, self._limit)
        return Traffic(overlap.in_turn(filled), 1, 0, self._copies_back)

    def sample(self) -> Sample:
        return Sample(self._compressible)

    def parameters(self) -> set[torch.Tensor]:
        return set(self._names)

    def note_forward(self, is_outer: bool) -> None:
        """Between the two, DDP broadcasts the buffers. That is where ranks wait for a late batch."""
        if is_outer:
            self._entered = self._clock.mark()
        elif self._entered is not None:
            self._broadcasts.append((self._entered, self._clock.mark()))
            self._entered = None

    def _note_gradient(self, index: int, _inputs: object, _outputs: object) -> None:
        self._ready[index] = self._clock.mark()

    def _end_step(self) -> None:
        if not self._ready:  # as in torch.autograd.grad
            return
        since_start = partial(self._clock.between, self._start)
        length = since_start(self._clock.mark())
        ready = [0.0] * len(self._sizes)
        for index, mark in self._ready.items():
            ready[index] = since_start(mark)
        buffer_wait = sum(self._clock.between(*marks) for marks in self._broadcasts)
        self._broadcasts.clear()
        self._on_step(LocalStep(length, buffer_wait, length - max(ready), ready))
        self._start = self._clock.mark()
