"""What is measured and simulated. Each result is kept until the simulated program changes."""

import functools
import hashlib
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ParamSpec

from cluster import BUILD, Cluster, program_path
from launch import Json, Link, run

CODECS = ["int8", "onebit", "topk", "powersgd"]
PLAIN = {"lr": "ring", "rab_rdb": "Rabenseifner"}  # by SMPI's names
MEASURING_HOSTS = 5  # the fewest at which sparse entries go through owners

P = ParamSpec("P")


@functools.cache
def cache_folder() -> Path:
    sources = [
        program_path("timing"),
        program_path("values"),
        Path(__file__).with_name("cluster.py"),
    ]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    return BUILD / "results" / digest.hexdigest()[:16]


def cached(function: Callable[P, Json]) -> Callable[P, Json]:
    def lookup(*arguments: P.args, **keywords: P.kwargs) -> Json:
        call = f"{function.__name__}{arguments}{keywords or ''}"
        path = cache_folder() / f"{hashlib.sha256(call.encode()).hexdigest()[:16]}.json"
        if not path.exists():
            print(call.partition(", {")[0], file=sys.stderr, flush=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(".new")
            draft.write_text(json.dumps(function(*arguments, **keywords)))
            draft.replace(path)
        result: Json = json.loads(path.read_text())
        return result

    return lookup


def run_timing(cluster: Cluster, model: str, method: str, *arguments: str) -> Json:
    """A method is a plain algorithm, or options without spaces, at which smpirun would split."""
    if method in PLAIN:
        return cluster.run("timing", model, "plain", *arguments, allreduce=method)
    return cluster.run("timing", model, f"{method},stall=off", *arguments)


@cached
def kernel_prices(model: str, method: str) -> Json:
    return run_timing(Cluster(MEASURING_HOSTS, 10, 1e-6), model, method, "measure")


@cached
def tcp_prices() -> Json:
    return run(Link("faster than the CPU", 100e9), 2, "simulation/probe")


@dataclass(frozen=True)
class Network:
    gigabits: float
    latency: float
    tcp: bool = True

    def prices(self) -> Json:
        if self.tcp:
            return tcp_prices()
        return {"send": 500, "receive": 500, "send_byte": 0, "receive_byte": 0}

    def __str__(self) -> str:
        return f"{self.gigabits:g} Gbit/s"


@cached
def priced_step(cluster: Cluster, model: str, method: str, prices: Json) -> Json:
    assignments = (f"{account}={price}" for account, price in prices.items())
    return run_timing(cluster, model, method, *assignments)


@dataclass(frozen=True)
class Study:
    model: str  # whose tensors set the prices of kernels

    def prices(self, method: str) -> Json:
        return kernel_prices(
            self.model, "lr" if method in PLAIN else method.partition(",")[0]
        )

    def step(
        self, network: Network, hosts: int, method: str, model: str = "", flows: int = 1
    ) -> Json:
        cluster = Cluster(hosts, network.gigabits, network.latency, flows)
        prices = self.prices(method) | network.prices()
        return priced_step(cluster, model or self.model, method, prices)

    def best_plain(
        self, network: Network, hosts: int, model: str = ""
    ) -> tuple[float, str]:
        return min(
            (self.step(network, hosts, method, model)["seconds"], name)
            for method, name in PLAIN.items()
        )


@cached
def shaped_seconds(hosts: int, gigabits: float, model: str, methods: list[str]) -> Json:
    """The real time of each codec, and of "plain": the faster of MPI_Allreduce and a ring."""
    flags = ["--model", model, "--repeats", "3", "--warmup", "1", "--no-probe"]
    flags += [
        "--link",
        str(gigabits),
        "--baseline",
        "best" if "plain" in methods else "none",
    ]
    flags += [method for method in methods if method != "plain"]
    report = run(Link("shaped", gigabits * 1e9), hosts, "gsq-bench", *flags)
    seconds: Json = {}
    for result in report["workloads"][0]["results"]:
        name = "plain" if result["baseline"] else result["name"]
        seconds[name] = min(result["seconds"], seconds.get(name, result["seconds"]))
    return seconds


@cached
def checked_values(hosts: int, codec: str, tolerance: float) -> Json:
    options = f"{codec},feedback=on,stall=off"
    return Cluster(hosts, 10, 1e-6).run("values", options, str(tolerance))
