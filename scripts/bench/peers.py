"""The parts that compare our kernels and our collective with other libraries'."""

import json

import pytorch
from launch import GIGABIT, TEN_GIGABIT, TOP, Json, capture
from page import Request, table


def kernel_row(title: str, result: Json, ours: Json) -> list[str]:
    def both(times: Json) -> float:
        return float(times["encode"] + times["decode"])

    return [
        title,
        f"{result['bits']:.2f}",
        f"{result['error']:.2g}",
        *(f"{result[key] * 1e3:.1f} ms" for key in ("encode", "decode")),
        f"**{both(result) / both(ours):.2f}x**",
    ]


def kernels(request: Request) -> str:
    """int8 and int4 against pi-quant and zfp, on one thread."""
    pytorch.require("numpy", "piquant", "zfpy")
    program = [pytorch.PYTHON, str(TOP / "scripts/bench/kernel_peers.py")]
    rounds = "1" if request.quick else "21"
    report = json.loads(capture("env", *pytorch.ENVIRONMENT, *program, rounds).stdout)
    rows = []
    for bits, results in report.items():
        titles = {
            "ours": f"`int{bits}`",
            "ours, avx2": f"`int{bits}`, `simd=avx2`",
            "pi-quant": f"pi-quant, {bits} bits",
            "zfp": f"zfp, {bits} bits",
        }
        rows += [kernel_row(titles[k], results[k], results["ours"]) for k in titles]
    return table(["", "Bits a value", "Error", "Encode", "Decode", "Both"], rows)


def collective(request: Request) -> str:
    """One buffer of ResNet-18's size, against the faster of Gloo's allreduce and MPI's."""
    codecs = {f"{codec}, simd=avx2": f"`{codec}`" for codec in ("none", "int8", "rot1")}
    links = [TEN_GIGABIT] if request.quick else [GIGABIT, TEN_GIGABIT]
    runs = [
        pytorch.launch(link, "bench/collective_peers.py", rounds, *codecs)
        for link in links
        for rounds in ["1" if request.quick else "5" if link == GIGABIT else "15"]
    ]

    def cell(run: Json, name: str) -> str:
        speedup = min(run["Gloo"], run["MPI"]) / run[name]
        return f"{run[name] * 1e3:.1f} ms, **{speedup:.2f}x**"

    titles = {"Gloo": "Gloo's allreduce", "MPI": "MPI_Allreduce", **codecs}
    rows = (
        [title, *(cell(run, name) for run in runs)] for name, title in titles.items()
    )
    return pytorch.with_version(table(["", *(link.title for link in links)], rows))
