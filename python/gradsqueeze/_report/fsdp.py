"""Times the steps of FSDP2 on CPUs, where each of its collectives blocks."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._errors import ArgumentError
from .._fsdp_model import Mesh
from .backward import BackwardWatch
from .overlap import Bucket
from .sample import Sample, size_of
from .steps import LocalStep, Traffic


class _Timed:
    """Stands in for one of FSDP's collectives, and tells `note` the time and the input of a call."""

    def __init__(self, plain: Any, note: Callable[[float, torch.Tensor], None]) -> None:
        self.plain, self._note = plain, note

    def __getattr__(self, name: str) -> Any:
        return getattr(self.plain, name)

    def __call__(
        self,
        output_tensor: torch.Tensor,
        input_tensor: torch.Tensor,
        *args: Any,
        **keywords: Any,
    ) -> Any:
        began = time.perf_counter()
        work = self.plain(output_tensor, input_tensor, *args, **keywords)
        self._note(time.perf_counter() - began, input_tensor)
        return work


class ShardedJob:
    """`groups` and `names` are those of _fsdp_model.py."""

    scatters = True

    def __init__(
        self,
        model: torch.nn.Module,
        groups: list[Any],
        names: dict[Any, list[str]],
        mesh: Mesh,
    ) -> None:
        self._model: torch.nn.Module | None = model  # until attach(); it will own this
        self._groups, self._mesh = groups, mesh
        self._names = {parameter: every[0] for parameter, every in names.items()}
        self.group: Any = mesh.shards
        self.names = list(self._names.values())
        self.aliases = [
            (name, alias) for name, *rest in names.values() for alias in rest
        ]
        self.notes: list[str] = []
        self._dtype = torch.float32  # of the reductions
        self._restart()

    def check(self) -> None:
        refusals = {
            "with replicas (HSDP)": self._mesh.replicas is not None,
            "on GPUs": any(group.device.type != "cpu" for group in self._groups),
            "with tensor parallelism": any(p.is_dtensor for p in self._names),
        }
        for case, applies in refusals.items():
            if applies:
                raise ArgumentError(
                    f"report=only cannot measure FSDP2 {case}. Time a few steps with the "
                    "options 'int8' and without the hook instead"
                )

    def attach(self, on_step: Callable[[LocalStep], None]) -> None:
        assert self._model is not None
        self._on_step = on_step
        self._watch = BackwardWatch(self._model, lambda: None, self._end_step)
        self._model = None
        for group in self._groups:
            group._all_gather_comm = _Timed(group._all_gather_comm, self._note_gather)
            group._reduce_scatter_comm = _Timed(
                group._reduce_scatter_comm, self._note_scatter
            )

    def detach(self) -> None:
        self._watch.remove()
        for group in self._groups:
            for key in "_all_gather_comm", "_reduce_scatter_comm":
                if isinstance(comm := getattr(group, key), _Timed):
                    setattr(group, key, comm.plain)

    def obstacle(self) -> str | None:
        return None

    def traffic(self, detail: Sequence[float]) -> Traffic:
        gathering, size, calls = detail
        return Traffic([Bucket(0, int(size))], int(calls), gathering, copies_back=False)

    def sample(self) -> Sample:
        """A parameter has its whole form from the first forward pass that uses it."""
        wholes = {
            p.unsharded_param: name
            for p, name in self._names.items()
            if p.sharded_param.requires_grad
            and getattr(p, "_unsharded_param", None) is not None
        }
        return Sample(wholes, self._dtype)

    def parameters(self) -> set[torch.Tensor]:
        return {parameter.sharded_param for parameter in self._names}

    def _restart(self) -> None:
        self._start = time.perf_counter()
        self._gathering = self._scattering = 0.0
        self._bytes = self._calls = 0

    def _note_gather(self, seconds: float, _shard: torch.Tensor) -> None:
        self._gathering += seconds

    def _note_scatter(self, seconds: float, gradients: torch.Tensor) -> None:
        self._scattering += seconds
        self._bytes += size_of(gradients)
        self._calls += 1
        self._dtype = gradients.dtype

    def _end_step(self) -> None:
        if not self._calls:  # gradients are accumulating
            return
        length, wait = (
            time.perf_counter() - self._start,
            self._gathering + self._scattering,
        )
        self._on_step(
            LocalStep(length, 0, wait, [self._gathering, self._bytes, self._calls])
        )
        self._restart()
