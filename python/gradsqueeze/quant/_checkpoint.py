"""A Hugging Face model's folder, whose tensors are mapped one at a time."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from .._errors import FileError, FormatError

CONFIG = "config.json"
SINGLE = "model.safetensors"
INDEX = f"{SINGLE}.index.json"
WEIGHT_SUFFIXES = (
    *(".safetensors", ".index.json", ".bin", ".pt", ".pth", ".ckpt"),
    *(".gguf", ".onnx", ".h5", ".msgpack", ".ot", ".tflite"),
)
DOWNLOADS = [
    *("model*.safetensors", "*.json", "*.jinja", "*.model", "*.tiktoken", "*.txt"),
    *("LICENSE*", "NOTICE*"),
]


def locate(model: str) -> Path:
    """The folder itself, or the one into which the model of that name is downloaded."""
    if Path(model).is_dir():
        return Path(model)
    if Path(model).exists():
        raise FileError(f"{model} is a file; give the model's folder")
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model):
        raise FileError(f"there is no folder {model}")
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(
            model, allow_patterns=DOWNLOADS, ignore_patterns="*/*"
        )
    except Exception as error:  # noqa: BLE001 - the kinds depend on the hub's HTTP client
        cause = str(error).strip().partition("\n")[0]
        raise FileError(
            f"there is no folder {model}, and no model of that name can be downloaded: {cause}"
        ) from None
    return Path(folder)


def _read_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise FormatError(f"{path} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise FormatError(f"{path} does not hold a JSON object")
    return content


def _open(path: Path) -> Any:
    if not path.is_file():
        raise FileError(f"cannot read {path}: there is no such file")
    try:
        return safe_open(path, "pt")
    except OSError as error:
        raise FileError(f"cannot read {path}: {error}") from None
    except SafetensorError as error:
        raise FormatError(
            f"{path} is cut off, damaged or not a safetensors file: {error}"
        ) from None


def _read_index(path: Path) -> dict[str, str]:
    shards = _read_object(path).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise FormatError(f'{path} has no "weight_map" that lists tensors')
    for name, shard in shards.items():
        if not isinstance(shard, str) or "/" in shard:
            raise FormatError(
                f"{path}: the shard of tensor '{name}' must be a file's name without a folder"
            )
    return shards


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = _read_object(folder / CONFIG)
        if self.config.get("quantization_config"):
            raise FormatError(f"{folder / CONFIG}: the model is quantised already")
        self.files: dict[str, Path] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        if (folder / SINGLE).exists():
            self._add(folder / SINGLE)
        elif (folder / INDEX).exists():
            self._add_shards(_read_index(folder / INDEX))
        else:
            raise FileError(
                f"{folder} has neither {SINGLE} nor {INDEX}; "
                "load the model with transformers and call save_pretrained"
            )

    def _add(self, path: Path) -> None:
        with _open(path) as file:
            names = file.keys()
            for name in names:
                if name in self.files:
                    raise FormatError(
                        f"{path}: tensor '{name}' is also in {self.files[name].name}"
                    )
                self.files[name] = path
                self.shapes[name] = tuple(file.get_slice(name).get_shape())

    def _add_shards(self, shards: dict[str, str]) -> None:
        for shard in sorted(set(shards.values())):
            self._add(self.folder / shard)
        for name, shard in shards.items():
            if self.files.get(name) != self.folder / shard:
                raise FormatError(
                    f"{self.folder / shard} lacks tensor '{name}', which {INDEX} puts there"
                )

    def read(self, name: str) -> torch.Tensor:
        """Each tensor has a mapping of its own, so its pages go when it does."""
        with _open(self.files[name]) as file:
            return file.get_tensor(name)

    def size(self) -> int:
        return sum(path.stat().st_size for path in set(self.files.values()))

    def extras(self) -> list[Path]:
        """The tokenizer's files and the like."""
        return [
            path
            for path in sorted(self.folder.iterdir())
            if path.is_file()
            and path.name != CONFIG
            and not path.name.startswith(".")
            and not path.name.endswith(WEIGHT_SUFFIXES)
            and path not in self.files.values()
        ]
