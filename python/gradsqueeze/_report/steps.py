"""Puts the ranks' views of a step together. It compares lengths of time, and never two clocks.

Each rank measures its wait until the reduction has ended on all ranks, which is one moment for all.
So the rank that waited least was the last to arrive, and waited for the network alone. What the
others waited longer, they waited for it.
"""

import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from .._context import Context
from . import overlap
from .timer import LocalStep

_OUTLIER = 3  # times the median


class Step(NamedTuple):
    """In seconds, and the same on all ranks."""

    length: float
    wait: float  # of the last rank, after its last gradient
    straggling: float  # the mean of the ranks' waits for others
    slowest_rank: int
    buckets: list[overlap.Bucket]  # on the last rank


class Layout:
    """How DDP fills buckets with these parameters. `sizes` are in bytes."""

    def __init__(self, model: DistributedDataParallel, sizes: Sequence[int]) -> None:
        self.sizes = sizes
        self._limit = self._first_limit = model.bucket_bytes_cap
        if getattr(model, "bucket_bytes_cap_default", True):
            self._first_limit = dist._DEFAULT_FIRST_BUCKET_BYTES
        self._is_fixed = model.find_unused_parameters and not model.static_graph
        self.copies_back = not model.gradient_as_bucket_view

    def buckets(self, ready: Sequence[float]) -> list[overlap.Bucket]:
        """They follow the order in which gradients come, unless that may change."""
        first = min(filter(None, ready))
        pairs = [
            (at or first, size) for at, size in zip(ready, self.sizes, strict=True)
        ]
        if self._is_fixed:
            filled = overlap.fill_buckets(pairs, self._first_limit, self._limit)[::-1]
        else:
            filled = overlap.fill_buckets(sorted(pairs), self._first_limit, self._limit)
        return overlap.in_turn(filled)


def size_of(parameter: torch.Tensor) -> int:
    return parameter.numel() * parameter.element_size()


def wait_for_all(context: Context) -> float:
    """Collective. A rank may have finished while its last bytes are still on their way."""
    began = time.perf_counter()
    context.allreduce(None, numpy.zeros(1))
    return time.perf_counter() - began


def share(context: Context, own: LocalStep, barrier: float, layout: Layout) -> Step:
    """Collective. `barrier` is from wait_for_all(), and the shortest is only that call's own cost."""
    table = numpy.zeros((4, context.size))
    table[:, context.rank] = own.length, own.buffer_wait, own.wait, barrier
    context.allreduce(None, table)
    lengths, buffer_waits, waits, barriers = table
    ahead = barriers - barriers.min()
    lengths, waits = lengths + ahead, waits + ahead
    ready = numpy.array(own.ready) * (context.rank == waits.argmin())
    context.allreduce(None, ready)
    extra = waits - waits.min() + buffer_waits - buffer_waits.min()
    return Step(
        float(lengths.mean()),
        float(waits.min()),
        float(extra.mean()),
        int(extra.argmin()),
        layout.buckets(ready.tolist()),
    )


def typical(steps: Sequence[Step]) -> list[Step]:
    """Without those that held an evaluation or a checkpoint."""
    median = statistics.median_low(step.length for step in steps)
    return [step for step in steps if step.length <= _OUTLIER * median]
