"""The parts that run PyTorch.

TORCH_PYTHON names a Python with torch, torchvision, transformers and mpi4py.
"""

import functools
import os
import shutil
import subprocess
import sys

from launch import (
    BUILD,
    GIGABIT,
    TEN_GIGABIT,
    TOP,
    UNLIMITED,
    Json,
    Link,
    keep,
    run_command,
)
from page import Request, Unavailable, table
from training import plot

PYTHON = os.environ.get("TORCH_PYTHON", "python3")
ENVIRONMENT = [
    f"PYTHONPATH={TOP / 'python'}",
    f"GSQ_LIBRARY={BUILD / '.libs/libgradsqueeze.so'}",
    "OMP_NUM_THREADS=1",
    # Freed memory stays with the process. PyTorch's hooks would else pay for page faults each step.
    "MALLOC_MMAP_MAX_=0",
    f"MALLOC_TRIM_THRESHOLD_={1 << 36}",
]
PLOT = "resnet-accuracy-against-time.svg"
PEERS = {
    "ddp": "plain DDP",
    "fp32": "PyTorch allreduce",
    "fp16": "PyTorch fp16",
    "powersgd4": "PyTorch PowerSGD",
}


def label(contender: str) -> str:
    return PEERS.get(contender) or f"gradsqueeze `{contender.removeprefix('gsq:')}`"


def ask_python(code: str) -> str:
    done = subprocess.run(
        [PYTHON, "-c", code], stdout=subprocess.PIPE, text=True, check=False
    )
    if done.returncode != 0:
        sys.exit(f"figures: {PYTHON} failed. {__doc__}")
    return done.stdout.strip()


@functools.cache
def require(*modules: str) -> None:
    advice = "set TORCH_PYTHON to a Python that has"
    if not shutil.which(PYTHON):
        raise Unavailable(f"there is no {PYTHON}; {advice} {', '.join(modules)}")
    missing = ask_python(
        "from importlib.util import find_spec; "
        f"print(', '.join(name for name in {modules} if not find_spec(name)))"
    )
    if missing:
        raise Unavailable(f"{PYTHON} lacks {missing}; {advice} what is missing")


@functools.cache
def torch_version() -> str:
    return ask_python("from importlib.metadata import version; print(version('torch'))")


def launch(link: Link, script: str, *arguments: str, ranks: int = 2) -> Json:
    require("torch", "mpi4py")
    program = str(TOP / "scripts" / script)
    return run_command(link, ranks, "env", *ENVIRONMENT, PYTHON, program, *arguments)


def train(
    request: Request, key: str, link: Link, script: str, *arguments: str, ranks: int = 2
) -> Json:
    if request.quick:
        return launch(link, script, *arguments, "--steps", "4", ranks=ranks)
    return keep(key, lambda: launch(link, script, *arguments, ranks=ranks))


def with_version(figures: str) -> str:
    return f"{figures}\n\nWith PyTorch {torch_version()} on Gloo."


def two_digits(speedup: float) -> str:
    return f"{speedup:.1f}x" if round(speedup, 1) < 10 else f"{speedup:.0f}x"


def step(request: Request) -> str:
    """Each DDP hook's speed-up over PyTorch's allreduce, in the time that it adds to a step."""
    hooks = [
        "fp32",
        "fp16",
        "gsq:fp16",
        "powersgd4",
        "gsq:powersgd",
        "gsq:int8",
        "gsq:rot1",
        "gsq:onebit",
    ]
    links = [TEN_GIGABIT] if request.quick else [GIGABIT, TEN_GIGABIT]
    runs = [launch(link, "torch-hooks-peer", "--json", *hooks) for link in links]
    rows = (
        [label(hook), *(two_digits(run["fp32"] / run[hook]) for run in runs)]
        for hook in hooks[1:]
    )
    return with_version(table(["", *(link.title for link in links)], rows))


def report(request: Request) -> str:
    """The step times that report=only predicts, against those of real steps."""
    cases = {
        "1 Gbit/s, MPI": (GIGABIT, []),
        "1 Gbit/s, Gloo": (GIGABIT, ["--gloo"]),
        "1 Gbit/s, Gloo, 4 times the batch": (GIGABIT, ["--gloo", "--tokens", "256"]),
        "10 Gbit/s, Gloo": (TEN_GIGABIT, ["--gloo"]),
        "1 Gbit/s, Gloo, FSDP2": (GIGABIT, ["--gloo", "--fsdp"]),
    }
    if request.quick:
        cases = {"10 Gbit/s, Gloo": (TEN_GIGABIT, ["--gloo", "--tokens", "32"])}
    runs = [
        launch(link, "bench/torch_report.py", *flags) for link, flags in cases.values()
    ]

    def cell(run: Json, name: str) -> str:
        if name not in run["real"]:
            return ""
        predicted, real = run["predicted"][name], run["real"][name]
        return f"{1e3 * real:.0f} ms, {predicted / real - 1:+.0%}"

    names = {"plain": "plain PyTorch", "alone": "no network"}
    rows = (
        [names.get(name, f"`{name}`"), *(cell(run, name) for run in runs)]
        for name in runs[0]["real"]
    )
    return with_version(table(["", *cases], rows))


def resnet_runs(request: Request, link: Link) -> dict[str, Json]:
    require("torch", "torchvision", "mpi4py")
    contenders = ["ddp", "fp16", "powersgd4"]
    contenders += ["gsq:int8", "gsq:rot1", "gsq:onebit", "gsq:powersgd"]
    runs = {}
    for name in ["ddp", "gsq:onebit"] if request.quick else contenders:
        flags = []
        if link != GIGABIT and not request.quick:
            # The link changes no number, so the earlier looks at the test set would be repeats.
            flags = ["--first-look", str(resnet_run(request, GIGABIT, name)["steps"])]
        runs[name] = resnet_run(request, link, name, *flags)
    return runs


def resnet_run(request: Request, link: Link, name: str, *flags: str) -> Json:
    key = f"resnet-{link.bits_per_second / 1e9:g}g-{name}"
    return train(request, key, link, "bench/torch_resnet.py", name, *flags)


def step_seconds(run: Json) -> float:
    return float(run["seconds"] / run["steps"])


def resnet_table(runs: dict[str, Json]) -> str:
    plain = runs["ddp"]
    rows = (
        [
            label(name),
            f"{1e3 * step_seconds(run):.0f} ms",
            f"**{step_seconds(plain) / step_seconds(run):.2f}x**",
            str(run["steps"]),
            f"{run['curve'][-1]['accuracy']:.2%}",
            f"{run['seconds']:.1f} s" if run["passed"] else "not reached",
            f"{plain['seconds'] / run['seconds']:.2f}x"
            if run["passed"] and plain["passed"]
            else "",
        ]
        for name, run in runs.items()
    )
    header = ["", "A step", "Its speed-up", "Steps", "Accuracy", "Time to 85%"]
    return with_version(table([*header, "Its speed-up, one seed"], rows))


def resnet_at_one_gigabit(request: Request) -> str:
    """ResNet-18's time to 85% through DDP at 1 Gbit/s, as a plot and a table."""
    runs = resnet_runs(request, GIGABIT)
    curves = {label(name).replace("`", ""): run for name, run in runs.items()}
    title = f"ResNet-18 on Fashion-MNIST, 2 hosts at {GIGABIT.title}"
    plot(curves, title, request.docs / PLOT, scale="linear")
    return f"![ResNet-18's test accuracy against training time]({PLOT})\n\n{resnet_table(runs)}"


def resnet_at_ten_gigabit(request: Request) -> str:
    """The same at 10 Gbit/s, as a table."""
    return resnet_table(resnet_runs(request, TEN_GIGABIT))


def distilgpt2() -> str:
    """Downloads the model, and returns its folder."""
    require("huggingface_hub")
    return ask_python(
        "from huggingface_hub import snapshot_download as get; print(get('distilbert/distilgpt2', "
        "allow_patterns=['config.json', 'tokenizer*.json', 'vocab.json', 'merges.txt', 'model.safetensors']))"
    )


def gpt(request: Request) -> str:
    """Held-out loss of distilgpt2 after fine-tuning with AdamW."""
    require("torch", "transformers", "mpi4py")
    folder = distilgpt2()  # here, because the emulated hosts have no route out

    def loss(key: str, name: str, *flags: str) -> float:
        script = "bench/torch_gpt.py"
        return float(
            train(request, f"gpt-{key}", UNLIMITED, script, name, folder, *flags)[
                "loss"
            ]
        )

    contenders = [
        "ddp",
        "gsq:int8",
        "gsq:int4",
        "gsq:onebit",
        "gsq:topk",
        "gsq:powersgd",
        "fp16",
        "powersgd4",
    ]
    losses = {
        label(name): loss(name, name)
        for name in contenders[: 2 if request.quick else None]
    }
    exact = losses[label("ddp")]
    if not request.quick:
        losses["before fine-tuning"] = loss("untuned", "ddp", "--steps", "0")
    rows = (
        [name, f"{value:.4f}", f"{value / exact - 1:+.2%}"]
        for name, value in losses.items()
    )
    return with_version(table(["", "Held-out loss", "Against plain DDP"], rows))
