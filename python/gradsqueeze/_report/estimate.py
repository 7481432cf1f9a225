"""Makes the report from the timed steps and the trials."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean, median

from . import advice, overlap
from .overlap import Cost
from .result import CodecReport, Report
from .steps import Step
from .trial import Results

_FREE = Cost(latency=0, seconds_per_byte=0, own_speed=1, compute_speed=1)


def _median_cost(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


class Estimate:
    def __init__(self, steps: Sequence[Step], trials: Sequence[Results]) -> None:
        self._steps = steps
        self._trials = trials
        self._bytes = round(fmean(step.traffic.size for step in steps))
        self._plain = _median_cost(trial.plain for trial in trials)
        self._copying = median(trial.copy_seconds_per_byte for trial in trials)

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
            weights_share=fmean(step.traffic.gathering for step in steps) / length,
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
        """DDP's copy from its buckets to the gradients remains, however fast the network is."""
        copying = self._copying * step.traffic.size if step.traffic.copies_back else 0
        return max(step.wait - copying, 0)

    def _slowest_rank(self) -> int:
        caused: Counter[int] = Counter()
        for step in self._steps:
            caused[step.slowest_rank] += round(1e9 * step.straggling)
        return caused.most_common(1)[0][0]

    def _predict(self, cost: Cost) -> float:
        return fmean(self._replay(step, cost) for step in self._steps)

    def _replay(self, step: Step, cost: Cost) -> float:
        """Replaces the part of a step from its first bucket until its last was reduced."""
        buckets, round_trips, gathering, _ = step.traffic
        was = (
            sum(bucket.gap for bucket in buckets) + self._network_wait(step) - gathering
        )
        would_be = overlap.seconds(overlap.undisturbed(buckets, self._plain), cost)
        return step.length - was + would_be + (round_trips - 1) * cost.latency

    def _codec(self, options: str, optimizer: advice.Optimizer) -> CodecReport:
        outcomes = [trial.codecs[options] for trial in self._trials]
        return CodecReport(
            options=options,
            error=fmean(outcome.error for outcome in outcomes),
            bytes_share=fmean(outcome.bytes_share for outcome in outcomes),
            step_seconds=self._predict(_median_cost(o.cost for o in outcomes)),
            eligible=advice.is_eligible(options, optimizer),
        )
