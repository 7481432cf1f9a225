"""Compresses the gradients of PyTorch's DistributedDataParallel.

gradsqueeze.torch.init_process_group()
model = DistributedDataParallel(model)
gradsqueeze.torch.register(model, "int8")
"""

# No postponed annotations here: DDP compares the hook's annotations with its own classes.
import io
import os
import socket
import weakref
from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

from . import _exit
from ._adam import AdamCheck
from ._context import Context, Request
from ._errors import ArgumentError, Error, MPIError
from ._tensors import check_device

if TYPE_CHECKING:
    from mpi4py import MPI

__all__ = ["Hook", "Scaler", "init_process_group", "register"]

_Gradients = list[tuple[str, torch.Tensor]]


class Scaler(Protocol):
    """torch.amp.GradScaler, or anything else that knows the loss scale."""

    def get_scale(self) -> float: ...


def _or_world(comm: "MPI.Comm | None") -> "MPI.Comm":
    from mpi4py import MPI

    return MPI.COMM_WORLD if comm is None else comm


def _check_launcher() -> None:
    """Under another launcher each process is an MPI job of its own, and would train alone."""
    from mpi4py import MPI

    if MPI.COMM_WORLD.Get_size() > 1:
        return
    for variable in "WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE":
        size = os.environ.get(variable, "")
        if size.isdecimal() and int(size) > 1:
            raise MPIError(
                f"{variable} is {size}, but MPI has only this process. Launch with the "
                f"mpirun of {MPI.get_vendor()[0]}, which mpi4py uses, and not with torchrun"
            )


def init_process_group(
    comm: "MPI.Comm | None" = None, timeout: timedelta = timedelta(minutes=30)
) -> None:
    """Collective. Starts PyTorch's default process group, on Gloo, with the ranks of comm.

    They meet at rank 0's host name and a free port, or at its MASTER_ADDR and MASTER_PORT.
    """
    comm = _or_world(comm)
    _exit.guard()
    _check_launcher()
    rank, size = comm.Get_rank(), comm.Get_size()
    hosts = comm.allgather(socket.gethostname())
    if rank == 0:
        host = os.environ.get("MASTER_ADDR") or (
            hosts[0] if len(set(hosts)) > 1 else "127.0.0.1"
        )
        port = int(os.environ.get("MASTER_PORT") or 0)
        store = dist.TCPStore(host, port, size, True, timeout, wait_for_workers=False)
        comm.bcast((host, store.port))
    else:
        host, port = comm.bcast(None)
        store = dist.TCPStore(host, port, size, False, timeout)
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=size, timeout=timeout
    )


def _views(bucket: dist.GradBucket) -> list[torch.Tensor]:
    """Each parameter's part of a dense bucket, in real numbers."""
    parameters, buffer = bucket.parameters(), bucket.buffer()
    if not parameters[0].is_complex():
        return list(bucket.gradients())
    # DDP stores these as pairs of reals, and gradients() then covers only half of each.
    pairs = torch.view_as_real(buffer) if buffer.is_complex() else buffer.view(-1, 2)
    parts = pairs.split([parameter.numel() for parameter in parameters])
    return [part.view(*p.shape, 2) for part, p in zip(parts, parameters, strict=True)]


class Hook:
    """What register() attaches to a model. `context` has the statistics and takes new options.

    Each bucket becomes one request, with every gradient under its parameter's name, so state does
    not depend on how DDP cuts the buckets. The library's thread works on the requests during the
    backward pass, and the last bucket waits for them all.
    """

    def __init__(
        self, model: DistributedDataParallel, context: Context, scaler: Scaler | None
    ) -> None:
        self.context = context
        self._scaler = scaler
        self._model = weakref.proxy(model)  # which owns this hook
        # Rules and checkpoints must not depend on which modules torch.compile has wrapped.
        self._names = {
            parameter: name.replace("_orig_mod.", "")
            for name, parameter in model.module.named_parameters()
        }
        self._adam_check = AdamCheck(self._names)
        self._group = model.process_group
        self._requests: list[Request] = []
        self._results: list[
            tuple[torch.futures.Future[torch.Tensor], torch.Tensor]
        ] = []
        self._may_be_unused = model.find_unused_parameters and not model.static_graph
        self._used: set[str] = set()  # on this rank, since the last reduction
        if self._may_be_unused:
            for parameter, name in self._names.items():
                if parameter.is_floating_point() or parameter.is_complex():
                    trainable = parameter.requires_grad  # a frozen one may thaw later
                    parameter.requires_grad_(True)
                    parameter.register_hook(partial(self._note_use, name))
                    parameter.requires_grad_(trainable)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Collective. All ranks' residuals and other state on rank 0, and an empty tensor elsewhere."""
        stream = io.BytesIO()
        self.context.save(stream)
        return {
            "state": torch.from_numpy(numpy.frombuffer(stream.getbuffer(), numpy.uint8))
        }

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
                stream = io.BytesIO(state["state"].numpy().data)
        self.context.load(stream)

    def _note_use(self, name: str, gradient: torch.Tensor | None) -> None:
        if gradient is not None:
            self._used.add(name)

    def _reduce(self, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        if bucket.index() == 0:
            self._check_join()
            self._declare_scale()
        future: torch.futures.Future[torch.Tensor]
        if bucket.buffer().is_sparse:
            future = allreduce_hook(self._group, bucket)
        else:
            names = [self._names[parameter] for parameter in bucket.parameters()]
            gradients = list(zip(names, _views(bucket), strict=True))
            if self._may_be_unused:
                gradients = self._used_anywhere(gradients)
            self._requests.append(self.context.iallreduce_many(gradients, "mean"))
            future = torch.futures.Future()
            self._results.append((future, bucket.buffer()))
        if bucket.is_last():
            self._finish()
        return future

    def _check_join(self) -> None:
        """DDP does not tell a hook how many ranks are still training."""
        if not getattr(self._model, "_divide_by_initial_world_size", True):
            raise ArgumentError(
                "the hook divides by all ranks; join with divide_by_initial_world_size=True"
            )

    def _declare_scale(self) -> None:
        declared = self.context._loss_scale
        if self._scaler is not None:
            scale = self._scaler.get_scale()
        else:  # a loaded checkpoint may be from a run that had a scaler
            scale = declared or 1.0
        if scale != declared:
            self.context.set_loss_scale(scale)

    def _used_anywhere(self, gradients: _Gradients) -> _Gradients:
        """DDP drops the result for a parameter that no rank used, and its residual would go with it."""
        users = numpy.array(
            [name in self._used for name, _ in gradients], numpy.float32
        )
        used_all = users.all()
        census = self.context.iallreduce_many([(None, users)])
        if used_all:  # then the answer is known, and the backward pass can go on
            self._requests.append(census)
            return gradients
        census.wait()
        return [pair for pair, count in zip(gradients, users, strict=True) if count]

    def _finish(self) -> None:
        requests, results, errors = self._requests, self._results, []
        self._requests, self._results = [], []
        self._used.clear()
        for request in requests:
            try:
                request.wait()
            except Error as error:
                errors.append(error)
        if errors:
            raise errors[0]
        for future, buffer in results:
            future.set_result(buffer)
        if self.context.rank == 0:
            self._adam_check.after_step(self._codecs)

    def _codecs(self) -> dict[str, str]:
        context = self.context
        return {name: context.tensor_stats(name).codec for name in context.names()}


def _check_model(model: Any, comm: "MPI.Comm") -> None:
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            check_device(name.removeprefix("module."), parameter)
    if not isinstance(model, DistributedDataParallel):
        raise ArgumentError(
            f"the model is a {type(model).__name__}; wrap it in DistributedDataParallel first"
        )
    if model._get_ddp_logging_data().get("comm_hook"):
        raise ArgumentError("the model already has a communication hook")
    if getattr(model, "skip_all_reduce_unused_params", False):
        raise ArgumentError(
            "the hook needs every bucket; turn skip_all_reduce_unused_params off"
        )
    if getattr(model, "_use_python_reducer", False):
        raise ArgumentError(
            "the hook needs DDP's buckets; optimize_ddp must not be 'python_reducer'"
        )
    in_torch = (
        dist.get_rank(model.process_group),
        dist.get_world_size(model.process_group),
    )
    in_mpi = comm.Get_rank(), comm.Get_size()
    if in_torch != in_mpi:
        raise ArgumentError(
            "this process is rank {} of {} in the model's process group, but {} of {} in MPI. "
            "Launch with mpirun, and pass a communicator of the same ranks".format(
                *in_torch, *in_mpi
            )
        )


def register(
    model: DistributedDataParallel,
    options: str | None = None,
    *,
    scaler: Scaler | None = None,
    comm: "MPI.Comm | None" = None,
) -> Hook:
    """Collective. From now on the model's gradients are averaged through gradsqueeze.

    Globs in the options match the names of model.module.named_parameters(). Pass the GradScaler if
    there is one, so that residuals follow its scale. comm has the ranks of the model's process group.
    """
    comm = _or_world(comm)
    context = Context(comm, options)
    try:
        with context._checking():
            model = getattr(model, "_orig_mod", model)  # inside torch.compile's wrapper
            _check_model(model, comm)
        context.forget()  # any collective call would do, to hear of another rank's refusal
    except Error:
        context.close()
        raise
    hook = Hook(model, context, scaler)
    model.register_comm_hook(hook, Hook._reduce)
    # Only the Python reducer reads this list, and a context in it would break deepcopy and pickle.
    getattr(model, "_comm_hooks", []).clear()
    return hook
