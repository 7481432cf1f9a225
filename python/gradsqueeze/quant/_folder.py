"""The output folder, which is written under another name and appears complete or not at all."""

import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from .._errors import FileError
from ._checkpoint import CONFIG, INDEX, SINGLE

SHARD_BYTES = 32 << 20  # a shard ends after the block with which it reaches this size


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.target = path, Path(os.path.realpath(path))
        self.pending: dict[str, Tensor] = {}
        self.shards: list[list[str]] = []
        self.total_size = 0
        with self._writing():
            self._check_target()
            self.target.parent.mkdir(parents=True, exist_ok=True)
            # The draft lies inside, where it gets ordinary permissions.
            self.scratch = Path(
                tempfile.mkdtemp(prefix="gradsqueeze-partial-", dir=self.target.parent)
            )
            self.draft = self.scratch / "draft"
            self.draft.mkdir()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, SafetensorError) as error:
            cause = getattr(error, "strerror", None) or error
            raise FileError(f"cannot write {self.path}: {cause}") from None

    def _check_target(self) -> None:
        if os.path.lexists(self.target) and any(self.target.iterdir()):
            raise OSError("the folder is not empty; give a new one")
        # The output replaces the folder, and a shell would stay in the old one.
        if self.target.exists() and self.target.samefile("."):
            raise OSError("it is the current folder; give a new folder inside it")
        if self.target.is_mount():
            raise OSError("it is a mount point; give a new folder inside it")

    def copy(self, extras: list[Path]) -> None:
        for path in extras:
            try:
                source = path.open("rb")
            except OSError as error:
                raise FileError(f"cannot read {path}: {error.strerror}") from None
            with source, self._writing(), (self.draft / path.name).open("wb") as copy:
                shutil.copyfileobj(source, copy)

    def add(self, tensors: dict[str, Tensor]) -> None:
        self.pending |= tensors
        if self._pending_bytes() >= SHARD_BYTES:
            self._end_shard()

    def _pending_bytes(self) -> int:
        return sum(t.numel() * t.element_size() for t in self.pending.values())

    def _end_shard(self) -> None:
        with self._writing():
            save_file(
                self.pending, self.scratch / str(len(self.shards)), {"format": "pt"}
            )
        self.shards.append(list(self.pending))
        self.total_size += self._pending_bytes()
        self.pending = {}

    def _write_json(self, name: str, content: dict[str, Any]) -> None:
        (self.draft / name).write_text(json.dumps(content, indent=2) + "\n")

    def _name_shards(self) -> list[str]:
        count = len(self.shards)
        names = [f"model-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)]
        names = names if count > 1 else [SINGLE]
        for i, name in enumerate(names):
            (self.scratch / str(i)).rename(self.draft / name)
            # safetensors makes files that only their owner can read.
            (self.draft / name).chmod(self.draft.stat().st_mode & 0o666)
        if count > 1:
            files = {t: names[i] for i, shard in enumerate(self.shards) for t in shard}
            metadata = {"total_size": self.total_size}
            self._write_json(INDEX, {"metadata": metadata, "weight_map": files})
        return names

    def commit(self, config: dict[str, Any]) -> int:
        """Returns the size of the weights' files."""
        if self.pending:
            self._end_shard()
        with self._writing():
            size = sum(
                (self.draft / name).stat().st_size for name in self._name_shards()
            )
            self._write_json(CONFIG, config)
            for path in *self.draft.iterdir(), self.draft:
                _flush(path)
            with suppress(OSError):  # the folder may be new
                self.draft.chmod(self.target.stat().st_mode | stat.S_IRWXU)
            self._take_name()
        return size

    def _take_name(self) -> None:
        """The folder may have been filled during the run, and hours of work must not go with that."""
        try:
            self.draft.rename(self.target)
        except OSError as error:
            kept = self.scratch.with_name(
                self.scratch.name.replace("partial", "complete", 1)
            )
            self.draft.rename(kept)
            raise OSError(
                f"{error.strerror}; the finished model is in {kept}"
            ) from None

    def clean_up(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
