"""The README's headline figures, which are copies of those in docs/performance.md."""

import re
from decimal import Decimal

from launch import GIGABIT, TEN_GIGABIT, TOP
from page import Request, read_table, table
from pretraining import CHANGE
from training import CODECS_BUT_AUTO, PLAIN, label

LINKS = [GIGABIT.title, TEN_GIGABIT.title]


def speedup(cell: str) -> str:
    """To two digits."""
    [value] = map(Decimal, re.findall(r"([.\d]+)x", cell))
    return f"{value:.1f}" if round(value, 1) < 10 else f"{value:.0f}"


def headline(_request: Request) -> str:
    """The README's figures, from docs/performance.md. Measures nothing."""
    # Also in a quick run, whose own tables lack rows.
    page = TOP / "docs/performance.md"
    speed, sgd, adamw, training = (
        read_table(page, name) for name in ["speed", "accuracy", "adamw", "wall-time"]
    )
    rows = (
        [
            codec,
            *(f"{speedup(speed[codec][link])}x" for link in LINKS),
            sgd[codec]["Accuracy"],
            adamw[codec][CHANGE],
        ]
        for codec in map(label, CODECS_BUT_AUTO)
    )
    int8, onebit = (speedup(training[c]["Speed-up"]) for c in ["`int8`", "`onebit`"])
    return (
        f"{table(['Codec', *LINKS, 'SGD: accuracy', 'AdamW: loss'], rows)}\n\n"
        f"Without compression the accuracy is {sgd[PLAIN]['Accuracy']}. At {GIGABIT.title} "
        f"the SGD run finishes {int8} times sooner with\n`int8`, and {onebit} times "
        "with `onebit`."
    )
