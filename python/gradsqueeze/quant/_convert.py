"""From a Hugging Face model to a compressed-tensors folder."""

from argparse import Namespace
from typing import Any

import torch
from torch import nn
from transformers import AutoTokenizer

from .._errors import ArgumentError, FormatError
from . import _format, _text
from ._block import BlockQuantiser, Run, Slots, Window
from ._checkpoint import Checkpoint, locate
from ._folder import Folder
from ._format import Layout, Rounded, Target
from ._plan import Plan
from ._quantize import gptq
from ._ranks import Ranks
from ._report import Progress, Report, say
from ._skeleton import Skeleton

USUAL_LENGTH = 512


def _load_tokenizer(checkpoint: Checkpoint) -> Any:
    folder = checkpoint.folder
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # noqa: BLE001 - tokenizers raises a plain Exception
        cause = " ".join(str(error).split())[:300]
        raise FormatError(f"cannot load the tokenizer in {folder}: {cause}") from None
    # Without its files, transformers makes up a tokenizer that knows no word.
    names = [*tokenizer.vocab_files_names.values(), "tokenizer.json"]
    if len(names) > 1 and not any((folder / name).exists() for name in names):
        raise FormatError(
            f"cannot load the tokenizer in {folder}: its files are missing"
        )
    return tokenizer


class Conversion:
    """Only the first rank has a folder, and prints."""

    def __init__(self, wanted: Namespace, ranks: Ranks, folder: Folder | None) -> None:
        self.ranks, self.folder = ranks, folder
        self.target = Target(wanted.bits, wanted.group, wanted.activations)
        gptq([[1.0]], [[1.0]], self.target.scheme(0))  # a missing library shows at once
        self.checkpoint = Checkpoint(locate(wanted.model))
        self.skeleton = Skeleton(self.checkpoint)
        self.plan = Plan(self.skeleton, self.target, wanted.keep)
        self.report = Report(self.target, self.plan.kept)
        self.text = self._cut_text(wanted)
        self.unwritten = dict.fromkeys(self.checkpoint.files)
        if folder:  # first, so that an unreadable file does not waste the calibration
            folder.copy(self.checkpoint.extras())

    def _cut_text(self, wanted: Namespace) -> _text.Windows:
        model = self.skeleton.model
        longest = getattr(model.config, "max_position_embeddings", None)
        length = wanted.length or min(USUAL_LENGTH, longest or USUAL_LENGTH)
        if longest and length > longest:
            raise ArgumentError(
                f"--length is {length}, but the model takes {longest} tokens"
            )
        tokenizer = _load_tokenizer(self.checkpoint)
        text = _text.cut(
            wanted.text, wanted.calibrate, tokenizer, wanted.samples, length
        )
        if max(part.max() for part in text) >= len(model.get_input_embeddings().weight):
            raise self.skeleton.refusal("the tokenizer has more tokens than the model")
        if self.folder:
            count, tokens = text.calibration.shape
            note = f"Calibrating on {count} windows of {tokens} tokens"
            if self.ranks.size > 1:
                note += f", shared by {self.ranks.size} ranks"
            if (count, tokens) != (wanted.samples, length):
                note += f"; the text is too short for {wanted.samples} of {length}"
            say(note)
        return text

    def _own(self, windows: torch.Tensor) -> torch.Tensor:
        return windows[self.ranks.rank :: self.ranks.size]

    def _embed(self) -> list[Window]:
        skeleton, windows = self.skeleton, []
        slots = Slots(2 * sum(len(self._own(part)) for part in self.text))
        with skeleton.loaded(skeleton.outside_blocks()):
            skeleton.learn_arguments(self.text.calibration[0], self.text.held_out[0])
            for part in self.text:
                for hidden in map(skeleton.embed, self._own(part)):
                    runs = Run(slots.keep(hidden)), Run(slots.keep(hidden))
                    windows.append(Window(*runs, held_out=part is self.text.held_out))
        return windows

    def _write_block(self, block: nn.Module, results: dict[nn.Module, Rounded]) -> None:
        skeleton, inside = self.skeleton, set(block.modules())
        tensors: dict[str, torch.Tensor] = {}
        for layer, group in list(self.plan.groups.items()):
            if layer not in inside:
                continue
            if not (result := results.get(layer)):
                self.plan.keep(layer, "it does not see every token once")
                continue
            name, stored = skeleton.names[layer], skeleton.sources[layer, "weight"]
            self.report.layers[name] = Layout(group, static=bool(result.input_scale))
            self.report.errors[name] = result.error
            parts = _format.tensors(result, self.target, skeleton.stored_type)
            tensors |= {
                stored.removesuffix("weight") + end: t for end, t in parts.items()
            }
            del self.unwritten[stored]
        for (module, _), stored in skeleton.sources.items():
            if module in inside and stored in self.unwritten:
                tensors[stored] = self.checkpoint.read(stored).clone()
                del self.unwritten[stored]
        assert self.folder
        self.folder.add(tensors)

    def _measure(self, windows: list[Window]) -> None:
        skeleton, held_out = self.skeleton, self.text.held_out
        losses = torch.zeros(2, dtype=torch.float64)
        with skeleton.loaded(skeleton.outside_blocks()):
            for tokens, window in zip(self._own(held_out), windows, strict=True):
                losses[0] += skeleton.loss(tokens, window.original.hidden)
                losses[1] += skeleton.loss(tokens, window.quantised.hidden)
        self.ranks.add_up(losses)
        self.report.losses = tuple((losses / len(held_out)).tolist())
        self.report.held_out = held_out.numel()

    def _commit(self, folder: Folder) -> None:
        for name in self.unwritten:
            folder.add({name: self.checkpoint.read(name)})
        settings = _format.config(self.target, self.report.layers, self.skeleton.model)
        config = self.checkpoint.config | {"quantization_config": settings}
        size = folder.commit(config)
        self.report.sizes = self.checkpoint.size(), size

    @torch.no_grad()
    def run(self) -> None:
        skeleton, windows = self.skeleton, self._embed()
        progress = Progress(len(skeleton.blocks))
        for done, block in enumerate(skeleton.blocks, 1):
            with skeleton.loaded(block.modules()):
                results = BlockQuantiser(
                    skeleton, block, self.target, self.plan.groups, self.ranks
                ).quantise(windows)
            if self.folder:
                self._write_block(block, results)
                progress.show(done)
        self._measure([window for window in windows if window.held_out])
        if self.folder:
            self._commit(self.folder)
            self.report.show()
