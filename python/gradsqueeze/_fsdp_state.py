"""A checkpoint of the hook under HSDP, where each row and each column of the mesh has a context.

It is a ZIP archive of their checkpoints. "shards/R" is that of the ranks that make up replica R, and
"replicas/S" that of the ranks that hold shard S.
"""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy
import torch
import torch.distributed as dist

from ._context import Context
from ._errors import ArgumentError
from ._fsdp_model import Mesh
from ._saved_state import SavedState


def _first(group: Any) -> int:
    return dist.get_global_rank(group, 0)


def _gather(context: Context, group: Any) -> list[Any]:
    """From each context's first rank. These form `group`, whose own first rank gets the list."""
    stream = io.BytesIO()
    context.save(stream)
    if context.rank != 0:
        return []
    parts: list[Any] = [None] * group.size() if group.rank() == 0 else []
    dist.gather_object(stream.getvalue(), parts or None, _first(group), group)
    return parts


def save(mesh: Mesh, shards: Context, replicas: Context) -> dict[str, torch.Tensor]:
    parts = {
        "shards": _gather(shards, mesh.replicas),
        "replicas": _gather(replicas, mesh.shards),
    }
    stream = io.BytesIO()
    if shards.rank == replicas.rank == 0:
        with ZipFile(stream, "w") as archive:
            for kind, each in parts.items():
                for index, part in enumerate(each):
                    archive.writestr(ZipInfo(f"{kind}/{index}"), part)
    state = torch.from_numpy(numpy.frombuffer(stream.getbuffer(), numpy.uint8))
    return {"state": state.as_subclass(SavedState)}


def _unpack(state: Any, counts: dict[str, int]) -> Mapping[str, list[Any]]:
    """Each part is its bytes, or else they all are the reason why the state is unusable."""
    wanted = {kind: [f"{kind}/{i}" for i in range(n)] for kind, n in counts.items()}
    try:
        with ZipFile(io.BytesIO(state["state"].cpu().numpy().data)) as archive:
            if archive.namelist() == [n for names in wanted.values() for n in names]:
                return {
                    k: list(map(archive.read, names)) for k, names in wanted.items()
                }
        reason = "the hook's state was saved on a mesh of another shape"
    except (BadZipFile, LookupError, TypeError, AttributeError):
        reason = (
            "this is not what the hook's state_dict() gave the first rank under HSDP"
        )
    return {kind: [reason] * n for kind, n in counts.items()}


def _scatter(context: Context, group: Any, parts: list[Any] | None) -> None:
    own: list[Any] = [None]
    if context.rank == 0:
        dist.scatter_object_list(own, parts, _first(group), group)
    with context._checking():
        if isinstance(own[0], str):
            raise ArgumentError(own[0])
    context.load(own[0] and io.BytesIO(own[0]))


def load(mesh: Mesh, shards: Context, replicas: Context, state: Any) -> None:
    counts = {"shards": replicas.size, "replicas": shards.size}
    parts = _unpack(state, counts) if shards.rank == replicas.rank == 0 else {}
    _scatter(shards, mesh.replicas, parts.get("shards"))
    _scatter(replicas, mesh.shards, parts.get("replicas"))
