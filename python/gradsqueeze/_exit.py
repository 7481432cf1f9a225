"""Closes what is still open before MPI ends.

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

from ._errors import Error

# In order of creation, which is the same on all ranks.
closers: list[Callable[[], None]] = []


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
