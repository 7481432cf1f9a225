"""Carries a context's messages among the ranks of a PyTorch process group.

The ranks get Gloo connections of their own, so nothing here can interleave with the trainer's
collectives. Gloo tells of a finished transfer only to a thread that waits for it, so each peer has
one thread that sends and one that receives. They sleep while there is nothing to carry.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from ctypes import byref, c_int, c_size_t, c_void_p
from datetime import timedelta
from threading import Thread
from typing import Any

import torch
import torch.distributed as dist

from ._address import better_address
from ._errors import ArgumentError, Error, MPIError
from ._library import check, library
from ._rendezvous import CONNECTING, MeetingPlace

_FRAME_BYTES = 128 << 10  # the peer sees nothing of a frame until all has come
_POSTED_FRAMES = 32  # Gloo sends a frame only once it has heard of its receive
_FRAME_TAG, _UNUSED_TAG = 0, 1
_FOR_EVER = timedelta(days=36500)  # the options `stall` and `timeout` watch the calls
_CLOSING_SECONDS = 3.0
_IS_WRAPPER = hasattr(dist.ProcessGroup, "_get_backend")  # of back ends, in PyTorch 2


def members(group: dist.ProcessGroup) -> list[int]:
    """The group's ranks in the default group."""
    try:
        return [dist.get_global_rank(group, rank) for rank in range(group.size())]
    except (RuntimeError, ValueError) as error:
        raise ArgumentError(f"the process group is unusable: {error}") from None


def timeout_of(group: dist.ProcessGroup) -> float:
    """The seconds after which PyTorch gives up on a rank, or 0 if its back end does not say."""
    backends = map(group._get_backend, group._device_types) if _IS_WRAPPER else [group]
    for backend in backends:
        with suppress(AttributeError):
            return float(backend.options._timeout.total_seconds())
    return 0.0


def _connect(group: dist.ProcessGroup, store: dist.Store) -> Any:
    gloo, place = dist.ProcessGroupGloo, (store, group.rank(), group.size())
    try:
        if (address := better_address(group, store)) is None:
            return gloo(*place, CONNECTING)
        options = gloo._Options()
        options._devices = [gloo.create_device(hostname=address)]
        options._timeout = CONNECTING
        return gloo(*place, options)
    except RuntimeError as error:
        raise MPIError(
            f"the ranks cannot connect through Gloo: {error}. If a host has several "
            "networks, name the right interface in GLOO_SOCKET_IFNAME"
        ) from error


def _new_frame() -> torch.Tensor:
    """It takes memory only as far as it is written."""
    return torch.empty(_FRAME_BYTES, dtype=torch.uint8, device="cpu")


class Endpoint:
    """A gsq_endpoint, and the threads that connect it to its peers. Without a group it has none."""

    rank: int
    size: int

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        self._c = library()
        self.rank, self.size = (0, 1) if group is None else (group.rank(), group.size())
        self._gloo = None
        if group is not None and self.size > 1:
            # Gloo does not keep the store's Python half.
            self._store = MeetingPlace(members(group), self.rank)
            self._gloo = _connect(group, self._store)
        self.handle = c_void_p()
        check(self._c.gsq_endpoint_create(self.rank, self.size, byref(self.handle)))
        if group is not None:
            check(self._c.gsq_endpoint_set_timeout(self.handle, timeout_of(group)))
        self._threads = [
            (peer, Thread(target=self._run, args=(loop, peer), daemon=True))
            for peer in range(self.size)
            if peer != self.rank
            for loop in (self._receive, self._send)
        ]
        for _, thread in self._threads:
            thread.name = "gradsqueeze"
            thread.start()

    def give_up_after(self, seconds: float) -> None:
        """From then on, calls that wait for other ranks fail."""
        check(self._c.gsq_endpoint_close(self.handle, seconds))

    def close(self) -> None:
        """Once the context is gone. A thread left in Gloo would crash the interpreter's exit."""
        self.give_up_after(0)
        deadline = time.monotonic() + _CLOSING_SECONDS
        for peer, thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive():
                self._disconnect(peer)
                thread.join()
        self._c.gsq_endpoint_destroy(byref(self.handle))
        self._gloo = None

    def _disconnect(self, peer: int) -> None:
        """For a peer that does not answer. Gloo closes its connections when a wait runs out."""
        assert self._gloo is not None
        with suppress(RuntimeError):
            never = self._gloo.recv([_new_frame()], peer, _UNUSED_TAG)
            never.wait(timedelta(milliseconds=1))

    def _run(self, loop: Callable[[Any, int], None], peer: int) -> None:
        try:
            loop(self._gloo, peer)
        except (Error, RuntimeError, MemoryError) as error:
            reason = f"its connection has broken: {error}".encode(errors="replace")
            self._c.gsq_endpoint_lose(self.handle, peer, reason)

    def _send(self, gloo: Any, peer: int) -> None:
        frame, size = _new_frame(), c_size_t()
        arguments = self.handle, peer, frame.data_ptr(), _FRAME_BYTES, byref(size)
        while True:
            check(self._c.gsq_endpoint_take(*arguments))
            if not size.value:
                return
            gloo.send([frame[: size.value]], peer, _FRAME_TAG).wait(_FOR_EVER)

    def _receive(self, gloo: Any, peer: int) -> None:
        frames = [_new_frame() for _ in range(_POSTED_FRAMES)]
        posted = deque((f, gloo.recv([f], peer, _FRAME_TAG)) for f in frames)
        deliver, last = self._c.gsq_endpoint_deliver, c_int()
        while posted:
            frame, receive = posted.popleft()
            receive.wait(_FOR_EVER)
            check(
                deliver(self.handle, peer, frame.data_ptr(), _FRAME_BYTES, byref(last))
            )
            if last:
                return
            # If the connection has just closed, the frames that came before still count.
            with suppress(RuntimeError):
                posted.append((frame, gloo.recv([frame], peer, _FRAME_TAG)))
        raise MPIError("it was closed")
