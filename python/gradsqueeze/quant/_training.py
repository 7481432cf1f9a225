"""Quantisation-aware training in PyTorch. The arithmetic runs on the CPU, wherever the tensors are."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_char_p
from functools import partial
from typing import Any

import torch
from torch.nn.utils import parametrize

from .._errors import ArgumentError
from .._library import c_text
from ._arrays import describe, overwrite
from ._calibrator import NO_AXIS
from ._core import Handle, Parts, call, core
from ._quantize import Quantized
from ._scheme import FP16, Params, Scheme, c_params, c_scheme

WEIGHT, ACTIVATION = range(2)

# Takes a tensor, and the addresses for its rounded values and for the mask of those not clipped.
Rounding = Callable[[torch.Tensor, int, int], None]


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, rounding: Rounding) -> torch.Tensor:
        out = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        mask = torch.empty(tensor.shape, dtype=torch.bool, device="cpu")
        rounding(tensor, out.data_ptr(), mask.data_ptr())
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward(mask.to(tensor.device))
        return out.to(tensor.device)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient.masked_fill(~ctx.saved_tensors[0], 0), None


def _check_tensors(*tensors: object) -> None:
    for tensor in tensors:
        if not isinstance(tensor, torch.Tensor):
            raise ArgumentError(
                f"expected a PyTorch tensor, not {type(tensor).__name__}"
            )


def fake_quantize(
    tensor: torch.Tensor, scheme: Scheme | None = None, params: Params | None = None
) -> torch.Tensor:
    """Quantises and restores. The gradient passes unchanged, except where a value was clipped."""

    def rounding(values: torch.Tensor, out: int, mask: int) -> None:
        given = c_scheme(scheme), *c_params(params)
        call("fake_quantize", describe(values), *given, out, mask)

    _check_tensors(tensor)
    return _StraightThrough.apply(tensor, rounding)


class _Distillation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, student: torch.Tensor, teacher: torch.Tensor, temperature: float
    ) -> torch.Tensor:
        losses = torch.empty(student.shape[:-1], dtype=torch.float64, device="cpu")
        gradient = torch.empty(student.shape, dtype=student.dtype, device="cpu")
        call(
            "distill_loss",
            *(describe(teacher, "teacher"), describe(student, "student")),
            *(temperature, temperature**2 / max(losses.numel(), 1)),
            *(losses.data_ptr(), gradient.data_ptr()),
        )
        ctx.save_for_backward(gradient.to(student.device))
        return losses.sum().to(student)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, factor: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return ctx.saved_tensors[0] * factor, None, None


def distillation_loss(
    student: torch.Tensor, teacher: torch.Tensor, temperature: float = 1.0
) -> torch.Tensor:
    """The mean over rows of logits of T² × KL(teacher ‖ student). Only the student gets a gradient."""
    _check_tensors(student, teacher)
    wide = student.to(torch.promote_types(student.dtype, torch.float32))
    return _Distillation.apply(wide, teacher.detach(), float(temperature))


class _Rounded(torch.nn.Module):
    def __init__(self, rounding: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.rounding = rounding

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return self.rounding(weight)


def _layers(model: torch.nn.Module) -> dict[str, torch.nn.Module]:
    """By the prefix of their parameters' names."""
    layers = {}
    for name, module in model.named_modules():
        if parametrize.is_parametrized(module, "weight"):
            raise ArgumentError(
                f"the weight of '{name}' is prepared or parametrised already"
            )
        if module._parameters.get("weight") is not None:
            layers[f"{name}." if name else ""] = module
    if not layers:
        raise ArgumentError("the model has no parameter that is called weight")
    return layers


class Training:
    """Controls a model that prepare() has changed."""

    def __init__(self, model: torch.nn.Module, rules: str) -> None:
        self._quantizer = Handle("quantizer")
        call("quantizer_create", c_text(rules, "rules"), self._quantizer.pointer)
        self._calibrating = False
        self._layers = _layers(model)
        self._weights: dict[str, torch.Tensor] = {}
        self._hooks = []
        names: dict[torch.Tensor, str] = {}  # a tied weight goes by its first
        for prefix, layer in self._layers.items():
            names.setdefault(layer.weight, f"{prefix}weight")
        inputs = [
            f"{p}input" for p, each in self._layers.items() if each.weight.ndim > 1
        ]
        self._check_globs([*names.values(), *inputs])
        for prefix, layer in self._layers.items():
            name = names[layer.weight]
            self._weights[name] = layer.weight
            if layer.weight.ndim > 1:
                hook = partial(self._round_input, f"{prefix}input")
                self._hooks.append(layer.register_forward_pre_hook(hook))
            rounded = _Rounded(partial(self._round, WEIGHT, name))
            parametrize.register_parametrization(layer, "weight", rounded, unsafe=True)

    def _check_globs(self, names: list[str]) -> None:
        texts = (c_char_p * len(names))(*(c_text(name, "name") for name in names))
        call("quantizer_check_globs", self._quantizer.address, texts, len(names))

    def _round(self, role: int, name: str, tensor: torch.Tensor) -> torch.Tensor:
        def rounding(values: torch.Tensor, out: int, mask: int) -> None:
            quantizer, described = self._quantizer.address, describe(values, name)
            call("quantizer_forward", quantizer, role, described, out, mask)

        return _StraightThrough.apply(tensor, rounding)

    def _round_input(
        self, name: str, _: torch.nn.Module, inputs: tuple[Any, ...]
    ) -> tuple[Any, ...]:
        first = inputs[0] if inputs else None
        if not isinstance(first, torch.Tensor) or not first.is_floating_point():
            return inputs
        if not self._calibrating:
            return self._round(ACTIVATION, name, first), *inputs[1:]
        calibrator = core().gsq_quantizer_calibrator(self._quantizer.address)
        call("calibrator_observe", calibrator, describe(first, name), NO_AXIS)
        return inputs

    @contextmanager
    def calibrating(self) -> Iterator[None]:
        """Inside, the layers' inputs are observed and not rounded. mode=static needs that first."""
        self._calibrating = True
        try:
            yield
        finally:
            self._calibrating = False

    def enable(self, on: bool = True) -> None:
        """Switches the rounding, which is on at first."""
        core().gsq_quantizer_enable(self._quantizer.address, bool(on))

    def freeze(self, on: bool = True) -> None:
        """While frozen, every tensor keeps the scales that it last used."""
        core().gsq_quantizer_freeze(self._quantizer.address, bool(on))

    def prune(self) -> None:
        """Takes a step towards the rules' sparsity. Call it after each step of the optimizer."""
        for name, weight in self._weights.items():
            described = describe(weight, name)
            call("quantizer_prune", self._quantizer.address, described, None)
            overwrite(weight, described.array)

    def finish(self) -> dict[str, Quantized]:
        """Makes the model a plain one with rounded weights, and returns those in packed form.

        Weights that the rules leave alone or store as fp16 are not in the result.
        """
        tensors = {name: Handle("qtensor") for name in self._weights}
        for name, tensor in tensors.items():
            weight = describe(self._weights[name], name)
            call(
                "quantizer_weights",
                self._quantizer.address,
                weight,
                None,
                tensor.pointer,
            )
        for hook in self._hooks:
            hook.remove()
        for layer in self._layers.values():
            parametrize.remove_parametrizations(layer, "weight", False)
        weights, packed = self._weights, {}
        self._layers, self._weights = {}, {}
        for name, tensor in tensors.items():
            if not tensor.address:
                continue
            described, parts = describe(weights[name]), Parts()
            call("dequantize", tensor.address, described)
            overwrite(weights[name], described.array)
            call("qtensor_get_parts", tensor.address, parts)
            if parts.scheme.contents.type != FP16:
                packed[name] = Quantized(tensor, weights[name])
        return packed


def prepare(model: torch.nn.Module, rules: str = "int8") -> Training:
    """Makes the model round its weights in every forward pass, and its activations if the rules say so.

    The rules see a layer's weight under the parameter's name, such as "fc1.weight", and its input as
    "fc1.input". The parameters stay the same objects, so an optimizer may be made before or after.
    """
    return Training(model, rules)
