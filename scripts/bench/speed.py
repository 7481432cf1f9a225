"""The parts that gsq-bench measures."""

from pathlib import Path

from launch import (
    BUILD,
    GIGABIT,
    HUNDRED_MEGABIT,
    SHARED_MEMORY,
    TEN_GIGABIT,
    Json,
    Link,
    run,
    run_command,
)
from page import Request, Unavailable, table
from preloading import Cell, time_steps

LINKS = [GIGABIT, TEN_GIGABIT, SHARED_MEMORY]
ROTATED_CODECS = ["rot4", "rot2", "rot1", "rot05"]
BLOCK_CODECS = ["fp16", "bf16", "int8", "int4", *ROTATED_CODECS, "onebit"]
STRONG_CODECS = ["topk", "powersgd", "adaptive"]
DGC = ["--warmup", "200", "dgc"]


def bench(request: Request, link: Link, *flags: str) -> list[Json]:
    """The workloads that gsq-bench reports on 2 ranks."""
    # Where memory sets the time, rounds are short and vary most.
    repeats = "9" if link == GIGABIT else "31"
    rounds = (
        ["--repeats", "1", "--warmup", "1"] if request.quick else ["--repeats", repeats]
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
            [label(results[0]), *(f"{result['speedup']:.1f}x" for result in results)]
            for results in zip(*runs, strict=True)
            if not results[0]["baseline"]
        ),
    )


def long_link_cells(
    request: Request, hosts: int, round_trip_ms: float
) -> dict[str, str]:
    link = Link("", GIGABIT.bits_per_second, round_trip_ms)
    repeats = 1 if request.quick else 5 if hosts == 2 else 3
    flags = ["--link", "1", "--no-probe", "--repeats", str(repeats)]
    model = ["--count", "256K"] if request.quick else ["--model", "resnet18"]
    # Requests take a few steps to run together.
    requests = ["--requests", "60x16K", "--baseline", "mpi", "--warmup", "4", "int8"]
    workloads = {
        "ResNet-18": [*model, "none", "int8", "rot1"],
        "60 requests": requests,
    }
    cells = {}
    for title, own in workloads.items():
        (workload,) = run(link, hosts, "gsq-bench", *flags, *own)["workloads"]
        for result in workload["results"]:
            if not result["baseline"]:
                cells[f"{title}, {label(result)}"] = timing(result)
    pattern = [Cell(60, 16 << 10, blocking=False)]
    ((plain, ours),) = time_steps(link, hosts, "int8, simd=avx2", pattern, 8, repeats)
    cells["The same through the drop-in"] = timing(
        {"seconds": ours, "speedup": plain / ours}
    )
    return cells


def long_links(request: Request, hosts: int = 2) -> str:
    """ResNet-18, and 60 small non-blocking sums, at 1 Gbit/s with round trips up to 100 ms."""
    round_trips = [20] if request.quick else [0.2, 2, 20, 100]
    columns = [long_link_cells(request, hosts, ms) for ms in round_trips]
    return table(
        [f"{hosts} hosts", *(f"{ms} ms" for ms in round_trips)],
        ([title, *(column[title] for column in columns)] for title in columns[0]),
    )


def long_links_on_four_hosts(request: Request) -> str:
    """The same on 4 hosts."""
    return long_links(request, 4)


def avx512(request: Request) -> str:
    """One rank alone: the speed-up of the AVX-512 kernels over those for AVX2."""
    if "avx512vl" not in Path("/proc/cpuinfo").read_text():
        raise Unavailable("this CPU has no AVX-512")
    codecs = [*BLOCK_CODECS, "topk", "powersgd"]
    options = [f"{c}, simd={simd}" for c in codecs for simd in ("avx2", "avx512")]
    flags = ["--json", "--baseline", "none", "--no-probe", "--model", "resnet18"]
    flags += ["--repeats", "1" if request.quick else "15"]
    report = run_command(SHARED_MEMORY, 1, str(BUILD / "gsq-bench"), *flags, *options)
    seconds = [result["seconds"] for result in report["workloads"][0]["results"]]
    gains = (f"{a / b:.2f}x" for a, b in zip(seconds[::2], seconds[1::2], strict=True))
    return table(["", *(f"`{codec}`" for codec in codecs)], [["Speed-up", *gains]])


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
    flags = ["--overlap", "--baseline", "none"]
    flags += ["int8", "rot1", "onebit", "topk", "powersgd"]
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


def auto_run(request: Request, link: Link, size: int) -> list[Json]:
    """Results for plain MPI, the fixed codecs within auto's budget, and last auto."""
    plain_seconds = size * 8 / link.bits_per_second
    slow = plain_seconds > 1
    # Where the wire takes seconds, only the smallest encoding is a rival, and auto needs
    # few steps.
    rivals = ["int8"] if slow else ["none", "fp16", "bf16", "int8"]
    repeats = 3 if slow else 9 if size > 1 << 24 or plain_seconds > 0.05 else 25
    warmups = (1, 8) if slow else (3, 50)
    if request.quick:
        repeats, warmups = 1, (1, 1)
    flags = ["--count", str(size // 4), "--repeats", str(repeats), "--no-probe"]
    flags += ["--warmup", str(warmups[0]), *rivals, "--warmup", str(warmups[1]), "auto"]
    if slow:
        flags += ["--baseline", "mpi"]
    results: list[Json] = run(link, 2, "gsq-bench", *flags)["workloads"][0]["results"]
    return results


def auto_cell(results: list[Json]) -> str:
    *others, chosen = results
    best = min(result["seconds"] for result in others if not result["baseline"])
    return f"**{chosen['speedup']:.2f}x**, {chosen['seconds'] / best:.2f}"


def auto(request: Request) -> str:
    """codec=auto against plain MPI and the best fixed codec, from 64 KiB to 256 MiB."""
    sizes = {"64 KiB": 1 << 16, "1 MiB": 1 << 20, "16 MiB": 1 << 24, "256 MiB": 1 << 28}
    links = [HUNDRED_MEGABIT, *LINKS]
    return table(
        ["", *(link.title for link in links)],
        (
            [title, *(auto_cell(auto_run(request, link, size)) for link in links)]
            for title, size in list(sizes.items())[: 1 if request.quick else None]
        ),
    )


def threads(request: Request) -> str:
    """One rank alone, encoding and decoding with one thread and with two."""
    codecs = ["int8", "int4", "rot1", "onebit", "topk", "powersgd"]
    options = [f"{codec}, threads={count}" for codec in codecs for count in (1, 2)]
    flags = ["--baseline", "none", "--repeats", "1" if request.quick else "31"]
    flags += ["--model", "resnet18"]
    large, small = run(
        SHARED_MEMORY, 1, "gsq-bench", *flags, "--count", "1M", *options
    )["workloads"]
    pair = run(SHARED_MEMORY, 2, "gsq-bench", *flags, "none")["workloads"][0]
    rows = []
    for index, codec in enumerate(codecs):
        one, two = large["results"][2 * index : 2 * index + 2]
        small_one, small_two = small["results"][2 * index : 2 * index + 2]
        rows.append(
            [
                f"`{codec}`",
                f"**{one['seconds'] / two['seconds']:.2f}x**",
                f"{2e-9 * (large['bytes'] + two['state_bytes']) / two['seconds']:.1f} GB/s",
                f"**{small_one['seconds'] / small_two['seconds']:.2f}x**",
            ]
        )
    header = ["", "2 threads", "Their memory traffic", "On 1 Mi elements"]
    both_cores = 2e-9 * pair["memcpy_bytes_per_second"]
    one_core = 1e-9 * large["memcpy_bytes_per_second"]
    return (
        f"{table(header, rows)}\n\n"
        f"memcpy moves {one_core:.1f} GB/s with one core, and {both_cores:.1f} with both."
    )


def growth(request: Request) -> str:
    """ResNet-18 once and ten times over: time, and memory beyond the state."""
    rows = []
    for codec in ["int8", "rot1", "onebit"]:
        flags = ["--model", "resnet18", "--baseline", "none", codec]
        one, ten = (
            bench(request, TEN_GIGABIT, "--scale", scale, *flags)[0]["results"][0]
            for scale in ("1", "10")
        )
        rows.append(
            [
                f"`{codec}`",
                f"{ten['seconds'] / one['seconds']:.1f}x",
                *(megabytes(r["peak_bytes"] - r["state_bytes"]) for r in (one, ten)),
            ]
        )
    return table(["", "Time, x 10", "Memory", "Memory, x 10"], rows)


def adaptive(request: Request) -> str:
    """What adaptive's statistics cost, against the same choice as a fixed rule."""
    forcing = {
        "onebit": "onebit_variance=1e6, onebit_largest=1e6",
        "int8": "onebit_variance=0, int8_variance=1e6",
    }
    interval = 8  # the default
    rows = []
    for codec, thresholds in forcing.items():
        options = [f"adaptive, {thresholds}, interval={steps}" for steps in (1000, 1)]
        fixed, between, looking = (
            result["seconds"]
            for result in resnet18(
                request, TEN_GIGABIT, "--baseline", "none", codec, *options
            )
        )
        average = ((interval - 1) * between + looking) / interval
        extra = (f"{seconds / fixed - 1:+.0%}" for seconds in (between, looking))
        rows.append([f"`{codec}`", *extra, f"**{average / fixed - 1:+.0%}**"])
    return table(["Choice", "Between looks", "With a look", "On average"], rows)
