"""Contexts and requests."""

from __future__ import annotations

import ctypes
import itertools
import os
import sys
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_double, c_int, c_uint64, c_void_p
from functools import partial
from typing import IO, TYPE_CHECKING, Any, Literal, TypeAlias

from . import _exit, _export, _launcher, _stats
from ._cuda import Stream
from ._errors import BY_STATUS, ArgumentError, Error, MPIError, TimedOutError
from ._library import (
    Transfer,
    c_communicator,
    c_text,
    check,
    library,
    start_mpi,
    why_no_mpi,
)
from ._sharded import ShardedCalls
from ._stats import Stats, TensorStats
from ._tensors import Array, Batch, Named

if TYPE_CHECKING:
    from mpi4py import MPI
    from torch.distributed import ProcessGroup
    from typing_extensions import Self  # Python 3.10 lacks it

    from ._group import Endpoint

Op: TypeAlias = Literal["sum", "mean"]
File: TypeAlias = str | os.PathLike[str] | IO[bytes] | None


def _c_op(op: object) -> int:
    if op not in ("sum", "mean"):
        raise ArgumentError(f"op must be 'sum' or 'mean', not {op!r:.200}")
    return int(op == "mean")


def _reason(error: Exception) -> bytes:
    text = str(error) if isinstance(error, Error) else repr(error)
    return text.encode(errors="replace")


def _is_process_group(comm: object) -> bool:
    """A program that has one has imported PyTorch."""
    return isinstance(
        comm, getattr(sys.modules.get("torch.distributed"), "ProcessGroup", ())
    )


def _default_group() -> ProcessGroup | None:
    """PyTorch's, in a job that MPI knows nothing of."""
    dist = sys.modules.get("torch.distributed")
    if dist is None or not dist.is_available() or not dist.is_initialized():
        return None
    size = dist.get_world_size()
    if _launcher.uses_mpi(size) or (size == 1 and not why_no_mpi()):
        return None
    group: ProcessGroup = dist.group.WORLD
    return group


class Request:
    """A reduction under way. Its arrays belong to the library until it has finished."""

    def __init__(self, context: Context) -> None:
        self._handle = c_void_p()
        self._batch: Batch | None = None
        self._lock = threading.Lock()
        self._context = context

    def wait(self) -> None:
        """Finishes the reduction. Its error, if any, is raised once, here or by test()."""
        with self._lock:
            self._conclude(library().gsq_wait(byref(self._handle)))

    def test(self) -> bool:
        """Whether the reduction has finished. Does not block."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            done = c_int()
            self._conclude(library().gsq_test(byref(self._handle), byref(done)))
            return bool(done)
        finally:
            self._lock.release()

    def _conclude(self, status: int) -> None:
        if not self._handle:
            self._release(status)
        check(status)

    def _release(self, status: int) -> None:
        self._context._note_end(self._batch, status)
        self._context._requests.discard(self)
        self._batch = None


class Context(ShardedCalls):
    """Compressed reductions among the ranks of an mpi4py communicator or a PyTorch process group.

    The default is COMM_WORLD, or PyTorch's default group in a job that MPI did not launch.

    Every rank makes the same calls in the same order, one thread at a time; only statistics,
    `step` and `loss_scale` are local. If one rank's argument is bad, all raise the same exception, no array
    changes, and the context goes on working.
    """

    rank: int
    size: int

    def __init__(
        self, comm: MPI.Comm | ProcessGroup | None = None, options: str | None = None
    ) -> None:
        self._handle = c_void_p()
        self._endpoint: Endpoint | None = None
        self._requests: set[Request] = set()
        self._broken = False  # by an MPIError or a TimedOutError
        self._options_version = 0
        self._scale_is_declared = False  # a load brings its own
        self._connect(_default_group() if comm is None else comm, options)

    def _connect(self, comm: Any, options: str | None) -> None:
        if _is_process_group(comm):
            self._connect_group(comm, options)
        else:
            self._connect_mpi(comm, options)

    def _connect_mpi(self, comm: MPI.Comm | None, options: str | None) -> None:
        start_mpi()
        from mpi4py import MPI

        self._c = library()
        comm = MPI.COMM_WORLD if comm is None else comm
        c_comm = c_communicator(comm)
        if complaint := _launcher.complaint(comm):
            warnings.warn(complaint, RuntimeWarning, stacklevel=4)
        self._create(partial(self._c.gsq_create, c_comm), options)
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        _exit.guard()
        _exit.closers.append(self.close)

    def _connect_group(self, group: ProcessGroup | None, options: str | None) -> None:
        from ._group import Endpoint

        self._c = library()
        self._endpoint = endpoint = Endpoint(group)
        try:
            self._create(partial(self._c.gsq_create_on, endpoint.handle), options)
        except BaseException:
            endpoint.close()
            raise
        self.rank, self.size = endpoint.rank, endpoint.size
        _exit.guard_groups()
        _exit.group_closers[self.close] = endpoint.give_up_after

    def _create(self, create: Callable[..., int], options: str | None) -> None:
        try:
            text = c_text(options, "options")
        except ArgumentError:
            create(None, None)  # fails on every rank, so none waits
            raise
        check(create(text, byref(self._handle)))

    def close(self) -> None:
        """Finishes pending requests and frees the context. Closing again does nothing."""
        if not self._handle:
            return
        if self._endpoint is None:
            _exit.closers.remove(self.close)
        else:
            del _exit.group_closers[self.close]
        status = self._c.gsq_destroy(byref(self._handle))
        if self._endpoint is not None:
            self._endpoint.close()
        for request in self._requests.copy():
            request._handle.value = None  # the library has freed it
            request._release(status)
        check(status)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, _kind: object, error: BaseException | None, _trace: object
    ) -> None:
        # An exception may be this rank's alone, and waiting for the rest would hide it.
        if error is None:
            self.close()

    def allreduce(
        self,
        name: str | None,
        array: Array,
        op: Op = "sum",
        *,
        stream: Stream | None = None,
    ) -> None:
        """Reduces an array in place. The name selects the rules and owns the state; None is exact.

        GPU memory is read after the work that `stream` holds, by default PyTorch's current one, and
        after that of a stream that the array names. The result is then ready for any stream.
        """
        self.allreduce_many([(name, array)], op, stream=stream)

    def allreduce_many(
        self, tensors: Named, op: Op = "sum", *, stream: Stream | None = None
    ) -> None:
        """Reduces a dict of arrays, or pairs of name and array, as one pipelined operation."""
        with self._checking() as ctx:
            c_op, batch = _c_op(op), self._prepare(tensors, stream)
        status = self._c.gsq_allreduce_many(
            ctx, batch.descriptors, len(batch.descriptors), c_op
        )
        self._note_end(batch, status)
        check(status)

    def iallreduce_many(
        self, tensors: Named, op: Op = "sum", *, stream: Stream | None = None
    ) -> Request:
        """The same without blocking. Errors, a bad array included, arrive through the request."""
        ctx = self._open_handle()
        try:
            c_op, batch = _c_op(op), self._prepare(tensors, stream)
        except Exception as error:  # noqa: BLE001 - whatever it is, the other ranks must hear
            return self._post(partial(self._c.gsq_refuse, ctx, _reason(error)), None)
        start = partial(
            self._c.gsq_iallreduce_many,
            ctx,
            batch.descriptors,
            len(batch.descriptors),
            c_op,
        )
        return self._post(start, batch)

    def set_options(self, options: str | None) -> None:
        """Replaces the options. Residuals are kept."""
        with self._checking() as ctx:
            text = c_text(options, "options")
        check(self._c.gsq_set_options(ctx, text))
        self._options_version += 1

    def set_loss_scale(self, scale: float) -> None:
        """Declares that gradients arrive multiplied by scale, and rescales the state."""
        with self._checking() as ctx:
            scale = float(scale)
        check(self._c.gsq_set_loss_scale(ctx, scale))
        self._scale_is_declared = True

    @property
    def loss_scale(self) -> float:
        """As last declared or loaded."""
        scale = c_double()
        check(self._c.gsq_get_loss_scale(self._open_handle(), byref(scale)))
        return scale.value

    def end_step(self, skipped: bool = False) -> None:
        """Ends a training step. It is undone if a named array was not finite, or if `skipped`."""
        with self._checking() as ctx:
            skipped = bool(skipped)
        check(self._c.gsq_end_step(ctx, skipped))

    def add_alias(self, name: str, alias: str) -> None:
        """From now on the rules that match `alias` apply to `name` too."""
        with self._checking() as ctx:
            texts = c_text(name, "a name"), c_text(alias, "an alias")
        check(self._c.gsq_add_alias(ctx, *texts))
        self._options_version += 1

    def forget(self, name: str | None = None) -> None:
        """Drops the state and statistics of one name, or of all."""
        with self._checking() as ctx:
            text = c_text(name, "a name")
        check(self._c.gsq_forget(ctx, text))

    def save(self, file: File) -> None:
        """Writes all ranks' state to a path, atomically, or to a binary file object.

        Only rank 0 touches it; the others may pass None.
        """

        def write(stream: IO[bytes], chunk: memoryview) -> int:
            return stream.write(bytes(chunk))

        self._transfer(file, self._c.gsq_save, self._c.gsq_save_to, write)

    def load(self, file: File) -> None:
        """Replaces the state by what save() wrote, and reads no further than its end."""

        def read(stream: IO[bytes], chunk: memoryview) -> int:
            data = stream.read(len(chunk))
            chunk[: len(data)] = data
            return len(data)

        self._transfer(file, self._c.gsq_load, self._c.gsq_load_from, read)
        self._scale_is_declared = False

    @property
    def step(self) -> int:
        """The caller's step number: saved from rank 0, and set on every rank by load()."""
        step = c_uint64()
        check(self._c.gsq_get_step(self._open_handle(), byref(step)))
        return step.value

    @step.setter
    def step(self, step: int) -> None:
        if not 0 <= step < 2**64:
            raise ArgumentError(f"the step must be from 0 to 2**64 - 1, not {step}")
        check(self._c.gsq_set_step(self._open_handle(), step))

    def stats(self) -> Stats:
        """This rank's totals."""
        return _stats.read(Stats, self._c.gsq_get_stats, self._open_handle())

    def tensor_stats(self, name: str) -> TensorStats:
        """This rank's figures for one name."""
        return _stats.read(
            TensorStats,
            self._c.gsq_get_tensor_stats,
            self._open_handle(),
            c_text(name, "a name"),
        )

    def names(self) -> list[str]:
        """The names that have been reduced, in order of first use."""
        ctx = self._open_handle()
        names = (self._c.gsq_tensor_name(ctx, index) for index in itertools.count())
        known = itertools.takewhile(lambda name: name is not None, names)
        return [name.decode(errors="surrogateescape") for name in known]

    def stats_json(self) -> str:
        """This rank's totals and its figures for every name, as one line of JSON."""
        return _export.printed(self._c.gsq_print_stats_json, self._open_handle())

    def scalars(self, *, tensors: bool = False) -> dict[str, float]:
        """This rank's totals by TensorBoard's tags, and with `tensors` three figures a name."""
        names = self.names() if tensors else []
        return _export.scalars(self.stats(), {n: self.tensor_stats(n) for n in names})

    def write_scalars(
        self, writer: _export.ScalarWriter, step: int, *, tensors: bool = False
    ) -> None:
        """Adds scalars() to a SummaryWriter."""
        for tag, value in self.scalars(tensors=tensors).items():
            writer.add_scalar(tag, value, step)

    def _check_globs(self, names: Collection[str]) -> None:
        """Rank 0 warns now, and not at the end, of globs that match none of these."""
        texts = (c_char_p * len(names))(*(c_text(name, "a name") for name in names))
        check(self._c.gsq_check_globs(self._open_handle(), texts, len(texts)))

    def _momentum(self, name: str) -> float:
        momentum, text = c_double(), c_text(name, "a name")
        check(self._c.gsq_get_momentum(self._open_handle(), text, byref(momentum)))
        return momentum.value

    def _open_handle(self) -> c_void_p:
        if not self._handle:
            raise ArgumentError("the context is closed")
        return self._handle

    def _prepare(self, tensors: Named, stream: Stream | None) -> Batch:
        batch = Batch(tensors, stream)
        batch.may_be_read = not self._broken
        check(self._c.gsq_set_stream(self._handle, batch.stream))
        return batch

    def _post(self, start: Callable[[object], int], batch: Batch | None) -> Request:
        request = Request(self)
        request._batch = batch
        self._requests.add(request)
        request._conclude(start(byref(request._handle)))
        return request

    def _note_end(self, batch: Batch | None, status: int) -> None:
        """MPI may still hold transfers into the arrays of the calls under way when it failed."""
        if BY_STATUS.get(status) in (MPIError, TimedOutError):
            self._broken = True
            if batch and batch.may_be_read:
                batch.keep_for_ever()

    @contextmanager
    def _checking(self) -> Iterator[c_void_p]:
        """Surrounds a collective call's local checks, so that a failure reaches every rank."""
        ctx = self._open_handle()
        try:
            yield ctx
        except Exception as error:
            try:
                check(self._c.gsq_refuse(ctx, _reason(error), None))
            except Error as shared:
                raise shared from None if isinstance(error, Error) else error
            raise

    def _transfer(
        self,
        file: File,
        by_path: Callable[..., int],
        by_callback: Callable[..., int],
        move: Callable[[IO[bytes], memoryview], int],
    ) -> None:
        if isinstance(file, str | os.PathLike):
            with self._checking() as ctx:
                path = c_text(os.fsdecode(file), "a path")
            check(by_path(ctx, path))
            return
        causes: list[BaseException] = []

        def callback(_user: int, address: int, size: int) -> int:
            try:
                if file is None:
                    raise ArgumentError("rank 0 needs a path or a file")
                rest = memoryview((ctypes.c_char * size).from_address(address)).cast(
                    "B"
                )
                while rest and (moved := move(file, rest)):
                    rest = rest[moved:]
                return int(len(rest) > 0)
            except BaseException as error:  # noqa: BLE001 - ctypes would drop it, and report success
                causes.append(error)
                return 1

        try:
            check(by_callback(self._open_handle(), Transfer(callback), None))
        except Error as error:
            raise error from (causes[0] if causes else None)
        finally:
            causes.clear()  # their tracebacks lead back here, and the cycle would hold the file


class LoneContext(Context):
    """The context of a single process, which needs neither MPI nor a process group."""

    def _connect(self, comm: Any, options: str | None) -> None:
        self._connect_group(None, options)
