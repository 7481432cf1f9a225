"""The hook for a model under FSDP2, with or without replicas."""

from __future__ import annotations

import socket
import zlib
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy
import torch
import torch.distributed as dist

from . import _fsdp_state
from ._adam import AdamCheck
from ._context import Context
from ._errors import ArgumentError, Error
from ._fsdp_comms import AllGather, ReduceScatter, wrap_fsdp
from ._fsdp_model import (
    Mesh,
    check_groups,
    keep_hook,
    mesh_of,
    names_of,
    parameter_groups,
)
from ._group import members
from ._hook import Hook, Scaler
from ._report import Reporter, ShardedJob
from ._sharded import warn_of_allgather
from ._stats import Stats

_SEED_OF_SHARDS = 2**52  # far from any that a person would choose


def _for_shards(options: str | None, mesh: Mesh) -> str | None:
    """A sum that met the rotation of one of its terms again would come out biased.

    So the first of two sums has a seed of its own, in a rule that no plain `seed` overrides.
    """
    if not (mesh.replicas and isinstance(options, str | None)):
        return options
    return f"{options or ''}\n*: seed={_SEED_OF_SHARDS + mesh.replicas.rank()}"


def _spans_hosts(context: Context) -> bool:
    hosts = numpy.zeros(context.size)
    hosts[context.rank] = zlib.crc32(socket.gethostname().encode())
    context.allreduce(None, hosts)
    return len(set(hosts)) > 1


class ShardedHook(Hook):
    """What register() attaches to a model under FSDP2.

    `shard_context` joins the ranks that divide the parameters, and `replica_context` those with
    the same shards; either is None if there are no others. `context` is the last that a gradient
    passes through. Each of FSDP's collectives becomes one blocking call, by parameter name.
    """

    def __init__(
        self,
        groups: list[Any],
        names: dict[Any, list[str]],
        mesh: Mesh,
        contexts: tuple[Context | None, Context | None],
        scaler: Scaler | None,
    ) -> None:
        self.shard_context, self.replica_context = shards, replicas = contexts
        self._contexts = [context for context in contexts if context]
        self.context = self._contexts[-1]
        self._mesh = mesh
        self._scaler = scaler if getattr(scaler, "is_enabled", lambda: True)() else None
        self._name_of = {parameter: every[0] for parameter, every in names.items()}
        for context in self._contexts:
            for name, *aliases in names.values():
                for alias in aliases:
                    context.add_alias(name, alias)
        self.context._check_globs(self._name_of.values())
        if not shards:
            warn_of_allgather(self.context, self._name_of.values())
        self._checked_version = -1
        self._check_options()
        # Within a host PyTorch's own reduce-scatter is fast, and the slow sum is still to come.
        self._scatters = bool(shards and (not replicas or _spans_hosts(shards)))
        self._reduced: set[Any] = set()  # completely, in the step under way
        self._has_begun = False
        self._nonfinite = 0
        self._sharded_adam_check: AdamCheck | None = None
        for group in groups:
            group._reduce_scatter_comm = ReduceScatter(self, group._reduce_scatter_comm)
            if shards:
                group._all_gather_comm = AllGather(self, shards, group)

    def set_options(self, options: str | None) -> None:
        """Collective. Replaces the options of both contexts."""
        if self.replica_context:
            self.replica_context.set_options(options)
        if self.shard_context:
            self.shard_context.set_options(_for_shards(options, self._mesh))
        self._check_options()

    def stats(self) -> Stats:
        """This rank's totals, over both contexts, and with any compressed all-gathers."""
        each = [vars(context.stats()) for context in self._contexts]
        totals = {key: sum(stats[key] for stats in each) for key in each[0]}
        return Stats(**totals | {"tensors": each[-1]["tensors"]})

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Collective. All ranks' state on the mesh's first rank, and an empty tensor elsewhere."""
        if not (self.shard_context and self.replica_context):
            return super().state_dict()
        self._conclude_step()
        return _fsdp_state.save(self._mesh, self.shard_context, self.replica_context)

    def load_state_dict(self, state: Mapping[str, torch.Tensor] | None) -> None:
        """Collective. Restores what state_dict() gave the first rank; only its argument counts."""
        self._conclude_step()
        if self.shard_context and self.replica_context:
            _fsdp_state.load(
                self._mesh, self.shard_context, self.replica_context, state
            )
        else:
            super().load_state_dict(state)
        self._nonfinite = self.context.stats().nonfinite

    def _names_of(self, parameters: list[Any]) -> list[str]:
        return [self._name_of[parameter] for parameter in parameters]

    def _check_options(self) -> None:
        """FSDP may reduce a gradient twice, or in parts, so only an optimizer sees whole steps."""
        if self._checked_version == self.context._options_version:
            return
        for name in self._name_of.values():
            if self.context._momentum(name):
                raise ArgumentError(
                    f"the options give '{name}' momentum, which the library cannot apply under "
                    "FSDP2. Leave it to the optimizer, with topk in place of dgc"
                )
        self._checked_version = self.context._options_version

    def _before_reducing(self, parameters: list[Any]) -> None:
        """As in the library, a step ends when a parameter comes again."""
        self._check_options()
        if not self._reduced.isdisjoint(parameters):
            self._conclude_step()
            self._check_optimizer()
        if not self._has_begun:
            self._declare_scale()
            self._has_begun = True

    def _conclude_step(self) -> None:
        """Inf in one shard reaches only its own replicas, but the trainer skips the step on all."""
        if self._has_begun and self.shard_context and self.replica_context:
            before, self._nonfinite = self._nonfinite, self.context.stats().nonfinite
            skipped = numpy.array(self._nonfinite > before, numpy.float32)
            self.shard_context.allreduce(None, skipped)
            for context in self._contexts if skipped else ():
                context.end_step(skipped=True)
        self._reduced.clear()
        self._has_begun = False

    def _declare_scale(self) -> None:
        scale = self._scaler.get_scale() if self._scaler else 1.0
        for context in self._contexts:
            is_declared = context._scale_is_declared
            if self._scaler is None and is_declared:  # by the program itself
                continue
            if scale != context.loss_scale or (self._scaler and not is_declared):
                context.set_loss_scale(scale)

    def _check_optimizer(self) -> None:
        if any(context.rank for context in self._contexts):
            return
        # Loading weights, or leaving the meta device, may replace parameters before the first step.
        if self._sharded_adam_check is None:
            names = {p.sharded_param: name for p, name in self._name_of.items()}
            self._sharded_adam_check = AdamCheck(names)
        self._sharded_adam_check.after_step(self._tensor_stats)


def _open(group: dist.ProcessGroup, comm: Any, options: str | None) -> Context:
    if isinstance(comm, dist.ProcessGroup):
        return Context(group, options)
    everyone = comm.Get_group()
    some = everyone.Incl(members(group))
    own = comm.Create_group(some)
    try:
        return Context(own, options)
    finally:
        for handle in own, some, everyone:
            handle.Free()


def _check_communicator(comm: Any) -> None:
    if isinstance(comm, dist.ProcessGroup):
        return
    in_torch = dist.get_rank(), dist.get_world_size()
    in_mpi = comm.Get_rank(), comm.Get_size()
    if in_torch != in_mpi:
        raise ArgumentError(
            "this process is rank {} of {} in PyTorch's default group, but {} of {} in MPI. Under "
            "FSDP2, comm must have that group's ranks, or be a process group".format(
                *in_torch, *in_mpi
            )
        )


def _close_quietly(context: Context) -> None:
    with suppress(Error):
        context.close()


def register(
    model: torch.nn.Module, options: str | None, scaler: Scaler | None, comm: Any
) -> ShardedHook | None:
    """Collective. None if the model's mesh has only this rank. `comm` chooses the transport."""
    groups = parameter_groups(model)
    wrap_fsdp()
    names = names_of(model, groups)
    check_groups(groups, names)
    mesh = mesh_of(groups, names)
    if not any(mesh):
        return None
    _check_communicator(comm)
    with ExitStack() as on_failure:
        shards = replicas = None
        if mesh.replicas:
            replicas = _open(mesh.replicas, comm, options)
            on_failure.callback(_close_quietly, replicas)
        if mesh.shards:
            shards = _open(mesh.shards, comm, _for_shards(options, mesh))
            on_failure.callback(_close_quietly, shards)
        reporter = None
        if (first := shards or replicas) and Reporter.is_wanted(first):
            job = ShardedJob(model, groups, names, mesh)
            reporter = Reporter(job, first, partial(_open, job.group, comm))
        taken = [] if reporter else groups  # a report leaves FSDP its own collectives
        hook = ShardedHook(taken, names, mesh, (shards, replicas), scaler)
        hook._reporter = reporter
        keep_hook(groups, hook)
        on_failure.pop_all()
    return hook
