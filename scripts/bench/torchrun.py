"""The parts that run PyTorch under torchrun, with no MPI between the ranks."""

import json
import platform
import re
import subprocess

from launch import BUILD, GIGABIT, TOP, UNLIMITED, Json, Link, capture, launcher
from page import Request, table
from pytorch import ENVIRONMENT, PYTHON, label, require, two_digits, with_version

# The figures are for the kernels that every x86 server has.
KERNELS = ["GSQ_OPTIONS=simd=avx2"] if platform.machine() == "x86_64" else []
WITHOUT_MPI = f"GSQ_LIBRARY={BUILD / '.libs/libgradsqueeze-core.so'}"
HOOKS_PEER = str(TOP / "scripts/torch-hooks-peer")


def torchrun(
    link: Link, hosts: int, *arguments: str, ranks_per_host: int = 1
) -> subprocess.CompletedProcess[str]:
    """Runs torchrun on each emulated host, with a script or `-m MODULE` and its arguments."""
    require("torch")
    environment = ["env", *ENVIRONMENT, *KERNELS, WITHOUT_MPI]
    node = [str(TOP / "scripts/lib/torchrun-node"), PYTHON, str(ranks_per_host)]
    return capture(*launcher(link, hosts), *environment, *node, *arguments)


def printed_json(done: subprocess.CompletedProcess[str]) -> Json:
    """The job's last line of JSON. Gloo prints to standard output too."""
    result: Json = json.loads(re.findall(r"^{.*", done.stdout, re.MULTILINE)[-1])
    return result


def bytes_sent(done: subprocess.CompletedProcess[str]) -> list[int]:
    """What each host's network interface sent in the whole job."""
    [counts] = re.findall(r"^bytes sent per host: (.*)", done.stderr, re.MULTILINE)
    return [int(count) for count in counts.split()]


def against_mpi(request: Request) -> str:
    """The time that the hook adds to a step on Gloo, against the same on MPI."""
    require("torch", "mpi4py")
    codecs = ["int8", "rot1"]
    hooks = [f"{way}:{codec}" for codec in codecs for way in ("gsq", "gsq-group")]
    steps = ["--steps", "3" if request.quick else "31"]
    command = ["env", *ENVIRONMENT, *KERNELS, PYTHON, HOOKS_PEER, "--json", *steps]
    ms = printed_json(capture(*launcher(GIGABIT, 2), *command, *hooks))
    pairs = {c: (ms[f"gsq:{c}"], ms[f"gsq-group:{c}"]) for c in codecs}
    rows = (
        [f"`{codec}`", f"{mpi:.1f} ms", f"{gloo:.1f} ms", f"**{gloo / mpi:.2f}x**"]
        for codec, (mpi, gloo) in pairs.items()
    )
    return with_version(table(["", "On MPI", "On Gloo", "Ratio"], rows))


def against_pytorch(request: Request) -> str:
    """The time that each hook adds to a step under torchrun."""
    peers = ["fp16"] if request.quick else ["fp32", "fp16", "powersgd1", "powersgd4"]
    hooks = [*peers, "gsq:int8", "gsq:rot2", "gsq:rot1"]
    steps = ["--steps", "3" if request.quick else "31"]
    ms = printed_json(torchrun(GIGABIT, 2, HOOKS_PEER, "--json", *steps, *hooks))
    fastest = min(ms[peer] for peer in peers)
    labels = {f"powersgd{r}": f"PyTorch PowerSGD, rank {r}" for r in (1, 4)}
    rows = (
        [labels.get(h) or label(h), f"{ms[h]:.1f} ms", two_digits(fastest / ms[h])]
        for h in hooks
    )
    header = ["", "Added to a step", "Speed-up over PyTorch's fastest"]
    return with_version(table(header, rows))


def traffic(request: Request) -> str:
    """The bytes that a host sends in a step with rot1, as the hosts grow in number."""
    script = str(TOP / "scripts/bench/torch_traffic.py")
    runs = {
        hosts: printed_json(torchrun(UNLIMITED, hosts, script, "rot1"))
        for hosts in ((2, 4) if request.quick else (2, 4, 8))
    }
    rows = (
        [
            str(hosts),
            f"{run['counted'] / 1e6:.2f} MB",
            f"{run['on_the_wire'] / 1e6:.2f} MB",
            f"**{run['on_the_wire'] / runs[4]['on_the_wire']:.2f}x**",
        ]
        for hosts, run in runs.items()
    )
    header = ["Hosts", "In the statistics", "At the interface", "Against 4 hosts"]
    return with_version(table(header, rows))
