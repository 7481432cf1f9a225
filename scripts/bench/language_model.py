"""The part that quantises a language model, beside llmcompressor.

LLM_PYTHON names a Python with llmcompressor, which brings torch and transformers.
"""

import gzip
import json
import os
import re
import shutil
import statistics
import subprocess
from typing import NamedTuple

from launch import BUILD, TOP, Json, capture, keep
from page import Request, Unavailable, table

PYTHON = os.environ.get("LLM_PYTHON", "python3")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "/usr/share/doc/jargon-text/jargon.txt.gz"  # Debian's jargon-text
ENVIRONMENT = [
    "env",
    f"PYTHONPATH={TOP / 'python'}",
    f"GSQ_LIBRARY={BUILD / '.libs/libgradsqueeze.so'}",
    "OMP_NUM_THREADS=1",
    "OPENBLAS_NUM_THREADS=1",
    "CUDA_VISIBLE_DEVICES=",
]
OURS = ["-m", "gradsqueeze.quant"]
PEER = [str(TOP / "scripts/bench/llm_peer.py")]


class Contender(NamedTuple):
    title: str
    program: list[str]
    flags: str
    samples: int  # 0 for no calibration


FOUR_BITS = "--bits 4 --group 128"
CONTENDERS = {
    "nearest": Contender("4 bits, nearest", PEER, FOUR_BITS, 0),
    "peer": Contender("4 bits, llmcompressor's GPTQ", PEER, FOUR_BITS, 64),
    "ours": Contender("**4 bits, gradsqueeze**", OURS, FOUR_BITS, 64),
    "fewer": Contender("4 bits, gradsqueeze", OURS, FOUR_BITS, 16),
    "eight": Contender("8 bits, gradsqueeze", OURS, "--bits 8 --group 128", 16),
    **{
        mode: Contender(
            f"8 bits, {mode} activations", OURS, f"--bits 8 --activations {mode}", 16
        )
        for mode in ("dynamic", "static")
    },
}


class Bench:
    """Calibration takes the first half of the text, and the test the second."""

    def __init__(self, quick: bool) -> None:
        self.prefix = "llm-quick" if quick else "llm"
        self.folder = BUILD / self.prefix
        self.folder.mkdir(exist_ok=True)
        with gzip.open(TEXT, "rt", encoding="utf-8") as file:
            text = re.sub(r"\s+", " ", file.read())
        halves = text[: len(text) // 2], text[len(text) // 2 :]
        for name, half in zip(("calibration.txt", "test.txt"), halves, strict=True):
            (self.folder / name).write_text(half, encoding="utf-8")
        self.windows, self.length = (2, 32) if quick else (24, 512)

    def score(self, name: str, model: str) -> Json:
        command = [*ENVIRONMENT, PYTHON, str(TOP / "scripts/bench/llm_score.py"), model]
        command += [str(self.folder / "test.txt"), "--windows", str(self.windows)]
        command += ["--length", str(self.length)]
        return keep(
            f"{self.prefix}-{name}-score",
            lambda: json.loads(capture(*command).stdout.splitlines()[-1]),
        )

    def quantise(self, name: str, contender: Contender) -> Json:
        out, flags = self.folder / name, contender.flags.split()
        if contender.samples:
            flags += ["--calibrate", str(self.folder / "calibration.txt")]
            flags += ["--samples", str(contender.samples), "--length", str(self.length)]

        def measure() -> Json:
            shutil.rmtree(out, ignore_errors=True)
            timer = ["/usr/bin/time", "-f", "%e %U %S %M"]
            done = capture(
                *ENVIRONMENT,
                *timer,
                PYTHON,
                *contender.program,
                MODEL,
                str(out),
                *flags,
            )
            wall, user, system, peak = map(float, done.stderr.split()[-4:])
            size = sum(file.stat().st_size for file in out.glob("*.safetensors"))
            return {"wall": wall, "cpu": user + system, "peak": peak, "bytes": size}

        return keep(f"{self.prefix}-{name}", measure) | self.score(name, str(out))


def versions() -> str:
    code = (
        "from importlib.metadata import version as v; "
        "print(*(f'{p} {v(p)}' for p in ('llmcompressor', 'transformers', 'torch')), sep=', ')"
    )
    if shutil.which(PYTHON):
        done = subprocess.run([PYTHON, "-c", code], capture_output=True, check=False)
        if done.returncode == 0:
            return done.stdout.decode().strip()
    raise Unavailable("set LLM_PYTHON to a Python that has llmcompressor")


def rise(result: Json, original: Json) -> float:
    return float(result["perplexity"] / original["perplexity"] - 1)


def row(contender: Contender, result: Json, original: Json) -> list[str]:
    pairs = zip(result["losses"], original["losses"], strict=True)
    changes = [after - before for after, before in pairs]
    spread = statistics.stdev(changes) / len(changes) ** 0.5
    risen = rise(result, original)
    return [
        contender.title,
        str(contender.samples),
        f"{result['perplexity']:.2f}",
        f"{risen:+.2%} ± {spread * (1 + risen):.2%}",
        f"{result['bytes'] / 1e6:.0f}",
        f"{result['cpu']:.0f}",
        f"{result['wall']:.0f}",
        f"{result['peak'] * 1024 / 1e9:.2f}",
    ]


def comparison(request: Request) -> str:
    """A language model's perplexity at 4 and 8 bits, and the cost, beside llmcompressor."""
    packages, bench = versions(), Bench(request.quick)
    original = bench.score("original", MODEL)
    names = ["nearest", "peer", "ours"] if request.quick else list(CONTENDERS)
    results = {name: bench.quantise(name, CONTENDERS[name]) for name in names}
    header = ["Weights", "Windows", "Perplexity", "Rise", "MB", "CPU, s", "Wall, s"]
    rows = (row(CONTENDERS[name], results[name], original) for name in names)
    ours, peer = results["ours"], results["peer"]
    of_peer, of_nearest = (
        rise(ours, original) / rise(other, original)
        for other in (peer, results["nearest"])
    )
    return (
        f"{table([*header, 'Peak memory, GB'], rows)}\n\n"
        f"The original's perplexity is {original['perplexity']:.2f}, and ± gives the "
        "standard error over the test windows.\n"
        f"With the same windows, gradsqueeze's rise at 4 bits is {of_peer:.2f} times the "
        f"peer's, and {of_nearest:.2f} times that of nearest rounding.\n"
        f"It takes {ours['cpu'] / peer['cpu']:.2f} times the peer's CPU time, and "
        f"{ours['peak'] / peer['peak']:.2f} times its memory.\n"
        f"The packages were {packages}."
    )
