"""Makes the report from the timed steps and the trials."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean, median

from . import advice, overlap
from .overlap import Cost
from .result import CodecReport, Report
from .steps import Layout, Step
from .trial import Results

_FREE = Cost(latency=0, seconds_per_byte=0, own_speed=1, compute_speed=1)


def _median_cost(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


class Estimate:
    def __init__(
        self, steps: Sequence[Step], trials: Sequence[Results], layout: Layout
    ) -> None:
        self._steps = steps
        self._trials = trials
        self._bytes = sum(layout.sizes)
        self._plain = _median_cost(trial.plain for trial in trials)
        # After the reduction DDP copies its buckets to the gradients, however fast the network is.
        copy = median(trial.copy_seconds_per_byte for trial in trials)
        self._copying = copy * self._bytes if layout.copies_back else 0

    def report(
        self, ranks: int, optimizer: advice.Optimizer, notes: Sequence[str]
    ) -> Report:
        steps = self._steps
        length = fmean(step.length for step in steps)
        straggler_share = fmean(step.straggling for step in steps) / length
        codecs = tuple(self._codec(o, optimizer) for o in self._trials[0].codecs)
        choice = advice.choose(codecs, length)
        lines = advice.explain(choice, optimizer, length, straggler_share)
        plain_seconds = self._plain.latency + self._plain.seconds_per_byte * self._bytes
        return Report(
            ranks=ranks,
            steps=len(steps),
            step_seconds=length,
            network_share=fmean(map(self._network_wait, steps)) / length,
            straggler_share=straggler_share,
            slowest_rank=self._slowest_rank(),
            step_seconds_without_network=self._predict(_FREE),
            gradient_bytes=self._bytes,
            link_bits_per_second=8 * self._bytes * 2 * (1 - 1 / ranks) / plain_seconds,
            optimizer=optimizer.name,
            codecs=codecs,
            options=advice.options_for(choice, optimizer),
            advice="\n".join([*lines, *notes]),
        )

    def _network_wait(self, step: Step) -> float:
        return max(step.wait - self._copying, 0)

    def _slowest_rank(self) -> int:
        caused: Counter[int] = Counter()
        for step in self._steps:
            caused[step.slowest_rank] += round(1e9 * step.straggling)
        return caused.most_common(1)[0][0]

    def _predict(self, cost: Cost) -> float:
        """Replaces the part of each step from its first bucket until its last was reduced."""
        return fmean(
            step.length
            - sum(bucket.gap for bucket in step.buckets)
            - self._network_wait(step)
            + overlap.seconds(overlap.undisturbed(step.buckets, self._plain), cost)
            for step in self._steps
        )

    def _codec(self, options: str, optimizer: advice.Optimizer) -> CodecReport:
        outcomes = [trial.codecs[options] for trial in self._trials]
        return CodecReport(
            options=options,
            error=fmean(outcome.error for outcome in outcomes),
            bytes_share=fmean(outcome.bytes_share for outcome in outcomes),
            step_seconds=self._predict(_median_cost(o.cost for o in outcomes)),
            eligible=advice.is_eligible(options, optimizer),
        )
