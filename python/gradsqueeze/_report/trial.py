"""Reduces a sample of the gradients in each way, over the job's own link, between two steps."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy
import torch
import torch.distributed as dist

from .._context import Context
from .overlap import Cost
from .sample import Sample

_SMALL = 4096  # elements; the fewest that are compressed by default
_SLOWEST = 0.01  # keeps a speed that was measured as 0 out of divisions


class Pending(Protocol):
    def wait(self) -> object: ...


class Outcome(NamedTuple):
    cost: Cost
    error: float
    bytes_share: float


class Results(NamedTuple):
    plain: Cost  # of PyTorch's own allreduce
    copy_seconds_per_byte: float
    codecs: dict[str, Outcome]


def _finish(tensor: torch.Tensor) -> None:
    if tensor.is_cuda:
        torch.cuda.current_stream(tensor.device).synchronize()


class _Load:
    """Stands in for a backward pass: it keeps PyTorch's threads, or its GPU, busy."""

    def __init__(self, device: torch.device) -> None:
        size = 1 << 24 if device.type == "cuda" else torch.get_num_threads() << 16
        self._input = torch.ones(size, dtype=torch.float32, device=device)
        self._output = torch.empty_like(self._input)
        self.rate_from(time.perf_counter(), 0)
        self.rate_alone = self.rate_from(time.perf_counter(), 0.02)

    def rate_from(self, start: float, seconds: float) -> float:
        rounds = 0
        while not rounds or time.perf_counter() < start + seconds:
            _finish(torch.exp(self._input, out=self._output))
            rounds += 1
        return rounds / (time.perf_counter() - start)


class Trial:
    """Every method is collective, and all ranks get the same figures."""

    def __init__(
        self, context: Context, group: dist.ProcessGroup, sample: Sample, scatters: bool
    ) -> None:
        self._context = context
        self._group = group
        self._scatters = scatters
        self._sample = sample
        self._work = sample.values.clone()
        self._bytes = self._work.numel() * self._work.element_size()
        self._small = self._work.new_ones(_SMALL)
        wide = torch.promote_types(self._work.dtype, torch.float32)
        self._exact = sample.values.to(wide) / context.size
        dist.all_reduce(self._exact, group=group)
        self._load = _Load(self._work.device)

    def is_usable(self) -> bool:
        """A loss scaler's first steps overflow."""
        return bool(torch.linalg.vector_norm(self._exact).isfinite())

    def run(self, options: Mapping[str, str], names: Iterable[str]) -> Results:
        """`options` has the text for each label. Its globs may match any of `names`."""
        plain = self._cost(self._all_reduce(self._work), self._all_reduce(self._small))
        (copy,) = self._mean([self._copy_seconds() / self._bytes])
        codecs = {}
        for label, text in options.items():
            self._context.set_options(text)
            self._context._check_globs(list(names))
            codecs[label] = self._try_codec()
            self._context.forget()
        return Results(plain, copy, codecs)

    def _all_reduce(self, tensor: torch.Tensor) -> Callable[[], Pending]:
        return lambda: dist.all_reduce(tensor, group=self._group, async_op=True)

    def _compress(self, tensors: Mapping[str, torch.Tensor]) -> Callable[[], Pending]:
        if not self._scatters:
            return lambda: self._context.iallreduce_many(tensors, "mean")
        sharded = [(name, whole, self._own(whole)) for name, whole in tensors.items()]
        return lambda: self._context.ireduce_scatter_many(sharded, "mean")

    def _own(self, whole: torch.Tensor) -> torch.Tensor:
        """Where this rank gets a result."""
        return whole[self._context.own_rows(len(whole))] if self._scatters else whole

    def _squares(self, flat: torch.Tensor) -> float:
        parts = map(self._own, self._sample.named(flat).values())
        return sum(float(torch.linalg.vector_norm(part)) ** 2 for part in parts)

    def _try_codec(self) -> Outcome:
        """The first call gives the error of a step with no residual, and allocates the state."""
        start = self._compress(self._sample.named(self._work))
        before = self._context.stats()
        self._seconds(start)
        after = self._context.stats()
        wrong, whole, sent, plain = self._mean(
            [
                self._squares(self._work - self._exact),
                self._squares(self._exact),
                after.sent_bytes - before.sent_bytes,
                after.plain_bytes - before.plain_bytes,
            ]
        )
        cost = self._cost(start, self._compress({"(latency)": self._small}))
        return Outcome(cost, (wrong / whole) ** 0.5 if whole else 0, sent / plain)

    def _cost(
        self, start: Callable[[], Pending], start_small: Callable[[], Pending]
    ) -> Cost:
        """Under the load the reduction gets as long as it needs alone, and then finishes alone."""
        small = min(self._seconds(start_small, refill=False) for _ in range(2))
        latency, alone = self._mean([small, self._seconds(start)])
        self._line_up(refill=True)
        began = time.perf_counter()
        pending = start()
        compute_speed = self._load.rate_from(began, alone) / self._load.rate_alone
        unloaded = time.perf_counter()
        pending.wait()
        _finish(self._work)
        own_speed = (alone - (time.perf_counter() - unloaded)) / (unloaded - began)
        speeds = numpy.clip(self._mean([own_speed, compute_speed]), _SLOWEST, 1)
        latency = min(latency, alone)
        return Cost(latency, (alone - latency) / self._bytes, *speeds.tolist())

    def _seconds(self, start: Callable[[], Pending], refill: bool = True) -> float:
        self._line_up(refill)
        began = time.perf_counter()
        start().wait()
        _finish(self._work)
        return time.perf_counter() - began

    def _copy_seconds(self) -> float:
        began = time.perf_counter()
        _finish(self._work.copy_(self._sample.values))
        return time.perf_counter() - began

    def _line_up(self, refill: bool) -> None:
        if refill:
            self._copy_seconds()
        self._mean([0])

    def _mean(self, values: Sequence[float]) -> list[float]:
        array = numpy.array(values, numpy.float64)
        self._context.allreduce(None, array, "mean")
        return [float(value) for value in array]
