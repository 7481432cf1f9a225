"""What the report needs of a way to train in parallel."""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
import torch.distributed as dist

from .sample import Sample
from .steps import LocalStep, Traffic


class Job(Protocol):
    group: dist.ProcessGroup
    scatters: bool  # each rank gets only a shard of the sum
    names: list[str]
    aliases: list[tuple[str, str]]
    notes: list[str]  # on the limits of its report

    def check(self) -> None:
        """Local. Raises ArgumentError if it cannot be measured."""

    def attach(self, on_step: Callable[[LocalStep], None]) -> None:
        """Calls `on_step` after each backward pass that reduces. Its time counts for no step."""

    def detach(self) -> None: ...

    def obstacle(self) -> str | None:
        """Why the ranks can no longer make the same calls at the end of each step."""

    def traffic(self, detail: Sequence[float]) -> Traffic:
        """Reads the `detail` of any rank's step."""

    def sample(self) -> Sample: ...

    def parameters(self) -> set[torch.Tensor]:
        """As an optimizer holds them."""
