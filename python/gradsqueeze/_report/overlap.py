"""A model of buckets that are reduced one after another while the backward pass goes on."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Cost(NamedTuple):
    """Of one way to reduce. The two speeds are shares of what each side reaches alone."""

    latency: float
    seconds_per_byte: float
    own_speed: float  # while the rank computes
    compute_speed: float  # while it reduces


class Bucket(NamedTuple):
    gap: float  # seconds from the previous bucket being ready until this one is
    size: int


def fill_buckets(
    gradients: Iterable[tuple[float, int]], first_limit: int, limit: int
) -> list[tuple[float, int]]:
    """Groups pairs of a time and a size as DDP does: a bucket closes once it reaches its limit."""
    buckets: list[tuple[float, int]] = []
    is_full = True
    for ready, size in gradients:
        latest, held = (ready, 0) if is_full else buckets.pop()
        buckets.append((max(latest, ready), held + size))
        is_full = held + size >= (first_limit if len(buckets) == 1 else limit)
    return buckets


def in_turn(buckets: Sequence[tuple[float, int]]) -> list[Bucket]:
    """DDP starts a bucket only after those before it."""
    found = []
    now = buckets[0][0] if buckets else 0
    for ready, size in buckets:
        found.append(Bucket(max(ready - now, 0), size))
        now = max(now, ready)
    return found


def _drain(backlog: float, cost: Cost) -> float:
    """The seconds for a backlog, which is in seconds of reducing alone, while the rank computes."""
    return backlog / cost.own_speed


def undisturbed(observed: Iterable[Bucket], cost: Cost) -> list[Bucket]:
    """Takes out of the gaps what the reduction that ran during them took from the computation."""
    found, backlog = [], 0.0
    for gap, size in observed:
        shared = min(gap, _drain(backlog, cost))
        found.append(Bucket(gap - shared * (1 - cost.compute_speed), size))
        backlog += size * cost.seconds_per_byte - shared * cost.own_speed
    return found


def seconds(buckets: Iterable[Bucket], cost: Cost) -> float:
    """From the first bucket being ready until the last has been reduced."""
    now = backlog = 0.0
    for work, size in buckets:
        shared = min(work / cost.compute_speed, _drain(backlog, cost))
        now += work + shared * (1 - cost.compute_speed)
        backlog += size * cost.seconds_per_byte - shared * cost.own_speed
    return now + backlog + cost.latency
