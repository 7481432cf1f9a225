"""The compressed-tensors format: what it can hold, and how it lays out tensors and settings."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor, nn

from ._quantize import Quantized
from ._scheme import Scheme

SMALLEST_GROUP = 32  # that vLLM's kernels take


@dataclass(frozen=True)
class Target:
    bits: int
    group: int  # 0 for one scale a row
    activations: str | None  # "static" or "dynamic"

    @property
    def name(self) -> str:
        return "int-quantized" if self.activations else "pack-quantized"

    @property
    def mirror(self) -> bool:
        """Of 16 codes, 8 lie below zero and 7 above. A negative scale swaps the two sides."""
        return self.bits == 4

    def group_for(self, width: int) -> int | None:
        """The format has no short last group, so take a smaller size that divides the row."""
        group = self.group and math.gcd(self.group, width)
        return group if group >= min(self.group, SMALLEST_GROUP) else None

    def scheme(self, group: int) -> Scheme:
        per: dict[str, Any] = {"group": group} if group else {"axis": 0}
        return Scheme(self.bits, symmetric=not self.mirror, method="mse", **per)


class Rounded(NamedTuple):
    """A layer's result."""

    weights: Quantized
    error: float
    input_scale: float | None  # if activations are static


def activation_scale(largest: Tensor) -> Tensor:
    scale = largest / 127.5
    return scale.masked_fill(scale == 0, torch.finfo(scale.dtype).eps)


def round_activations(inputs: Tensor, scale: float | None) -> Tensor:
    """As the loader does. Without a scale, each token gets its own."""
    step = scale or activation_scale(inputs.abs().amax(-1, keepdim=True))
    return (inputs / step).round().clamp(-128, 127) * step


def _pack(codes: numpy.ndarray, bits: int) -> Tensor:
    """Each row fills whole 32-bit words, lowest bits first, with codes that count from 0."""
    unsigned = codes.view("u1") + numpy.uint8(1 << (bits - 1))
    unsigned = numpy.pad(unsigned, [(0, 0), (0, -codes.shape[1] % (32 // bits))])
    if bits == 4:
        unsigned = unsigned[:, 0::2] | unsigned[:, 1::2] << 4
    return torch.from_numpy(numpy.ascontiguousarray(unsigned).view("<i4"))


def tensors(layer: Rounded, target: Target, dtype: torch.dtype) -> dict[str, Tensor]:
    """What takes the place of a layer's weight, by the end of its name."""
    rows, width = layer.weights.shape
    scales, zero_points = (part.reshape(rows, -1, 1) for part in layer.weights.params)
    # (code + 1) * scale is (-1 - code) * -scale, and -1 - code is the code with its bits flipped.
    codes = layer.weights.codes.reshape(rows, scales.shape[1], -1) ^ zero_points.astype(
        "i1"
    )
    codes = codes.reshape(rows, width)
    scales = numpy.where(zero_points, -scales, scales)[..., 0]
    parts = {"weight_scale": torch.from_numpy(scales).to(dtype).contiguous()}
    if layer.input_scale:
        parts["input_scale"] = torch.tensor([layer.input_scale], dtype=dtype)
    if target.activations:
        return parts | {"weight": torch.from_numpy(codes)}
    shape = torch.tensor([rows, width])
    return parts | {"weight_packed": _pack(codes, target.bits), "weight_shape": shape}


class Layout(NamedTuple):
    """What may differ between layers."""

    group: int
    static: bool  # its inputs have a fixed scale


def _config_group(target: Target, layout: Layout, names: list[str]) -> dict[str, Any]:
    integers = {"num_bits": target.bits, "type": "int", "symmetric": True}
    group, static = layout
    weights = {"strategy": "group" if group else "channel", "group_size": group or None}
    inputs = {"strategy": "tensor" if static else "token", "dynamic": not static}
    return {
        "targets": names,
        "weights": integers | weights | {"dynamic": False},
        "input_activations": integers | inputs if target.activations else None,
        "output_activations": None,
    }


def config(
    target: Target, layers: dict[str, Layout], model: nn.Module
) -> dict[str, Any]:
    """The "quantization_config" for these quantised layers."""
    layouts = sorted(set(layers.values()), reverse=True)
    names = [[name for name in layers if layers[name] == each] for each in layouts]
    if len(layouts) == 1:
        names = [["Linear"]]
    return {
        "quant_method": "compressed-tensors",
        "format": target.name,
        "quantization_status": "compressed",
        "config_groups": {
            f"group_{i}": _config_group(target, layout, names[i])
            for i, layout in enumerate(layouts)
        },
        "ignore": [
            name
            for name, module in model.named_modules()
            if isinstance(module, nn.Linear) and name not in layers
        ],
    }
