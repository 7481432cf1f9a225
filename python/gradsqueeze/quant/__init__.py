"""Quantises arrays, PyTorch tensors and whole models. Needs no MPI.

`python -m gradsqueeze.quant` converts a Hugging Face language model. The names for training import
PyTorch when they are first used.
"""

from typing import TYPE_CHECKING

from ._calibrator import Calibrator
from ._quantize import Quantized, gptq, prune, quantize, reconstruct
from ._scheme import Params, Scheme

if TYPE_CHECKING:
    from ._training import Training, distillation_loss, fake_quantize, prepare

__all__ = [
    "Calibrator",
    "Params",
    "Quantized",
    "Scheme",
    "Training",
    "distillation_loss",
    "fake_quantize",
    "gptq",
    "prepare",
    "prune",
    "quantize",
    "reconstruct",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import _training

    return getattr(_training, name)
