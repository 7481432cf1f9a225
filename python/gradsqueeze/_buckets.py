"""DDP's buckets, as arrays that the library takes."""

from contextlib import nullcontext

import torch
import torch.distributed as dist

from ._tensors import MAX_DIMS


def _parts(bucket: dist.GradBucket) -> list[torch.Tensor]:
    """Each parameter's memory in a dense bucket, in real numbers, viewed as if it were row-major."""
    parameters, buffer = bucket.parameters(), bucket.buffer()
    if not parameters[0].is_complex():
        return list(bucket.gradients())
    # DDP stores these as pairs of reals, and gradients() then covers only half of each.
    pairs = torch.view_as_real(buffer) if buffer.is_complex() else buffer.view(-1, 2)
    parts = pairs.split([parameter.numel() for parameter in parameters])
    return [part.view(*p.shape, 2) for part, p in zip(parts, parameters, strict=True)]


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _as_laid_out(part: torch.Tensor, parameter: torch.Tensor) -> torch.Tensor:
    """DDP gives a gradient the strides of its parameter, unless those leave gaps."""
    if parameter.is_contiguous():
        return part
    model = _real(parameter.detach())
    order = sorted(range(model.ndim), key=model.stride, reverse=True)
    if not model.permute(order).is_contiguous():
        return part
    return part.as_strided(model.shape, model.stride())


def _has_whole_rows(gradient: torch.Tensor) -> bool:
    """Codecs see rows along the first dimension above 1. Within a row any order will do."""
    axis = next(axis for axis, size in enumerate(gradient.shape) if size > 1)
    return gradient.stride(axis) * gradient.shape[axis] == gradient.numel()


def _folded(array: torch.Tensor) -> torch.Tensor:
    return array.flatten(MAX_DIMS - 1) if array.ndim > MAX_DIMS else array


class Bucket:
    """One bucket in one step. `future` is for DDP, and complete() gives it the result.

    `gain` takes the gradients from this rank's loss scale to the one that the ranks share.
    """

    def __init__(self, bucket: dist.GradBucket, gain: float) -> None:
        self.parameters: list[torch.Tensor] = bucket.parameters()
        self._buffer = buffer = bucket.buffer()
        self._gain = gain
        # DDP filled the bucket on this stream, and the last bucket's may be another.
        self._stream = (
            torch.cuda.current_stream(buffer.device) if buffer.is_cuda else None
        )
        self.future: torch.futures.Future[torch.Tensor] = torch.futures.Future(
            devices=[buffer.device] if buffer.is_cuda else None
        )
        if gain != 1:
            buffer.mul_(gain)

    def array(self, index: int, decay: float) -> torch.Tensor:
        """What the library reduces for a parameter: its gradient plus `decay` times itself."""
        raise NotImplementedError

    def _result(self) -> torch.Tensor:
        raise NotImplementedError

    def complete(self) -> None:
        """The library has finished, on the GPU too. The future covers the work that is queued here."""
        on_gpu = self._stream is not None
        with torch.cuda.stream(self._stream) if on_gpu else nullcontext():
            result = self._result()
            if self._gain != 1:
                result = result.div_(self._gain)
            # A future finds the memory of a sparse tensor only if it is coalesced.
            self.future.set_result(result.coalesce() if result.is_sparse else result)


class DenseBucket(Bucket):
    def __init__(self, bucket: dist.GradBucket, gain: float) -> None:
        super().__init__(bucket, gain)
        self._parts = _parts(bucket)
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []

    def array(self, index: int, decay: float) -> torch.Tensor:
        part, parameter = self._parts[index], self.parameters[index]
        gradient = _as_laid_out(part, parameter)
        if decay:
            gradient.add_(_real(parameter.detach()), alpha=decay)
        if gradient is part or _has_whole_rows(gradient):
            return _folded(part)
        copy = gradient.contiguous()
        self._copies.append((gradient, copy))
        # Old checkpoints hold its state in memory's order. A shape of its own makes that start afresh.
        return _folded(copy.unsqueeze(1))

    def _result(self) -> torch.Tensor:
        for gradient, copy in self._copies:
            gradient.copy_(copy)
        return self._buffer


class DensifiedBucket(Bucket):
    """A sparse gradient that goes through the library, as a dense one."""

    _dense: torch.Tensor | None = None  # stays so if no rank used the parameter

    def array(self, index: int, decay: float) -> torch.Tensor:
        self._dense = self._buffer.to_dense().contiguous()
        # SGD has no weight decay for sparse gradients.
        return _folded(_real(self._dense))

    def _result(self) -> torch.Tensor:
        if self._dense is None:
            return self._buffer
        return self._dense.to_sparse(self._buffer.sparse_dim())


class SparseBucket(Bucket):
    """A sparse gradient that the process group averages."""

    def __init__(
        self, bucket: dist.GradBucket, gain: float, group: dist.ProcessGroup
    ) -> None:
        super().__init__(bucket, gain)
        self.parameters = []
        share = self._buffer.div_(group.size())
        self._sum = dist.all_reduce(share, group=group, async_op=True).get_future()

    def is_finite(self) -> bool:
        return bool(self._result()._values().isfinite().all())

    def _result(self) -> torch.Tensor:
        return self._sum.wait()[0]
