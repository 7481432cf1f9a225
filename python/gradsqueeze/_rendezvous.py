"""Where the ranks of a process group meet, in PyTorch's store, to open connections of their own.

new_group() would need all ranks of the job, and a collective on NCCL would need a device.
"""

import hashlib
import time
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from ._errors import MPIError

CONNECTING = timedelta(minutes=30)
_POLL_SECONDS = 0.005


def _store() -> dist.Store:
    return dist.distributed_c10d._get_default_store()


def _name_of(members: list[int]) -> str:
    return f"gradsqueeze/{hashlib.sha256(str(members).encode()).hexdigest()}"


def _count_arrival(name: str, rank: int, step: int = 1) -> int:
    return _store().add(f"{name}/arrivals of {rank}", step)


def _announce_turn(name: str, size: int) -> int:
    """A rank's latest arrival may be a dead process's, so this answers until the rank confirms."""
    turn, missing = _count_arrival(name, 0), list(range(1, size))
    deadline = time.monotonic() + CONNECTING.total_seconds()
    while missing:
        if time.monotonic() > deadline:
            raise MPIError(f"rank {missing[0]} has not come to connect in {CONNECTING}")
        for rank in missing:
            arrival = _count_arrival(name, rank, step=0)
            _store().set(f"{name}/turn for {rank} at {arrival}", str(turn))
        time.sleep(_POLL_SECONDS)
        missing = [r for r in missing if not _store().add(f"{name}/{turn}/has {r}", 0)]
    return turn


def _learn_turn(name: str, rank: int) -> int:
    key = f"{name}/turn for {rank} at {_count_arrival(name, rank)}"
    try:
        _store().wait([key], CONNECTING)
    except RuntimeError as error:
        raise MPIError(f"rank 0 has not come to connect: {error}") from error
    turn = int(_store().get(key))
    _store().add(f"{name}/{turn}/has {rank}", 1)
    return turn


class MeetingPlace(dist.Store):
    """Collective. Keys that only these ranks use, and only this once.

    Rank 0 numbers the meetings. The ranks cannot each count them, because the store outlives a
    restart by torchrun, and a rank may have died before it came to the last one.

    Gloo never lets go of a store, so this one holds no other. PyTorch's has to end with its process
    group, or the next group at the same port would find the addresses of the last.
    """

    def __init__(self, members: list[int], rank: int) -> None:
        super().__init__()
        name = _name_of(members)
        turn = _learn_turn(name, rank) if rank else _announce_turn(name, len(members))
        self._prefix = f"{name}/{turn}/"

    def set(self, key: str, value: Any) -> None:
        _store().set(self._prefix + key, value)

    def get(self, key: str) -> bytes:
        return _store().get(self._prefix + key)

    def wait(self, keys: list[str], timeout: timedelta = CONNECTING) -> None:
        _store().wait([self._prefix + key for key in keys], timeout)
