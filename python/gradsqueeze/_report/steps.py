"""Puts the ranks' views of a step together. It compares lengths of time, and never two clocks.

Each rank measures its wait until the reduction has ended on all ranks, which is one moment for all.
So the rank that waited least was the last to arrive, and waited for the network alone. What the
others waited longer, they waited for it.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy

from .._context import Context
from .overlap import Bucket

_OUTLIER = 3  # times the median


class LocalStep(NamedTuple):
    """In seconds. A step runs from the end of one backward pass that reduces to that of the next."""

    length: float
    buffer_wait: float  # for DDP's broadcast of buffers, before the forward pass
    wait: float  # for the gradients, and for FSDP's weights
    detail: list[float]  # from which its job makes the Traffic


class Traffic(NamedTuple):
    buckets: list[Bucket]
    round_trips: int  # that the step has to wait for, one after another
    gathering: float  # the seconds of the wait that were for weights
    copies_back: bool  # the wait includes a copy from the buckets to the gradients

    @property
    def size(self) -> int:
        return sum(bucket.size for bucket in self.buckets)


class Step(NamedTuple):
    """In seconds, and the same on all ranks. `wait` and `traffic` are the last rank's."""

    length: float
    wait: float
    straggling: float  # the mean of the ranks' waits for others
    slowest_rank: int
    traffic: Traffic


def wait_for_all(context: Context) -> float:
    """Collective. A rank may have finished while its last bytes are still on their way."""
    began = time.perf_counter()
    context.allreduce(None, numpy.zeros(1))
    return time.perf_counter() - began


def share(
    context: Context,
    own: LocalStep,
    barrier: float,
    traffic: Callable[[Sequence[float]], Traffic],
) -> Step:
    """Collective. `barrier` is from wait_for_all(), and the shortest is only that call's own cost."""
    table = numpy.zeros((4, context.size))
    table[:, context.rank] = own.length, own.buffer_wait, own.wait, barrier
    context.allreduce(None, table)
    lengths, buffer_waits, waits, barriers = table
    ahead = barriers - barriers.min()
    lengths, waits = lengths + ahead, waits + ahead
    detail = numpy.array(own.detail, numpy.float64) * (context.rank == waits.argmin())
    context.allreduce(None, detail)
    extra = waits - waits.min() + buffer_waits - buffer_waits.min()
    return Step(
        float(lengths.mean()),
        float(waits.min()),
        float(extra.mean()),
        int(extra.argmin()),
        traffic(detail.tolist()),
    )


def typical(steps: Sequence[Step]) -> list[Step]:
    """Without those that held an evaluation or a checkpoint."""
    median = statistics.median_low(step.length for step in steps)
    return [step for step in steps if step.length <= _OUTLIER * median]
