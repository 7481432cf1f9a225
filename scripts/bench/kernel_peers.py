"""Times encoding and decoding on one thread beside pi-quant and zfp, and prints JSON.

Needs numpy, pypiquant and zfpy. The argument is the number of rounds.
"""

import ctypes
import json
import statistics
import sys
import time
from ctypes import byref, c_size_t, c_void_p
from typing import Protocol, TypeAlias

import numpy as np
import piquant
import zfpy
from gradsqueeze._tensors import _Tensor
from launch import BUILD
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
COUNT = 11_689_984  # about as many as ResNet-18 has
ZFP_ROUNDS = 3  # each takes some thirty times as long as the others'


class Codec(Protocol):
    def encode(self, values: Floats) -> int:
        """Returns the encoded size in bytes."""

    def decode(self, output: Floats) -> Floats:
        """Decodes the last encoding, into `output` if it can."""


class Ours:
    """Through the public calls for messages, so with a checksum each way."""

    def __init__(self, options: str) -> None:
        self.library = ctypes.CDLL(str(BUILD / ".libs/libgradsqueeze-core.so"))
        self.library.gsq_last_error.restype = ctypes.c_char_p
        self.compressor, self.size = c_void_p(), c_size_t()
        self.message = np.ones(2 * COUNT, np.uint8)
        self.call("compressor_create", options.encode(), byref(self.compressor))

    def call(self, name: str, *arguments: object) -> None:
        if getattr(self.library, f"gsq_{name}")(*arguments):
            sys.exit(self.library.gsq_last_error().decode())

    def encode(self, values: Floats) -> int:
        tensor = _Tensor(b"x", values.ctypes.data, 0, 1, (c_size_t * 8)(COUNT))
        room = (c_void_p(self.message.ctypes.data), c_size_t(self.message.size))
        self.call("compress", self.compressor, byref(tensor), *room, byref(self.size))
        return self.size.value

    def decode(self, output: Floats) -> Floats:
        source, target = (c_void_p(a.ctypes.data) for a in (self.message, output))
        self.call("decompress", source, self.size, target, c_size_t(COUNT), 0)
        return output


class PiQuant:
    """One scale for the whole tensor, which it finds in a pass of its own."""

    def __init__(self, bits: int) -> None:
        self.context = piquant.Context(1)
        self.codes = np.ones(COUNT * bits // 8, np.uint8)
        self.type = piquant.DataType[f"UINT{bits}"]

    def encode(self, values: Floats) -> int:
        source = values.ctypes.data
        self.scale = self.context.compute_quant_params_ptr_float32(
            source, self.type, COUNT
        )
        ends = (source, piquant.DataType.F32, self.codes.ctypes.data, self.type)
        self.context.quantize_ptr(*ends, COUNT, *self.scale, piquant.RoundMode.NEAREST)
        return self.codes.size

    def decode(self, output: Floats) -> Floats:
        ends = (self.codes.ctypes.data, self.type, output.ctypes.data)
        self.context.dequantize_ptr(
            *ends, piquant.DataType.F32, COUNT, *self.scale, piquant.ReduceOp.SET
        )
        return output


class Zfp:
    """At a fixed rate, in three dimensions, where it is faster and more exact than in fewer."""

    def __init__(self, bits: int) -> None:
        self.bits = bits

    def encode(self, values: Floats) -> int:
        self.stream = zfpy.compress_numpy(values.reshape(-1, 16, 16), rate=self.bits)
        return len(self.stream)

    def decode(self, output: Floats) -> Floats:
        decoded: Floats = zfpy.decompress_numpy(self.stream).reshape(output.shape)
        return decoded


def one_round(codec: Codec, values: Floats, output: Floats) -> dict[str, float]:
    start = time.perf_counter()
    size = codec.encode(values)
    encoded = time.perf_counter()
    decoded = codec.decode(output)
    end = time.perf_counter()
    return {
        "encode": encoded - start,
        "decode": end - encoded,
        "bits": 8 * size / COUNT,
        "error": float(np.linalg.norm(decoded - values) / np.linalg.norm(values)),
    }


def compare(bits: int, rounds: int) -> dict[str, dict[str, float]]:
    """The codecs take turns, so that a change in the machine's speed falls on all alike."""
    values = np.random.default_rng(bits).standard_normal(COUNT, np.float32)
    output = np.ones_like(values)
    codecs: dict[str, Codec] = {
        "ours": Ours(f"int{bits}, feedback=off"),
        "ours, avx2": Ours(f"int{bits}, feedback=off, simd=avx2"),
        "pi-quant": PiQuant(bits),
        "zfp": Zfp(bits),
    }
    samples: dict[str, list[dict[str, float]]] = {name: [] for name in codecs}
    for index in range(rounds):
        for name, codec in codecs.items():
            if name != "zfp" or index < ZFP_ROUNDS:
                samples[name].append(one_round(codec, values, output))
    return {
        name: {key: statistics.median(row[key] for row in rows) for key in rows[0]}
        for name, rows in samples.items()
    }


if __name__ == "__main__":
    print(json.dumps({bits: compare(bits, int(sys.argv[1])) for bits in (8, 4)}))
