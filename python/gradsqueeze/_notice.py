"""Says at exit that no model was registered, by this process or by any that it started.

The ranks may be children, as under torch.multiprocessing.spawn. They answer by creating a file whose
path they inherit. Children that train nothing, such as a DataLoader's workers, stay silent.
"""

import atexit
import os
import sys
from contextlib import suppress

_MARK = "GRADSQUEEZE_MARK"
_RANKS = "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"
_NOTICE = (
    "gradsqueeze: no model was registered, so nothing was compressed. That takes a model in "
    "DistributedDataParallel or fully_shard (FSDP2) that is trained by more than one process"
)

_first_process: int | None = None
_has_model = False


def is_rank_zero() -> bool:
    """Without a process group, by the launcher's word."""
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_available() and dist.is_initialized():
        return bool(dist.get_rank() == 0)
    return next(filter(None, map(os.environ.get, _RANKS)), "0") == "0"


def expect_model() -> None:
    global _first_process
    if _MARK in os.environ:
        return
    _first_process = os.getpid()
    # tempfile would settle on its folder before the script can choose one.
    folder = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
    mark = os.path.join(folder, f"gradsqueeze-{os.urandom(12).hex()}")
    os.environ[_MARK] = mark
    atexit.register(_at_exit, mark)


def note_model() -> None:
    global _has_model
    _has_model = True
    if _MARK in os.environ and os.getpid() != _first_process:
        with suppress(OSError):  # another child was first
            os.close(os.open(os.environ[_MARK], os.O_CREAT | os.O_EXCL, 0o600))


def _at_exit(mark: str) -> None:
    if os.getpid() != _first_process:
        return
    try:
        os.unlink(mark)
    except OSError:
        # After a traceback, the notice would be taken for the cause.
        if not _has_model and is_rank_zero() and not hasattr(sys, "last_traceback"):
            print(_NOTICE, file=sys.stderr)
