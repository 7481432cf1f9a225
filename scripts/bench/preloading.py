"""The parts that run unchanged programs under gsq-run."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from launch import BUILD, GIGABIT, SHARED_MEMORY, TOP, Json, Link, capture, launcher
from page import Request, Unavailable, table

CODECS = ["int8", "onebit"]
WITHOUT = "Without the drop-in"
NUMBER = r"([-+.\d]+)"


def preload(codec: str | None, build: Path = BUILD) -> list[str]:
    return [str(build / "gsq-run"), "-o", codec] if codec else []


def train(request: Request, link: Link, codec: str | None, *flags: str) -> Json:
    program = [str(BUILD / "examples/mnist/train_plain"), "--json", *flags]
    if request.quick:
        program += ["--stop-after", "20"]
    result: Json = json.loads(
        capture(*launcher(link, 2), *preload(codec), *program).stdout
    )
    return result


def trainer(request: Request) -> str:
    """The plain trainer under the drop-in against itself without, at 1 Gbit/s."""
    plain = train(request, GIGABIT, None)
    runs = {codec: train(request, GIGABIT, codec) for codec in CODECS}
    rows = (
        [
            f"`{codec}`",
            f"{plain['seconds'] / run['seconds']:.1f}x",
            f"{100 * (run['accuracy'] - plain['accuracy']):+.2f}",
        ]
        for codec, run in runs.items()
    )
    checksums = {
        train(request, SHARED_MEMORY, codec, "--average-weights")["weights"]
        for codec in [None, "onebit"]
    }
    verdict = "the same checksum" if len(checksums) == 1 else "**different** checksums"
    return (
        f"{table(['Codec', 'Speed-up', 'Points of accuracy'], rows)}\n\n"
        f"With `--average-weights` on 2 ranks of one host, the final weights have {verdict} "
        "with and\nwithout the drop-in."
    )


def probe(
    link: Link, ranks: int, codec: str, arguments: str, pattern: str
) -> list[list[float]]:
    """The numbers that the pattern finds in each line that tests/dropin/overhead prints."""
    program = [str(BUILD / "tests/dropin/overhead"), *arguments.split()]
    output = capture(*launcher(link, ranks), *preload(codec), *program).stdout
    return [list(map(float, found)) for found in re.findall(pattern, output)]


@dataclass(frozen=True)
class Cell:
    """A training step: so many sums of so many floats each."""

    buffers: int
    floats: int
    blocking: bool


def time_steps(
    link: Link,
    hosts: int,
    options: str,
    cells: Sequence[Cell],
    warm_up: int = 5,
    rounds: int = 5,
) -> list[tuple[float, float]]:
    """For each cell, a step's median seconds in plain MPI and through the drop-in.

    One launch times them all. A cell first takes `warm_up` steps through the drop-in,
    and then the two ways take turns at least `rounds` times. Under auto the drop-in has
    its first verdict after 32 steps of one buffer, or 18 steps of 16 or more. Short
    steps go on warming up for 0.2 s."""
    program = [str(BUILD / "tests/dropin/steps"), f"-w{warm_up}", f"-n{rounds}"]
    program += [f"{'' if c.blocking else 'i'}{c.buffers}x{c.floats}" for c in cells]
    output = capture(*launcher(link, hosts), *preload(options), *program).stdout
    return [
        (line["mpi_seconds"], line["dropin_seconds"])
        for line in map(json.loads, output.splitlines())
    ]


def gradient(request: Request) -> str:
    """One gradient through the drop-in and through the library."""
    arguments = f"gradient {100_000 if request.quick else 2_000_000}"
    pattern = (
        f"{NUMBER} in the library, {NUMBER} in the drop-in .* {NUMBER} non-blocking"
    )
    rows = []
    for codec in CODECS:
        [speedups] = probe(GIGABIT, 2, codec, arguments, pattern)
        rows.append([f"`{codec}`", *(f"{speedup:#.3g}" for speedup in speedups)])
    return table(["Codec", "`gsq_allreduce`", "Drop-in", "Drop-in, non-blocking"], rows)


def overhead(request: Request) -> str:
    """What the drop-in adds to calls that stay exact."""
    pattern = rf"MPI {NUMBER} [nu]s, drop-in {NUMBER}"

    def measure(ranks: int, arguments: str) -> list[tuple[list[float], ...]]:
        """For each line of output, each run's time in MPI and the time added."""
        runs = (
            probe(SHARED_MEMORY, ranks, "int8", arguments, pattern)
            for _ in range(1 if request.quick else 3)
        )
        return list(zip(*runs, strict=True))

    rows, spread = [], 0.0
    titles = ["Another operation", "A small sum"]
    for title, runs in zip(titles, measure(1, "passing"), strict=True):
        plain, added = map(median, zip(*runs, strict=True))
        rows.append([title, f"{plain:.0f} ns", f"{added:.0f} ns"])
    cases = {
        "4096 weights": "weights 4096",
        "4096 weights, between gradients of that count": "mixed 4096",
        "A million weights": "weights 1000000",
    }
    for case in list(cases)[: 1 if request.quick else None]:
        titles = [case, "The same, non-blocking"]
        for title, runs in zip(titles, measure(2, cases[case]), strict=True):
            shares = [100 * added / plain for plain, added in runs]
            spread = max(spread, max(shares) - min(shares))
            plain = median(plain for plain, _ in runs)
            rows.append([title, f"{plain:.1f} µs", f"{median(shares):.1f}%"])
    return (
        f"{table(['Call', 'MPI', 'Added'], rows)}\n\n"
        "Each is the median of many calls and of three runs, "
        f"which differed by up to {spread:.0f} points."
    )


def build_for(prefix: Path) -> Path:
    """Builds the drop-in for that environment's MPI."""
    build = Path(os.environ.get("HOROVOD_BUILD_DIR", TOP / "build-horovod"))
    script = (
        'source "$0"; configure_tree "$@"; make_tree "$1" gsq-run libgradsqueeze-mpi.la'
    )
    capture(
        *["bash", "-ec", script, str(TOP / "scripts/lib/setup.sh"), str(build)],
        f"MPI_CFLAGS=-I{prefix}/include",
        f"MPI_LIBS={prefix}/lib/libmpi.so -Wl,-rpath,{prefix}/lib",
    )
    return build


def report_cells(report: str) -> list[str]:
    """The codec's share of the calls, and the share of the bytes sent, in the drop-in's report."""
    calls: Counter[str] = Counter()
    for count, codec in re.findall(r"(?m)^ +\d+ +(\d+) .* \S+/\S+: (\w+)", report):
        calls[codec] += int(count)
    [(sent, plain)] = re.findall(f"sending {NUMBER} MB in place of {NUMBER} MB", report)
    return [
        f"`onebit` in {calls['onebit'] / calls.total():.0%} of calls"
        if set(calls) != {"int8"}
        else "`int8` stands in throughout",
        f"{float(sent) / float(plain):.1%}",
    ]


def horovod(request: Request) -> str:
    """Horovod under the drop-in, with and without fusion."""
    prefix = Path(os.environ.get("HOROVOD_PREFIX", "")).resolve()
    if not os.environ.get("HOROVOD_PREFIX") or not (prefix / "bin/horovodrun").exists():
        raise Unavailable("HOROVOD_PREFIX names no conda environment with Horovod")
    under = preload("onebit", build_for(prefix))
    unfused = "HOROVOD_FUSION_THRESHOLD=0"
    ways = {WITHOUT: [], "Default fusion": under, f"`{unfused}`": [unfused, *under]}
    rows = []
    for title, words in ways.items():
        done = capture(
            *[str(prefix / "bin/mpirun"), "-np", "2", "env", *words],
            *[str(prefix / "bin/python"), str(TOP / "scripts/bench/horovod_mnist.py")],
            "30" if request.quick else "300",
        )
        result = json.loads(done.stdout)
        cells = report_cells(done.stderr) if words else ["", ""]
        rows.append([title, *cells, f"{result['accuracy']:.2%}"])
    header = ["Run", "Codec in use", "Sent, of a plain allreduce's bytes", "Accuracy"]
    return f"{table(header, rows)}\n\nWith {result['versions']}."
