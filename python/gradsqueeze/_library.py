"""Loads the C library and declares gradsqueeze.h to ctypes, which releases the GIL in every call."""

import ctypes
import functools
import importlib.util
import os
from ctypes import c_char_p, c_double, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from ._errors import BY_STATUS, ArgumentError, Error, MPIError

Transfer = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)

# The arguments of the functions that return a status, gsq_create aside: its type depends on the MPI.
_SIGNATURES: dict[str, list[Any]] = {
    "create_on": [c_void_p, c_char_p, c_void_p],
    "endpoint_create": [c_int, c_int, c_void_p],
    "endpoint_set_timeout": [c_void_p, c_double],
    "endpoint_take": [c_void_p, c_int, c_void_p, c_size_t, c_void_p],
    "endpoint_deliver": [c_void_p, c_int, c_void_p, c_size_t, c_void_p],
    "endpoint_lose": [c_void_p, c_int, c_char_p],
    "endpoint_close": [c_void_p, c_double],
    "destroy": [c_void_p],
    "allreduce_many": [c_void_p, c_void_p, c_size_t, c_int],
    "iallreduce_many": [c_void_p, c_void_p, c_size_t, c_int, c_void_p],
    "reduce_scatter_many": [c_void_p, c_void_p, c_void_p, c_size_t, c_int],
    "ireduce_scatter_many": [c_void_p, c_void_p, c_void_p, c_size_t, c_int, c_void_p],
    "allgather_many": [c_void_p, c_void_p, c_void_p, c_size_t, c_size_t],
    "iallgather_many": [c_void_p, c_void_p, c_void_p, c_size_t, c_size_t, c_void_p],
    "get_allgather_codec": [c_void_p, c_char_p, c_void_p],
    "set_stream": [c_void_p, c_void_p],
    "refuse": [c_void_p, c_char_p, c_void_p],
    "test": [c_void_p, c_void_p],
    "wait": [c_void_p],
    "set_options": [c_void_p, c_char_p],
    "set_loss_scale": [c_void_p, c_double],
    "get_loss_scale": [c_void_p, c_void_p],
    "end_step": [c_void_p, c_int],
    "add_alias": [c_void_p, c_char_p, c_char_p],
    "check_globs": [c_void_p, c_void_p, c_size_t],
    "get_momentum": [c_void_p, c_char_p, c_void_p],
    "forget": [c_void_p, c_char_p],
    "set_step": [c_void_p, c_uint64],
    "get_step": [c_void_p, c_void_p],
    "save": [c_void_p, c_char_p],
    "load": [c_void_p, c_char_p],
    "save_to": [c_void_p, Transfer, c_void_p],
    "load_from": [c_void_p, Transfer, c_void_p],
    "print_stats_json": [c_void_p, c_void_p],
    "get_stats": [c_void_p, c_void_p],
    "get_tensor_stats": [c_void_p, c_char_p, c_void_p],
}


def _path() -> str:
    """The core is the whole library but for MPI."""
    if named := os.environ.get("GSQ_LIBRARY"):
        return named
    for name in "libgradsqueeze.so", "libgradsqueeze-core.so":
        if (bundled := Path(__file__).with_name(name)).exists():
            return str(bundled)
    return "libgradsqueeze.so.0"


def _open() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(_path())
    except OSError as error:
        raise Error(
            f"cannot load the C library: {error}. Install this package with pip, which "
            "builds it, or set GSQ_LIBRARY to the path of libgradsqueeze.so"
        ) from None


def _title(mpi_version: str) -> str:
    return " ".join(mpi_version.strip("\0").split("\n")[0].split(",")[0].split())


def _check_mpi(c: ctypes.CDLL, of_mpi4py: str) -> None:
    """Handles of one MPI crash another. A lookup through the library finds the one it links."""
    text = ctypes.create_string_buffer(1 << 16)
    c.PMPI_Get_library_version(text, ctypes.byref(c_int()))
    ours, theirs = _title(text.value.decode(errors="replace")), _title(of_mpi4py)
    if ours != theirs:
        raise MPIError(
            f"mpi4py uses {theirs}, but gradsqueeze was built for {ours}. Build both with "
            "the same MPI: MPICC=<its mpicc> pip install --force-reinstall "
            "--no-cache-dir --no-binary mpi4py <gradsqueeze's source>"
        )


@functools.cache
def library() -> ctypes.CDLL:
    c = _open()
    for name, arguments in _SIGNATURES.items():
        if not hasattr(c, f"gsq_{name}"):
            raise Error(f"the C library {c._name} is older than this package")
        getattr(c, f"gsq_{name}").argtypes = arguments
    c.gsq_tensor_name.argtypes = [c_void_p, c_size_t]
    for function in (c.gsq_version, c.gsq_last_error, c.gsq_tensor_name):
        function.restype = c_char_p
    return c


def why_no_mpi() -> str | None:
    """What keeps this installation from using MPI. Starts none."""
    if "libgradsqueeze-core" in Path(_path()).name:
        return (
            "this package was built without MPI. Install an MPI, and then the package "
            "again from its source, with pip's --no-cache-dir"
        )
    if importlib.util.find_spec("mpi4py") is None:
        return "mpi4py is not installed"
    return None


@functools.cache
def start_mpi() -> None:
    if reason := why_no_mpi():
        raise MPIError(f"{reason}. A PyTorch process group works without MPI")
    # First, so that the library shares mpi4py's copy of MPI if it can.
    from mpi4py import MPI

    _check_mpi(library(), MPI.Get_library_version())


def library_version() -> str:
    """The version of the C library in use."""
    return str(library().gsq_version().decode())


def check(status: int) -> None:
    if status != 0:
        message = library().gsq_last_error().decode(errors="replace")
        raise BY_STATUS.get(status, Error)(message)


def c_text(text: object, what: str) -> bytes | None:
    if text is None:
        return None
    if not isinstance(text, str) or "\0" in text:
        raise ArgumentError(f"{what} must be a str without NUL, not {text!r:.200}")
    return text.encode(errors="surrogateescape")


def c_communicator(comm: object) -> c_int | c_void_p:
    """MPI_Comm is an int in MPICH and a pointer in Open MPI."""
    from mpi4py import MPI

    if not isinstance(comm, MPI.Comm):
        raise ArgumentError(
            "comm must be an mpi4py communicator or a PyTorch process group, "
            f"not {comm!r:.200}"
        )
    is_int = MPI._sizeof(MPI.Comm) == ctypes.sizeof(c_int)
    return (c_int if is_int else c_void_p).from_address(MPI._addressof(comm))
