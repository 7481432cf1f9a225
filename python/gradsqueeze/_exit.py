"""Closes what is still open before MPI or Python ends.

Closing is collective, so the garbage collector must not do it: it runs at different times on
different ranks. Open contexts stay here until they are closed, MPI is finalized or Python exits.
"""

import atexit
import ctypes
import dis
import functools
import os
import sys
from collections.abc import Callable

from ._errors import Error, MPIError

# In order of creation, which is the same on all ranks.
closers: list[Callable[[], None]] = []
# The same for contexts on process groups, each with the function that limits its wait.
group_closers: dict[Callable[[], None], Callable[[float], None]] = {}

_SECONDS_FOR_OTHER_RANKS = 5.0


def _close_all() -> None:
    for close in closers.copy():
        try:
            close()
        except Error as error:
            print(f"gradsqueeze: while closing a context: {error}", file=sys.stderr)


def _is_dying_of_an_exception() -> bool:
    """Python leaves an uncaught exception in sys, but so do pytest and consoles with ones they handled.

    An uncaught one has come up to the outermost frame, which then did not return.
    """
    trace = getattr(sys, "last_traceback", None)
    if trace is None or hasattr(sys, "ps1") or trace.tb_frame.f_back is not None:
        return False
    frame = trace.tb_frame
    last_instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    return not last_instruction.startswith(("RETURN", "YIELD"))


def _at_exit(process: int) -> None:
    from mpi4py import MPI
    from mpi4py.run import set_abort_status

    if os.getpid() != process or MPI.Is_finalized():
        return
    if _is_dying_of_an_exception() and MPI.COMM_WORLD.Get_size() > 1:
        # The other ranks may be waiting anywhere, so neither closing nor MPI_Finalize would return.
        set_abort_status(1)
        # Until then a progress thread may write to the arrays of pending requests.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(closers))
    else:
        _close_all()


@functools.cache
def guard() -> None:
    """From now on this process ends cleanly, and an uncaught exception ends the whole job."""
    from mpi4py import MPI

    atexit.register(_at_exit, os.getpid())
    # MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
    key = MPI.Comm.Create_keyval(delete_fn=lambda *_: _close_all())
    MPI.COMM_SELF.Set_attr(key, True)


def _leave_groups(process: int) -> None:
    """PyTorch lets ranks end at different times, and the others may be waiting for this one to."""
    if os.getpid() != process:
        return
    seconds = 0 if _is_dying_of_an_exception() else _SECONDS_FOR_OTHER_RANKS
    for give_up_after in group_closers.values():
        give_up_after(seconds)
    for close in list(group_closers):
        try:
            close()
        except MPIError:
            pass  # the ranks did not end together
        except Error as error:
            print(f"gradsqueeze: while closing a context: {error}", file=sys.stderr)


@functools.cache
def guard_groups() -> None:
    """From now on this process closes its contexts on process groups when it ends."""
    atexit.register(_leave_groups, os.getpid())
