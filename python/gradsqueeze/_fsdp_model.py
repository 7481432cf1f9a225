"""What the hook needs of a model under FSDP2: its groups of parameters, their names, and its mesh.

PyTorch has no public way to ask for these, so this reads the objects that fully_shard() has made.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from ._errors import ArgumentError
from ._group import members
from ._model import _WRAPPERS, _uncompiled
from ._tensors import check_device

PACKAGE = "torch.distributed.fsdp._fully_shard"
_OLDEST = "2.13"
_HOOK = "_gradsqueeze_hook"  # an attribute of FSDP's groups of parameters


class Mesh(NamedTuple):
    """Each group is None if it would have just this rank."""

    shards: dist.ProcessGroup | None  # the ranks that divide a parameter among them
    replicas: dist.ProcessGroup | None  # the ranks that have the same shard


def _states(model: torch.nn.Module) -> list[Any]:
    """fully_shard() gives a module a subclass with this method. Several modules may share a state."""
    modules: Any = model.modules() if isinstance(model, torch.nn.Module) else ()
    found = (
        m._get_fsdp_state() for m in modules if hasattr(type(m), "_get_fsdp_state")
    )
    return list(dict.fromkeys(found))


def is_sharded(model: torch.nn.Module) -> bool:
    return bool(_states(model))


def _is_from(comm: object, package: str) -> bool:
    return type(comm).__module__.startswith(f"{package}.")


def parameter_groups(model: torch.nn.Module) -> list[Any]:
    """FSDP's, each of which has one reduce-scatter and one all-gather, and no hook yet."""
    states = _states(model)
    if not all(hasattr(state, "_fsdp_param_groups") for state in states):
        raise ArgumentError(
            f"FSDP2 needs PyTorch {_OLDEST} or later, and this is {torch.__version__}"
        )
    groups = [group for state in states for group in state._fsdp_param_groups]
    if not groups:
        raise ArgumentError("fully_shard() has taken none of the model's parameters")
    free = [g for g in groups if not _is_from(g._reduce_scatter_comm, __package__)]
    if not free:
        raise ArgumentError("the model is registered already")
    return free


def names_of(model: torch.nn.Module, groups: list[Any]) -> dict[Any, list[str]]:
    """For each of FSDP's parameters, the name that owns its state, and then its other names."""
    owners = {}
    for parameter in (p for group in groups for p in group.fsdp_params):
        info = parameter._module_info
        modules = info.module, *info.shared_modules
        keys = info.param_name, *info.shared_param_names
        owners.update(dict.fromkeys(zip(modules, keys, strict=True), parameter))
    names: dict[Any, list[str]] = defaultdict(list)
    for path, module in model.named_modules(remove_duplicate=False):
        for key in module._parameters:
            if parameter := owners.get((module, key)):
                place = _uncompiled(f"{path}.{key}" if path else key)
                names[parameter] += place, _WRAPPERS.sub("", place)
    if outside := [p for p in owners.values() if p not in names]:
        raise ArgumentError(
            f"a parameter '{outside[0]._module_info.param_name}' is sharded together with the "
            "model's, but is not in it; register the module that holds them all"
        )
    return {p: list(dict.fromkeys(every)) for p, every in names.items()}


def _mesh_of(group: Any) -> Mesh:
    kinds = "shard_process_group", "replicate_process_group"
    found = (getattr(group.mesh_info, kind, None) for kind in kinds)
    return Mesh(*(each if each and each.size() > 1 else None for each in found))


def _describe(mesh: Mesh) -> str:
    shards, replicas = (
        members(group) if group else [dist.get_rank()] for group in mesh
    )
    return f"shards on the ranks {shards} and replicas on {replicas}"


def mesh_of(groups: list[Any], names: dict[Any, list[str]]) -> Mesh:
    """Checks that all groups have the same."""
    first = {
        _describe(_mesh_of(group)): names[group.fsdp_params[0]][0]
        for group in reversed(groups)
    }
    if len(first) > 1:
        cases = ", but ".join(f"'{name}' has {mesh}" for mesh, name in first.items())
        raise ArgumentError(
            f"the hook takes one mesh: {cases}. Register the inner module first"
        )
    return _mesh_of(groups[0])


def _custom_reduction(group: Any) -> Any:
    comms = group._reduce_scatter_comm, getattr(group, "_all_reduce_comm", None)
    return next((comm for comm in comms if comm and not _is_from(comm, PACKAGE)), None)


def present_hook(model: torch.nn.Module) -> object:
    """A custom reduction of the program's, or else our hook if that has the whole model, or None."""
    states = _states(model)
    groups = [g for state in states for g in getattr(state, "_fsdp_param_groups", ())]
    comms = [_custom_reduction(group) for group in groups]
    if foreign := [comm for comm in comms if comm and not _is_from(comm, __package__)]:
        return foreign[0]
    hooks = [getattr(group, _HOOK, None) for group in groups]
    return hooks[0] if hooks and all(hooks) else None


def keep_hook(groups: list[Any], hook: object) -> None:
    """That of report=only has no collective in the model, and must live as long all the same."""
    for group in groups:
        setattr(group, _HOOK, hook)


def check_groups(groups: list[Any], names: dict[Any, list[str]]) -> None:
    """Local."""
    for group in groups:
        name = names[group.fsdp_params[0]][0]
        check_device(name, group)
        if comm := _custom_reduction(group):
            raise ArgumentError(
                f"the module of '{name}' already reduces with {type(comm).__name__}"
            )
