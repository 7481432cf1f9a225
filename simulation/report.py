"""Runs the study, and rewrites the tables and the plot of docs/scaling.md."""

import argparse
import shutil
import sys
from pathlib import Path

from cluster import BUILD
from launch import TOP
from page import hardware, rewrite, table
from study import CODECS, Network, Study, checked_values, shaped_seconds, tcp_prices

GIGABIT = Network(1, 25e-6)
TEN_GIGABIT = Network(10, 25e-6)
NETWORKS = [GIGABIT, TEN_GIGABIT, Network(100, 2e-6, tcp=False)]
HOSTS = [4, 16, 64, 256, 512]

# Four hosts may have to share two cores, so there the link must be what sets the time.
SHAPED_RUNS = [
    (2, 1.0, ["plain", *CODECS]),
    (2, 10.0, ["plain", *CODECS]),
    (4, 1.0, ["plain", "int8"]),
    (4, 0.1, CODECS[1:]),
]
SHAPED_LATENCY = 5e-6

# One step's relative error on the input of values.c. Delivering nothing would give 1.
TOLERANCES = {"none": 1e-6} | dict.fromkeys(CODECS, 0.03)
CHECKED_HOSTS = [37, 64, 96]


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.0f} ms"


def scaling(study: Study, hosts: list[int]) -> str:
    rows = []
    for network in NETWORKS:
        for count in hosts:
            plain, name = study.best_plain(network, count)
            times = [study.step(network, count, codec)["seconds"] for codec in CODECS]
            cells = [f"{milliseconds(time)}, **{plain / time:.1f}x**" for time in times]
            rows.append(
                [str(network), str(count), f"{milliseconds(plain)}, {name}", *cells]
            )
    return table(
        ["Link", "Hosts", "Best plain", *(f"`{codec}`" for codec in CODECS)], rows
    )


def plot(study: Study, hosts: list[int], path: Path) -> None:
    import matplotlib.pyplot as plt  # slow, and --help works without it

    plt.switch_backend("svg")
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "scaling"}
    figure, panels = plt.subplots(
        1, len(NETWORKS), figsize=(10, 3.6), layout="constrained"
    )
    for panel, network in zip(panels, NETWORKS, strict=True):
        for codec, marker in zip(CODECS, "os^D", strict=True):
            gains = [
                study.best_plain(network, count)[0]
                / study.step(network, count, codec)["seconds"]
                for count in hosts
            ]
            panel.plot(hosts, gains, marker=marker, markersize=4, label=codec)
        panel.axhline(1, color="grey", linestyle="--", linewidth=1, label="best plain")
        panel.set_xscale("log", base=2)
        panel.set_xticks(hosts, map(str, hosts))
        panel.set(
            title=str(network), xlabel="Hosts", ylim=(0, panel.get_ylim()[1] * 1.08)
        )
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("Speed-up over the best plain allreduce")
    panels[1].legend(loc="lower right", ncols=2)
    figure.suptitle(f"Simulated with SMPI: one allreduce of {study.model}")
    figure.savefig(path, metadata={"Date": None})


def variants(study: Study) -> str:
    cases = [
        (TEN_GIGABIT, 256, "topk", 1, "the defaults"),
        (TEN_GIGABIT, 256, "topk,fanout=256", 1, "one level (`fanout=256`)"),
        (TEN_GIGABIT, 128, "int8", 1, "the defaults"),
        (TEN_GIGABIT, 127, "int8", 1, "a prime number of hosts"),
        (GIGABIT, 64, "int8", 1, "the defaults"),
        (GIGABIT, 64, "int8", 4, "4 messages share a link"),
    ]
    rows = []
    for network, hosts, method, flows, remark in cases:
        step = study.step(network, hosts, method, flows=flows)
        case = f"`{method.partition(',')[0]}`, {network}, {remark}"
        rows.append(
            [case, str(hosts), f"{step['messages']:.0f}", milliseconds(step["seconds"])]
        )
    return table(["", "Hosts", "Messages a host sends", "Time"], rows)


def prices(study: Study) -> str:
    tcp = tcp_prices()
    return (
        f"Measured on {hardware()}: sending takes {tcp['send'] / 1e3:.1f} µs and "
        f"{tcp['send_byte']:.2f} ns a byte,\nreceiving {tcp['receive'] / 1e3:.1f} µs and "
        f"{tcp['receive_byte']:.2f} ns a byte, and a plain addition "
        f"{study.prices('lr')['add']:.2f} ns."
    )


def validation(study: Study) -> str:
    model, rows = "resnet18", []
    for hosts, gigabits, methods in SHAPED_RUNS:
        network = Network(gigabits, SHAPED_LATENCY)
        real = shaped_seconds(hosts, gigabits, model, methods)
        cells = dict.fromkeys(["plain", *CODECS], "")
        for method in methods:
            simulated = (
                study.best_plain(network, hosts, model)[0]
                if method == "plain"
                else study.step(network, hosts, method, model)["seconds"]
            )
            cells[method] = f"{simulated / real[method] - 1:+.0%}"
        rows.append([f"{hosts} hosts, {network}", *cells.values()])
    return table(["", "Best plain", *(f"`{codec}`" for codec in CODECS)], rows)


def values(hosts: list[int]) -> str:
    rows = [
        [
            str(count),
            *(
                f"{checked_values(count, codec, tolerance)['error']:.2g}"
                for codec, tolerance in TOLERANCES.items()
            ),
        ]
        for count in hosts
    ]
    return table(["Hosts", *(f"`{codec}`" for codec in TOLERANCES)], rows)


def check_goal(study: Study) -> None:
    network, hosts = TEN_GIGABIT, 256
    int8, *others = (study.step(network, hosts, codec)["seconds"] for codec in CODECS)
    if study.best_plain(network, hosts)[0] < 3 * int8 or max(others) >= int8:
        sys.exit(
            f"simulate: on {hosts} hosts at {network}, int8 should be 3 times as fast as the best "
            "plain allreduce and the other codecs faster still; the table shows otherwise"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/simulate", description=__doc__)
    parser.add_argument(
        "--quick",
        action="store_true",
        help="a reduced run, into a copy of docs/ under the build",
    )
    parser.add_argument(
        "--fresh", action="store_true", help="forget the results of earlier runs"
    )
    arguments = parser.parse_args()
    if arguments.fresh:
        shutil.rmtree(BUILD / "results", ignore_errors=True)

    docs, study, hosts = TOP / "docs", Study("resnet50"), HOSTS
    if arguments.quick:
        docs = shutil.copytree(docs, BUILD / "quick-docs", dirs_exist_ok=True)
        study, hosts = Study("resnet18"), HOSTS[:2]

    def publish(name: str, text: str) -> None:
        rewrite(docs / "scaling.md", f"simulated-{name}", text)
        print(f"{text}\n", flush=True)

    publish("prices", prices(study))
    if not arguments.quick:
        publish("validation", validation(study))
    publish("values", values([64] if arguments.quick else CHECKED_HOSTS))
    publish("scaling", scaling(study, hosts))
    plot(study, hosts, docs / "scaling.svg")
    if not arguments.quick:
        publish("variants", variants(study))
        check_goal(study)


if __name__ == "__main__":
    main()
