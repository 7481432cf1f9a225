"""Compares the JSON of a run under report=only with its table, which comes on standard input."""

import json
import re
import sys
from pathlib import Path


def refuse(literal):
    raise ValueError(f"{literal} is not JSON")


report = json.loads(Path(sys.argv[1]).read_text("utf-8"), parse_constant=refuse)
assert (report["schema"], report["version"]) == ("gradsqueeze.drop-in", 1)
assert report["report_only"] is True
table = sys.stdin.read()
rows = re.findall(
    r"^ +(\d+) +(\d+) +(\S+) +(\S+) +\S+  (\S+): (\w+)", table, re.MULTILINE
)
assert rows
for row, tensor in zip(rows, report["tensors"], strict=True):
    assert row == (
        str(tensor["count"]),
        str(tensor["calls"]),
        f"{tensor['plain_bytes'] / 1e6:.2f}",
        f"{tensor['sent_bytes'] / 1e6:.2f}",
        tensor["name"],
        tensor["codec"].replace("none", "exact"),
    ), (row, tensor)
    assert (tensor["exact_seconds"] is None) == (tensor["codec"] == "none")
assert f"Passed through: {report['small_sums']} sums" in table
