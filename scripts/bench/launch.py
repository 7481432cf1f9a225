"""Launching the project's programs on emulated hosts or in shared memory."""

import json
import math
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TOP = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD_DIR", TOP / "build"))
TIME_LIMIT_SECONDS = 1800

Json = dict[str, Any]


@dataclass(frozen=True)
class Link:
    title: str
    bits_per_second: float  # infinite for ranks of one host
    round_trip_ms: float = 0


HUNDRED_MEGABIT = Link("100 Mbit/s", 1e8)
GIGABIT = Link("1 Gbit/s", 1e9)
TEN_GIGABIT = Link("10 Gbit/s", 1e10)
UNLIMITED = Link("an unlimited link", 1e12)
SHARED_MEMORY = Link("shared memory", math.inf)


def launcher(link: Link, ranks: int) -> list[str]:
    if link != SHARED_MEMORY:
        rate = "none" if link == UNLIMITED else f"{link.bits_per_second:.0f}bit"
        shape = ["-r", rate, "-d", f"{link.round_trip_ms:g}"]
        return [str(TOP / "scripts/shaped-run"), "-H", str(ranks), *shape]
    # A lone rank gets all the cores, for its threads.
    binding = ["--bind-to", "none"] if ranks == 1 else []
    return [os.environ.get("MPIRUN", "mpirun"), "-np", str(ranks), *binding]


def environment() -> dict[str, str]:
    own = {
        name: value for name, value in os.environ.items() if not name.startswith("GSQ_")
    }
    return own | {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }


def run(link: Link, ranks: int, program: str, *flags: str) -> Json:
    """Runs a built program with --json and returns what it printed. Exits if it fails."""
    # The figures are for the kernels that every x86 server has.
    simd = ["env", "GSQ_OPTIONS=simd=avx2"] if platform.machine() == "x86_64" else []
    return run_command(link, ranks, *simd, str(BUILD / program), "--json", *flags)


def run_command(link: Link, ranks: int, *words: str) -> Json:
    """The same for any command that prints JSON."""
    result: Json = json.loads(capture(*launcher(link, ranks), *words).stdout)
    return result


def capture(*command: str) -> subprocess.CompletedProcess[str]:
    """Runs any command and keeps its output. Exits if it fails."""
    print(shlex.join(command).replace(f"{TOP}/", ""), file=sys.stderr)
    done = subprocess.run(
        ["timeout", "--foreground", str(TIME_LIMIT_SECONDS), *command],
        env=environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        sys.exit(
            f"{done.stdout}{done.stderr}figures: that command failed with status {done.returncode}"
        )
    return done


def keep(key: str, measure: Callable[[], Json]) -> Json:
    """Measures once and keeps the result in BUILD/runs, so that a stopped part resumes."""
    kept = BUILD / "runs" / f"{key}.json"
    if kept.exists():
        print(f"taken from {kept}", file=sys.stderr)
    else:
        draft = kept.with_suffix(".new")
        draft.parent.mkdir(exist_ok=True)
        draft.write_text(json.dumps(measure()))
        draft.replace(kept)
    result: Json = json.loads(kept.read_text())
    return result
