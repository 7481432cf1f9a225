"""A model of transformers that has no weights in memory, and runs one block at a time.

Nothing here knows an architecture. The model's own forward pass is run with stand-ins for its
blocks, which show what it would have passed to them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM

from .._errors import FormatError
from ._checkpoint import CONFIG, Checkpoint

FLOATS = torch.float32, torch.float16, torch.bfloat16
OLDER_NAMES = {"lm_head.weight": "embed_out.weight"}  # GPT-NeoX's


class _Reached(Exception):
    """Ends a forward pass early, with the input of the module that it has come to."""


def _stop(tensor: Tensor, *_: object, **__: object) -> None:
    raise _Reached(tensor)


@contextmanager
def replaced(forwards: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    for module, forward in forwards.items():
        vars(module)["forward"] = forward
    try:
        yield
    finally:
        for module in forwards:
            del vars(module)["forward"]


def input_of(module: nn.Module, run: Callable[[], object]) -> Tensor | None:
    """Runs only as far as the module. None means that it was not called."""
    try:
        with replaced({module: _stop}):
            run()
    except _Reached as reached:
        return reached.args[0]
    return None


def first(output: Any) -> Any:
    return output[0] if isinstance(output, tuple | list) and output else output


def with_first(output: Any, tensor: Tensor) -> Any:
    return (tensor, *output[1:]) if isinstance(output, tuple | list) else tensor


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor):
        return isinstance(b, Tensor) and a.shape == b.shape and torch.equal(a, b)
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b)


@contextmanager
def _parameters_without_memory(dtype: torch.dtype) -> Iterator[None]:
    """Buffers are still made, since some are computed and not stored."""
    register = nn.Module.register_parameter

    def register_empty(
        module: nn.Module, name: str, value: nn.Parameter | None
    ) -> None:
        if value is not None and not value.is_meta:
            value = nn.Parameter(value.to("meta", dtype), requires_grad=False)
        register(module, name, value)

    nn.Module.register_parameter = register_empty
    try:
        yield
    finally:
        nn.Module.register_parameter = register


def _working_type(stored: torch.dtype) -> torch.dtype:
    """BF16 is several times faster than F32 on a CPU that has it, and far slower on others."""
    with suppress(OSError):
        flags = set(Path("/proc/cpuinfo").read_text().split())
        if stored == torch.bfloat16 and flags & {"avx512_bf16", "amx_bf16", "bf16"}:
            return stored
    return torch.float32


def _stored_type(checkpoint: Checkpoint) -> torch.dtype:
    """The type in which transformers loads the model."""
    named = checkpoint.config.get("dtype") or checkpoint.config.get("torch_dtype")
    if (dtype := getattr(torch, str(named), None)) in FLOATS:
        return dtype
    types = (checkpoint.read(name).dtype for name in checkpoint.files)
    return next((dtype for dtype in types if dtype in FLOATS), torch.float32)


class Skeleton:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.stored_type = _stored_type(checkpoint)
        self.dtype = _working_type(self.stored_type)
        self.model = self._build()
        self.names = {module: name for name, module in self.model.named_modules()}
        self.blocks = self._find_blocks()
        self.sources = self._find_sources()
        self._arguments: dict[nn.Module, tuple[Any, Any]] = {}
        self._output: Any = None  # of a block, for its form

    def refusal(self, why: str) -> FormatError:
        return FormatError(f"{self.checkpoint.folder / CONFIG}: {why}")

    def _build(self) -> Any:
        try:
            config = AutoConfig.from_pretrained(
                self.checkpoint.folder, trust_remote_code=False
            )
            with _parameters_without_memory(self.dtype):
                model = AutoModelForCausalLM.from_config(
                    config, trust_remote_code=False
                )
        except Exception as error:  # noqa: BLE001 - a bad setting can raise anything
            cause = " ".join(str(error).split())[:300]
            raise self.refusal(
                f"transformers cannot make a causal language model of it: {cause}"
            ) from None
        return model.eval()

    def _find_blocks(self) -> list[nn.Module]:
        lists = [m for m in self.model.modules() if isinstance(m, nn.ModuleList) and m]
        if not lists:
            raise self.refusal("the model has no list of blocks")
        return list(max(lists, key=lambda m: sum(p.numel() for p in m.parameters())))

    def _stored_names(self, module: nn.Module, attribute: str) -> list[str]:
        name = f"{self.names[module]}.{attribute}".lstrip(".")
        bare = name.removeprefix(f"{self.model.base_model_prefix}.")
        known = self.checkpoint.files
        return [n for n in (name, bare, OLDER_NAMES.get(name, name)) if n in known]

    def _find_sources(self) -> dict[tuple[nn.Module, str], str]:
        """The checkpoint's name for each parameter and stored buffer. Tied ones may share one."""
        sources, tied = {}, {}
        for module in self.names:
            for attribute, value in (module._parameters | module._buffers).items():
                stored = self._stored_names(module, attribute)
                if value is None or attribute in module._non_persistent_buffers_set:
                    continue
                if stored:
                    self._check_shape(stored[0], value)
                    sources[module, attribute] = tied[value] = stored[0]
        for module, name in self.names.items():
            for attribute, value in module.named_parameters(recurse=False):
                if value not in tied:
                    raise self.refusal(
                        f"the model has a tensor '{name}.{attribute}', which its files lack. "
                        "A model whose tensors transformers renames or merges as it loads "
                        "them, such as a mixture of experts, cannot be converted"
                    )
                sources.setdefault((module, attribute), tied[value])
        return sources

    def _check_shape(self, name: str, wanted: Tensor) -> None:
        if (shape := self.checkpoint.shapes[name]) != wanted.shape:
            raise FormatError(
                f"{self.checkpoint.files[name]}: tensor '{name}' has the shape {list(shape)}, "
                f"but {CONFIG} asks for {list(wanted.shape)}"
            )

    def _read(self, name: str) -> Tensor:
        tensor, path = self.checkpoint.read(name), self.checkpoint.files[name]
        if not tensor.is_floating_point() or tensor.element_size() < 2:
            raise FormatError(f"{path}: tensor '{name}' has the type {tensor.dtype}")
        tensor = tensor.to(self.stored_type).to(self.dtype)
        if tensor.numel() and not all(end.isfinite() for end in tensor.aminmax()):
            raise FormatError(f"{path}: tensor '{name}' holds NaN or Inf")
        return nn.Parameter(tensor, requires_grad=False)

    @contextmanager
    def loaded(self, modules: Iterable[nn.Module]) -> Iterator[None]:
        modules, empty = set(modules), []
        read: dict[str, Tensor] = {}
        for (module, attribute), name in self.sources.items():
            if module in modules and attribute in module._buffers:
                module._buffers[attribute] = self.checkpoint.read(name).clone()
            elif module in modules:
                read[name] = read[name] if name in read else self._read(name)
                empty.append((module, attribute, module._parameters[attribute]))
                module._parameters[attribute] = read[name]
        yield
        for module, attribute, value in empty:
            module._parameters[attribute] = value

    def outside_blocks(self) -> set[nn.Module]:
        return set(self.names) - {m for block in self.blocks for m in block.modules()}

    def _run(self, tokens: Tensor) -> Any:
        return self.model(input_ids=tokens[None], use_cache=False)

    def _record(self, tokens: Tensor) -> dict[nn.Module, tuple[Any, Any]]:
        """What each block gets besides the hidden states. Only the first really runs."""
        calls: dict[nn.Module, tuple[Any, Any]] = {}

        def stand_in(block: nn.Module, *arguments: Any, **named: Any) -> Any:
            if not calls and arguments:
                self._output = type(block).forward(block, *arguments, **named)
            elif block in calls or not _same(first(arguments), first(self._output)):
                raise self.refusal("the model does not run its blocks as one chain")
            calls[block] = arguments[1:], named
            if len(calls) == len(self.blocks):
                raise _Reached
            return self._output

        with (
            replaced({block: partial(stand_in, block) for block in self.blocks}),
            suppress(_Reached),
        ):
            self._run(tokens)
        return calls

    def learn_arguments(self, one: Tensor, other: Tensor) -> None:
        """Masks and positions are the same for all windows. The rest of the model must be loaded."""
        with self.loaded(self.blocks[0].modules()):
            self._arguments = self._record(one)
            again = self._record(other)
        if list(again) != self.blocks or not _same(self._arguments, again):
            raise self.refusal(
                "the model's blocks take more from the text than the hidden states"
            )

    def embed(self, tokens: Tensor) -> Tensor:
        hidden = input_of(self.blocks[0], partial(self._run, tokens))
        assert hidden is not None
        return hidden

    def probe(self) -> Tensor:
        """Hidden states that are the same on all ranks, and that any normalisation would change."""
        noise = torch.Generator().manual_seed(0)
        like = first(self._output)
        return (torch.randn(like.shape, generator=noise) / 8).to(like)

    def run_block(self, block: nn.Module, hidden: Tensor) -> Tensor:
        arguments, named = self._arguments[block]
        return first(block(hidden, *arguments, **named))

    def loss(self, tokens: Tensor, hidden: Tensor) -> float:
        """The mean cross-entropy of a window, from the last block's output."""
        output = with_first(self._output, hidden)
        with replaced(dict.fromkeys(self.blocks, lambda *_, **__: output)):
            logits = self._run(tokens).logits[0, :-1]
        parts = zip(logits.split(64), tokens[1:].split(64), strict=True)
        return sum(
            nn.functional.cross_entropy(part.float(), wanted, reduction="sum").item()
            for part, wanted in parts
        ) / len(logits)
