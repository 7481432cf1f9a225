"""The report, as data, as JSON and as text."""

import json
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class CodecReport:
    """One way to compress. `error` is the relative L2 error of a step's mean gradient."""

    options: str
    error: float
    bytes_share: float  # of those that a plain ring allreduce sends
    step_seconds: float  # predicted
    eligible: bool  # it may be recommended for this job's optimizer


@dataclass(frozen=True)
class Report:
    """Times are means over the steps and the ranks. `options` is None if compression would not help."""

    ranks: int
    steps: int
    step_seconds: float
    network_share: float
    weights_share: float  # the part of network_share that is for FSDP2's all-gathers
    straggler_share: float
    slowest_rank: int
    step_seconds_without_network: float
    gradient_bytes: int
    link_bits_per_second: float
    optimizer: str | None
    codecs: tuple[CodecReport, ...]
    options: str | None
    advice: str

    def to_json(self) -> str:
        """One line, with the schema "gradsqueeze.report"."""
        members = {"schema": "gradsqueeze.report", "version": 1, **asdict(self)}
        return json.dumps(members, allow_nan=False)

    def __str__(self) -> str:
        now, alone = _ms(self.step_seconds), _ms(self.step_seconds_without_network)
        link = f"{self.gradient_bytes / 1e6:.3g} MB at {self.link_bits_per_second / 1e9:.3g} Gbit/s"
        late = (
            f", mostly for rank {self.slowest_rank}"
            if self.straggler_share >= 0.1
            else ""
        )
        weights = f"  {self.weights_share:4.0%} of it is the weights' part of that, which only allgather=int8 shortens"
        lines = [
            f"gradsqueeze, report=only: {self.ranks} ranks, steps timed: {self.steps}",
            f"A step takes {now}, and would take {alone} if the gradients crossed in no time.",
            f"  {self.network_share:4.0%} of it is spent waiting for the network: {link}",
            *([weights] if self.weights_share else []),
            f"  {self.straggler_share:4.0%} of it is spent waiting for slower ranks{late}",
            f"{'error':>8} {'bytes':>7} {'step':>10} {'speed-up':>9}  options",
            *map(self._row, self.codecs),
            *self.advice.splitlines(),
        ]
        return "\n".join(f"# {line}" for line in lines)

    def _row(self, codec: CodecReport) -> str:
        options = "".join(
            c if c.isprintable() else ascii(c)[1:-1] for c in codec.options
        )
        return (
            f"{codec.error:8.2%} {codec.bytes_share:7.1%} {_ms(codec.step_seconds):>10} "
            f"{self.step_seconds / codec.step_seconds:8.2f}x  {options}"
            + ("" if codec.eligible else " *")
        )


def _ms(seconds: float) -> str:
    return f"{1e3 * seconds:.{int(seconds < 0.1)}f} ms"
