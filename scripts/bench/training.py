"""The parts that the example trainer measures."""

from functools import partial
from pathlib import Path
from statistics import mean

from launch import GIGABIT, SHARED_MEMORY, Json, Link, keep, run
from page import Request, table

PLAIN = "MPI_Allreduce"
CODECS_BUT_AUTO = [
    "fp16",
    "bf16",
    "int8",
    "int4",
    "rot4",
    "rot2",
    "rot1",
    "rot05",
    "onebit",
    "topk",
    "dgc",
    "powersgd",
    "adaptive",
]
CODECS = [*CODECS_BUT_AUTO, "auto"]
PLOT = "accuracy-against-time.svg"


def contenders(request: Request) -> list[str]:
    return [PLAIN, *(["onebit"] if request.quick else CODECS)]


def label(name: str) -> str:
    return name if name == PLAIN else f"`{name}`"


def train(request: Request, link: Link, ranks: int, name: str, *flags: str) -> Json:
    if request.quick:
        flags += ("--stop-after", "40", "--evaluate-every", "20")
    if name == PLAIN:
        return run(link, ranks, "examples/mnist/train_plain", *flags)
    # Every rank counts as a host, or exact sums would go through shared memory uncounted.
    options = f"{name}, topology=flat"
    return run(link, ranks, "examples/mnist/train", "--options", options, *flags)


def accuracy_run(request: Request, name: str, seed: int) -> Json:
    # Only auto's results depend on the link, and it needs a slow one to compress at all.
    link = GIGABIT if name == "auto" else SHARED_MEMORY
    measure = partial(train, request, link, 4, name, "--seed", str(seed))
    return measure() if request.quick else keep(f"accuracy-{name}-{seed}", measure)


def accuracy(request: Request) -> str:
    """Accuracy and bytes for every codec under SGD: 4 ranks, 3 seeds."""
    seeds = [1] if request.quick else [1, 2, 3]
    runs = {
        name: [accuracy_run(request, name, seed) for seed in seeds]
        for name in contenders(request)
    }
    exact = mean(100 * result["accuracy"] for result in runs[PLAIN])
    plain_bytes: float = runs[contenders(request)[1]][0]["plain_bytes"]
    rows = []
    for name, results in runs.items():
        scores = [100 * result["accuracy"] for result in results]
        sent = mean(float(result.get("sent_bytes", plain_bytes)) for result in results)
        rows.append(
            [
                label(name),
                f"{mean(scores):.2f}%",
                f"{min(scores):.2f} to {max(scores):.2f}",
                f"{mean(scores) - exact:+.2f}",
                f"{sent / 1e6:.0f} MB",
                f"{plain_bytes / sent:.1f}x",
            ]
        )
    return table(["", "Accuracy", "Seeds", "Points", "Sent per rank", "Ratio"], rows)


def plot(runs: dict[str, Json], title: str, path: Path, scale: str = "log") -> None:
    """The first run is the baseline."""
    # Imported here so that the other parts run without matplotlib.
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, result in runs.items():
        axes.plot(
            [point["seconds"] for point in result["curve"]],
            [100 * point["accuracy"] for point in result["curve"]],
            label=name,
            color="black" if name == next(iter(runs)) else None,
            marker="o",
            markevery=[-1],
        )
    axes.set(xscale=scale, xlabel="Training time (s)", ylabel="Test accuracy (%)")
    axes.set_title(title)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(which="both", alpha=0.3)
    axes.legend(loc="lower right", ncols=2)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": path.name}):
        figure.savefig(path, metadata={"Date": None})


def wall_time(request: Request) -> str:
    """Accuracy against training time at 1 Gbit/s, as a plot and a table."""
    runs = {
        name: train(request, GIGABIT, 2, name, "--evaluate-every", "156")
        for name in contenders(request)
    }
    plot(runs, f"Fashion-MNIST on 2 hosts at {GIGABIT.title}", request.docs / PLOT)
    plain_bytes: float = runs[contenders(request)[1]]["plain_bytes"]
    rows = (
        [
            label(name),
            f"{result['accuracy']:.2%}",
            f"{result.get('sent_bytes', plain_bytes) / 1e6:.0f} MB",
            f"{result['seconds']:.1f} s",
            f"{runs[PLAIN]['seconds'] / result['seconds']:.1f}x",
        ]
        for name, result in runs.items()
    )
    totals = table(["", "Accuracy", "Sent per rank", "Time", "Speed-up"], rows)
    return f"![Test accuracy against training time]({PLOT})\n\n{totals}"
