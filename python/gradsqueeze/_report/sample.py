"""A copy of this rank's own gradients, before they are reduced, of bounded size."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial

import torch

from .._tensors import MAX_DIMS

ELEMENTS = 6 << 20  # about one of DDP's buckets
_LARGEST = ELEMENTS // 4


def size_of(tensor: torch.Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def _part(tensor: torch.Tensor) -> torch.Tensor:
    """A large tensor gives rows from all over, since those of an embedding are not alike."""
    tensor = tensor.detach()
    if tensor.ndim > MAX_DIMS:
        tensor = tensor.flatten(MAX_DIMS - 1)
    if tensor.numel() <= _LARGEST:
        return tensor
    if tensor[0].numel() > _LARGEST // 16:
        return tensor.flatten()[:_LARGEST]
    return tensor[:: -(-tensor.numel() // _LARGEST)]


def _part_shape(parameter: torch.Tensor) -> torch.Size:
    """Under FSDP the parameter has no memory just now."""
    return _part(torch.empty(parameter.shape, device="meta")).shape


def choose(names: Mapping[torch.Tensor, str]) -> dict[torch.Tensor, str]:
    """Takes the same share of each class of sizes, because small tensors cost more for a byte."""
    elements: Counter[torch.dtype] = Counter()
    for parameter in names:
        elements[parameter.dtype] += parameter.numel()
    dtype, total = elements.most_common(1)[0]
    owed: defaultdict[int, float] = defaultdict(float)
    chosen = {}
    for parameter, name in names.items():
        if parameter.dtype != dtype or not parameter.numel():
            continue
        size = _part_shape(parameter).numel()
        owed[size.bit_length()] += parameter.numel() * ELEMENTS / total
        if owed[size.bit_length()] >= size / 2:
            owed[size.bit_length()] -= size
            chosen[parameter] = name
    return chosen


class Sample:
    """Until it is detached, `values` follows the gradients, with what has accumulated in them."""

    def __init__(
        self, names: Mapping[torch.Tensor, str], dtype: torch.dtype | None = None
    ) -> None:
        chosen = choose(names)
        self._shapes = {name: _part_shape(p) for p, name in chosen.items()}
        self._sizes = [shape.numel() for shape in self._shapes.values()]
        first = next(iter(chosen))
        self.values = torch.zeros(
            sum(self._sizes), dtype=dtype or first.dtype, device=first.device
        )
        copies = self.named(self.values)
        self._handles = [
            p.register_hook(partial(self._copy, p, copies[name]))
            for p, name in chosen.items()
            if p.requires_grad
        ]

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()

    def named(self, flat: torch.Tensor) -> dict[str, torch.Tensor]:
        """The tensors in `values`, or in another array like it."""
        parts = zip(self._shapes.items(), flat.split(self._sizes), strict=True)
        return {name: part.view(shape) for (name, shape), part in parts}

    @staticmethod
    def _copy(
        parameter: torch.Tensor, copy: torch.Tensor, new: torch.Tensor | None
    ) -> None:
        copy.zero_()
        for gradient in parameter.grad, new:
            if gradient is not None:
                copy.add_(_part(gradient))
