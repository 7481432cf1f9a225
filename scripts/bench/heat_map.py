"""The sweep that looks for any case in which codec=auto is slower than plain MPI."""

import functools
import math
from pathlib import Path
from typing import NamedTuple

from launch import GIGABIT, HUNDRED_MEGABIT, SHARED_MEMORY, TEN_GIGABIT, Link, keep, run
from page import Request
from preloading import Cell, time_steps

PLOT = "never-slower.svg"
FLOOR = 0.95
LINKS = [
    SHARED_MEMORY,
    TEN_GIGABIT,
    Link("10 Gbit/s, 2 ms", 1e10, 2),
    GIGABIT,
    Link("1 Gbit/s, 20 ms", 1e9, 20),
    Link("1 Gbit/s, 100 ms", 1e9, 100),
    HUNDRED_MEGABIT,
]
# A plain step that would take longer is left out, so that the sweep ends within minutes.
MOST_SECONDS = 2.5
TCP_WINDOW_BYTES = 3e6  # what Linux keeps in flight by default


class Step(NamedTuple):
    tensors: int
    kibibytes: int  # of each

    @property
    def floats(self) -> int:
        return self.kibibytes * 256

    @property
    def title(self) -> str:
        small = self.kibibytes < 1024
        size = f"{self.kibibytes} KiB" if small else f"{self.kibibytes // 1024} MiB"
        return size if self.tensors == 1 else f"{self.tensors} x {size}"

    def plain_seconds(self, link: Link) -> float:
        """A rough estimate, from which the number of rounds follows."""
        size = self.tensors * self.kibibytes * 1024
        round_trips = self.tensors + size / TCP_WINDOW_BYTES
        wire = 8 * size / min(link.bits_per_second, 2e10)
        return max(wire, round_trips * link.round_trip_ms / 1e3)


class Mode(NamedTuple):
    title: str
    preloaded: bool
    blocking: bool


STEPS = [Step(1, 4 << 4 * i) for i in range(5)] + [
    Step(8, 4 << 4 * i) for i in range(3)
]
MODES = [
    Mode("blocking", False, True),
    Mode("non-blocking", False, False),
    Mode("drop-in, blocking", True, True),
    Mode("drop-in, non-blocking", True, False),
]
Speedups = dict[tuple[Mode, Link, Step], float]


def warm_up_and_rounds(mode: Mode, step: Step, seconds: float) -> tuple[int, int]:
    """The timed steps follow the drop-in's first trial, which ends late for one tensor."""
    if seconds < 0.0005:  # TCP's cost for a message varies by half from round to round
        return 50, 161
    if seconds < 0.002:
        return 50, 41
    if seconds < 0.1:
        return 32, 9
    if not mode.preloaded:
        return 8, 3
    return (32 if step.tensors == 1 else 20), 3


def measure(
    mode: Mode, link: Link, steps: list[Step], warm_up: int, rounds: int
) -> list[float]:
    if mode.preloaded:
        cells = [Cell(step.tensors, step.floats, mode.blocking) for step in steps]
        times = time_steps(link, 2, "auto, simd=avx2", cells, warm_up, rounds)
        return [plain / ours for plain, ours in times]
    flag = "--tensors" if mode.blocking else "--requests"
    flags = [word for s in steps for word in (flag, f"{s.tensors}x{s.floats}")]
    # Giving the link's speed spares the probe, whose result is not needed here.
    flags += ["--baseline", "mpi", "--link", "1", "--no-probe"]
    flags += ["--repeats", str(rounds), "--warmup", str(warm_up), "auto"]
    workloads = run(link, 2, "gsq-bench", *flags)["workloads"]
    return [workload["results"][-1]["mpi_speedup"] for workload in workloads]


def column(request: Request, mode: Mode, link: Link) -> dict[str, float]:
    launches: dict[tuple[int, int], list[Step]] = {}
    for step in STEPS[:2] if request.quick else STEPS:
        if (seconds := step.plain_seconds(link)) <= MOST_SECONDS:
            counts = warm_up_and_rounds(mode, step, seconds)
            launches.setdefault(counts, []).append(step)
    return {
        step.title: speedup
        for counts, steps in launches.items()
        for step, speedup in zip(
            steps, measure(mode, link, steps, *counts), strict=True
        )
    }


def sweep(request: Request) -> Speedups:
    speedups: Speedups = {}
    for link in LINKS[:2] if request.quick else LINKS:
        for mode in MODES:
            key = f"auto {mode.title} {link.title}".replace("/", " per ")
            measure_column = functools.partial(column, request, mode, link)
            found = measure_column() if request.quick else keep(key, measure_column)
            speedups |= {
                (mode, link, s): found[s.title] for s in STEPS if s.title in found
            }
    return speedups


def plot(speedups: Speedups, path: Path) -> None:
    # Imported here so that the other parts run without matplotlib.
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 7.5), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey=True).flat
    for mode, axes in zip(MODES, panels, strict=True):
        grid = [[speedups.get((mode, k, s), math.nan) for k in LINKS] for s in STEPS]
        shades = [[math.log2(speedup) for speedup in row] for row in grid]
        axes.pcolor(shades, cmap="RdBu", vmin=-4, vmax=4)
        for (own, link, step), speedup in speedups.items():
            if own == mode:
                centre = (LINKS.index(link) + 0.5, STEPS.index(step) + 0.5)
                colour = "white" if abs(math.log2(speedup)) > 2.3 else "black"
                weight = "bold" if speedup < FLOOR else "normal"
                style = {"ha": "center", "va": "center", "color": colour}
                axes.text(*centre, f"{speedup:.2f}", weight=weight, **style)
        titles = [link.title.replace(", ", "\n") for link in LINKS]
        titles[0] = titles[0].replace(" ", "\n")
        axes.set_xticks([i + 0.5 for i in range(len(LINKS))], titles, size=8)
        axes.set_yticks([i + 0.5 for i in range(len(STEPS))], [s.title for s in STEPS])
        axes.set(title=mode.title, ylim=(len(STEPS), 0))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": path.name}):
        figure.savefig(path, metadata={"Date": None})


def never_slower(request: Request) -> str:
    """codec=auto against plain MPI, over sizes, links and kinds of call."""
    speedups = sweep(request)
    plot(speedups, request.docs / PLOT)
    mode, link, step = worst = min(speedups, key=speedups.__getitem__)
    below = sum(speedup < FLOOR for speedup in speedups.values())
    return (
        f"![The speed-up of auto over plain MPI]({PLOT})\n\n"
        f"The worst cell has **{speedups[worst]:.2f}x**: {step.title}, {mode.title}, "
        f"{link.title}. Of the {len(speedups)} cells, {below} are below {FLOOR}x."
    )
