"""A model with the tensor shapes of ResNet-18, whose gradients are given to it."""

from typing import Any

import torch


def resnet18_shapes() -> list[tuple[int, ...]]:
    shapes: list[tuple[int, ...]] = []

    def conv(outputs: int, inputs: int, size: int) -> None:
        shapes.extend([(outputs, inputs, size, size), (outputs,), (outputs,)])

    conv(64, 3, 7)
    inputs = 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        conv(width, inputs, 3)
        conv(width, width, 3)
        if width != inputs:
            conv(width, inputs, 1)
        inputs = width
    return shapes + [(1000, 512), (1000,)]


class GivenGradients(torch.autograd.Function):
    """Hands prepared gradients to DDP, so that a step costs little but communication."""

    @staticmethod
    def forward(
        ctx: Any, gradients: list[torch.Tensor], *_parameters: object
    ) -> torch.Tensor:
        ctx.gradients = gradients
        return torch.zeros(())

    @staticmethod
    def backward(ctx: Any, _: torch.Tensor) -> tuple[Any, ...]:
        return (None, *ctx.gradients)


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterList(
            torch.zeros(shape) for shape in resnet18_shapes()
        )

    def forward(self, gradients: list[torch.Tensor]) -> torch.Tensor:
        return GivenGradients.apply(gradients, *self.weights)
