"""Markdown tables, and the marked regions of the docs that hold them."""

import os
import platform
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Request:
    """What every part is told."""

    docs: Path
    quick: bool  # a reduced run, which only shows that the part works


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is text, the others are numbers."""
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def hardware() -> str:
    found = re.search(
        r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE
    )
    return f"{found[1] if found else platform.machine()}, {len(os.sched_getaffinity(0))} CPUs"


def region(name: str) -> re.Pattern[str]:
    return re.compile(
        rf"(<!-- figures {re.escape(name)} -->\n).*?(<!-- end -->)", re.DOTALL
    )


def page_with(docs: Path, name: str) -> Path:
    for path in sorted(docs.rglob("*.md")):
        if region(name).search(path.read_text()):
            return path
    sys.exit(
        f"figures: no page in {docs} has '<!-- figures {name} -->' and then '<!-- end -->'"
    )


def rewrite(path: Path, name: str, text: str) -> None:
    draft = path.with_suffix(".new")
    draft.write_text(
        region(name).sub(lambda old: f"{old[1]}\n{text}\n\n{old[2]}", path.read_text())
    )
    draft.replace(path)
