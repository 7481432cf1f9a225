"""The communication hook: one step of DDP, bucket by bucket."""

# No postponed annotations here: DDP compares the hook's annotations with its own classes.
import io
import weakref
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Protocol

import numpy
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ._adam import AdamCheck
from ._buckets import Bucket, DenseBucket, DensifiedBucket, SparseBucket
from ._context import Context, Request
from ._errors import ArgumentError, Error
from ._model import aliases, every_name, parameter_names, sparse_parameters
from ._momentum import AccumulationCheck, Momentum
from ._report import Report, Reporter
from ._saved_state import SavedState
from ._stats import Stats, TensorStats


class Scaler(Protocol):
    """torch.amp.GradScaler, or anything else that knows the loss scale."""

    def get_scale(self) -> float: ...


def _is_in_backward_pass() -> bool:
    """A rank that has joined calls the hook outside one."""
    try:
        torch.autograd.Variable._execution_engine.queue_callback(lambda: None)
    except RuntimeError:
        return False
    return True


def _wait_for_all(requests: list[Request]) -> None:
    """Raises the first error."""
    remaining = iter(requests)
    try:
        for request in remaining:
            request.wait()
    finally:
        for request in remaining:
            with suppress(Error):
                request.wait()


class Hook:
    """What register() attaches to a model. `context` has the statistics and takes new options.

    Each bucket becomes one request, with every gradient under its parameter's name, so state does
    not depend on how DDP cuts the buckets. The library's thread works on the requests during the
    backward pass, and the last bucket waits for them all.
    """

    _reporter: Reporter | None = None

    def __init__(
        self, model: DistributedDataParallel, context: Context, scaler: Scaler | None
    ) -> None:
        self.context = context
        # A declared scale costs a second copy of the state, and a disabled scaler skips no step.
        self._scaler = scaler if getattr(scaler, "is_enabled", lambda: True)() else None
        self._model = weakref.proxy(model)  # which owns this hook
        self._names = parameter_names(model.module)
        for name, alias in aliases(model):
            context.add_alias(name, alias)
        context._check_globs(self._names.values())
        self._adam_check = AdamCheck(self._names)
        self._momentum = Momentum(context, self._names, sparse_parameters(model.module))
        self._accumulation = AccumulationCheck(self._momentum, self._names)
        self._group = model.process_group
        self._requests: list[Request] = []
        self._buckets: list[Bucket] = []
        self._gain = 1.0  # the shared loss scale over this rank's own
        self._may_be_unused = model.find_unused_parameters and not model.static_graph
        self._used: set[str] = set()  # on this rank, since the last reduction
        if self._may_be_unused:
            for parameter, name in self._names.items():
                if parameter.is_floating_point() or parameter.is_complex():
                    trainable = parameter.requires_grad  # a frozen one may thaw later
                    parameter.requires_grad_(True)
                    parameter.register_hook(partial(self._note_use, name))
                    parameter.requires_grad_(trainable)

    def stats(self) -> Stats:
        """This rank's totals."""
        return self.context.stats()

    @property
    def report(self) -> Report | None:
        """What report=only has found, from the fourth step on. It is the same on all ranks."""
        return self._reporter.report() if self._reporter else None

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Collective. All ranks' residuals and other state on rank 0, and an empty tensor elsewhere."""
        stream = io.BytesIO()
        self.context.save(stream)
        state = torch.from_numpy(numpy.frombuffer(stream.getbuffer(), numpy.uint8))
        return {"state": state.as_subclass(SavedState)}

    def load_state_dict(self, state: Mapping[str, torch.Tensor] | None) -> None:
        """Collective. Restores what state_dict() gave rank 0. Other ranks' arguments are ignored."""
        stream = None
        with self.context._checking():
            if self.context.rank == 0:
                if (
                    not isinstance(state, Mapping)
                    or "state" not in state
                    or not len(state["state"])
                ):
                    raise ArgumentError(
                        "this is not what the hook's state_dict() gave rank 0"
                    )
                stream = io.BytesIO(state["state"].cpu().numpy().data)
        self.context.load(stream)

    def _note_use(self, name: str, gradient: torch.Tensor | None) -> None:
        if gradient is not None:
            self._used.add(name)

    def _reduce(self, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        if bucket.index() == 0:
            self._check_join()
            self._declare_scale()
            self._momentum.begin_step()
        opened = self._open(bucket)
        self._buckets.append(opened)
        if opened.parameters:
            self._post(opened)
        if bucket.is_last():
            self._finish()
        return opened.future

    def _check_join(self) -> None:
        """DDP does not tell a hook how many ranks are still training."""
        if not getattr(self._model, "_divide_by_initial_world_size", True):
            raise ArgumentError(
                "the hook divides by all ranks; join with divide_by_initial_world_size=True"
            )

    def _declare_scale(self) -> None:
        if self._scaler is None:
            # A loaded checkpoint may be from a run that had a scaler.
            if not self.context._scale_is_declared and self.context.loss_scale != 1:
                self.context.set_loss_scale(1)
            return
        own = self._scaler.get_scale()
        scale = self._shared_scale(own)
        self._gain = scale / own if scale != own else 1.0
        if not self.context._scale_is_declared or scale != self.context.loss_scale:
            self.context.set_loss_scale(scale)

    def _shared_scale(self, own: float) -> float:
        """A joined rank's scaler stands still, so after a join() the ranks' scales may differ.

        With the largest, no result can overflow on its way back to one rank's own scale.
        """
        if not self._model._join_config.enable:  # it stays on after the block
            return own
        scales = numpy.zeros(self.context.size)
        scales[self.context.rank] = own if _is_in_backward_pass() else 0
        self.context.allreduce(None, scales)
        return float(scales.max())

    def _open(self, bucket: dist.GradBucket) -> Bucket:
        if not bucket.buffer().is_sparse:
            return DenseBucket(bucket, self._gain)
        if self._lacks_momentum(*bucket.parameters()):
            return DensifiedBucket(bucket, self._gain)
        return SparseBucket(bucket, self._gain, self._group)

    def _lacks_momentum(self, parameter: torch.Tensor) -> bool:
        """Whether a sparse gradient needs the library's. The ranks may see different optimizers."""
        if parameter not in self._momentum.of:
            return False
        has_its_own = numpy.array(
            parameter in self._momentum.has_its_own, numpy.float32
        )
        self.context.allreduce(None, has_its_own)
        return not has_its_own

    def _post(self, bucket: Bucket) -> None:
        names = [self._names[parameter] for parameter in bucket.parameters]
        used = self._used_anywhere(names) if self._may_be_unused else set(names)
        decays, scale = self._momentum.decays, self.context.loss_scale
        arrays = [
            (names[index], bucket.array(index, decays.get(parameter, 0) * scale))
            for index, parameter in enumerate(bucket.parameters)
            if names[index] in used
        ]
        self._requests.append(self.context.iallreduce_many(arrays, "mean"))

    def _used_anywhere(self, names: list[str]) -> set[str]:
        """DDP drops the result for a parameter that no rank used, and its residual would go with it."""
        users = numpy.array([name in self._used for name in names], numpy.float32)
        used_all = users.all()
        census = self.context.iallreduce_many([(None, users)])
        if used_all:  # then the answer is known, and the backward pass can go on
            self._requests.append(census)
            return set(names)
        census.wait()
        return {name for name, count in zip(names, users, strict=True) if count}

    def _finish(self) -> None:
        requests, buckets = self._requests, self._buckets
        self._requests, self._buckets = [], []
        self._used.clear()
        _wait_for_all(requests)
        self._end_step(buckets)
        for bucket in buckets:
            bucket.complete()
        if self.context.rank == 0:
            self._adam_check.after_step(self._tensor_stats)
            self._momentum.warn()

    def _end_step(self, buckets: list[Bucket]) -> None:
        """It costs a round trip. Where every step has the same names, the library sees the end."""
        with self.context._checking():
            self._accumulation.check()
        unseen = [bucket for bucket in buckets if isinstance(bucket, SparseBucket)]
        if (
            unseen or self._may_be_unused or self._momentum.of
        ):  # a refusal above needs a call
            self.context.end_step(not all(bucket.is_finite() for bucket in unseen))

    def _tensor_stats(self) -> dict[str, TensorStats]:
        context = self.context
        return {name: context.tensor_stats(name) for name in context.names()}


class IdleHook(Hook):
    """What register() returns on a single process, and under report=only. It is attached to nothing."""

    def __init__(self, module: torch.nn.Module, context: Context) -> None:
        self.context = context
        self._names = parameter_names(module)
        context._check_globs(every_name(module))
