"""The parts that gsq-bench measures."""

from launch import GIGABIT, SHARED_MEMORY, TEN_GIGABIT, Json, Link, run
from page import Request, table

LINKS = [GIGABIT, TEN_GIGABIT, SHARED_MEMORY]
BLOCK_CODECS = ["fp16", "bf16", "int8", "int4", "onebit"]
STRONG_CODECS = ["topk", "powersgd", "adaptive"]
DGC = ["--warmup", "200", "dgc"]


def bench(request: Request, link: Link, *flags: str) -> list[Json]:
    """The workloads that gsq-bench reports on 2 ranks."""
    rounds = (
        ["--repeats", "1", "--warmup", "1"] if request.quick else ["--repeats", "9"]
    )
    workloads: list[Json] = run(link, 2, "gsq-bench", *flags, *rounds)["workloads"]
    return workloads


def resnet18(request: Request, link: Link, *flags: str) -> list[Json]:
    workload = ["--count", "256K"] if request.quick else ["--model", "resnet18"]
    results: list[Json] = bench(request, link, *workload, *flags)[0]["results"]
    return results


def label(result: Json) -> str:
    return str(result["name"]) if result["baseline"] else f"`{result['name']}`"


def timing(result: Json) -> str:
    return f"{result['seconds'] * 1e3:.1f} ms, **{result['speedup']:.2f}x**"


def megabytes(size: float | None) -> str:
    return "-" if size is None else f"{size / 1e6:.2f} MB"


def speed(request: Request) -> str:
    """ResNet-18, normal data: every codec on each link."""
    runs = [
        resnet18(request, link, "none", *BLOCK_CODECS, *STRONG_CODECS, *DGC)
        for link in LINKS
    ]
    times = table(
        ["", *(link.title for link in LINKS)],
        (
            [label(results[0]), *map(timing, results)]
            for results in zip(*runs, strict=True)
        ),
    )
    costs = table(
        ["", "Sent", "Error", "Memory", *(f"Limit, {link.title}" for link in LINKS)],
        (
            [
                label(results[0]),
                megabytes(results[0]["sent_bytes"]),
                f"{results[0]['error']:.2g}",
                megabytes(results[0]["peak_bytes"]),
                *(f"{result['share_of_limit']:.0%}" for result in results),
            ]
            for results in zip(*runs, strict=True)
        ),
    )
    return f"{times}\n\n{costs}"


def heavy(request: Request) -> str:
    """ResNet-18, heavy-tailed data with a drifting scale."""
    links = [GIGABIT, TEN_GIGABIT]
    runs = [
        resnet18(request, link, "--data", "heavy", *STRONG_CODECS, *DGC)
        for link in links
    ]
    return table(
        ["", *(link.title for link in links)],
        (
            [label(results[0]), *map(timing, results)]
            for results in zip(*runs, strict=True)
        ),
    )


def small(request: Request) -> str:
    """One element, and 200 tensors of 100 elements."""
    rows = []
    for link in [TEN_GIGABIT, SHARED_MEMORY]:
        flags = ["--count", "1", "--tensors", "200x100", "--baseline", "mpi", "int8"]
        workloads = bench(request, link, *flags)
        for title, workload in zip(
            ["1 element", "200 tensors of 100"], workloads, strict=True
        ):
            times = [
                f"{result['seconds'] * 1e6:.1f} µs" for result in workload["results"]
            ]
            rows.append([f"{title}, {link.title}", *times])
    return table(["", "MPI_Allreduce", "gradsqueeze"], rows)


def overlap(request: Request) -> str:
    """The share of a reduction that a sleeping caller does not wait for."""
    flags = ["--overlap", "--baseline", "none", "int8", "onebit", "topk", "powersgd"]
    runs = [resnet18(request, link, *flags) for link in LINKS]
    return table(
        ["", *(link.title for link in LINKS)],
        (
            [
                label(results[0]),
                *(f"{result['share_hidden']:.0%}" for result in results),
            ]
            for results in zip(*runs, strict=True)
        ),
    )
