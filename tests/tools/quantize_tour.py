#!/usr/bin/env python3
"""A short form of examples/quantize/tour, on Fashion-MNIST."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

TOUR = Path(os.environ["top_builddir"], "examples/quantize/tour")
DATA = Path("/usr/share/datasets/fashion-mnist")
SKIPPED = 77


class Tour(unittest.TestCase):
    def test_table(self):
        flags = ["--steps=100", "--tuning-steps=30", "--batches=8", "--iterations=10"]
        output = subprocess.check_output([TOUR, *flags, "--images=1000"], text=True)
        accuracy, ratio, zeros = {}, {}, {}
        for line in output.splitlines()[1:]:
            title, *columns = line.rsplit(maxsplit=5)
            accuracy[title], _, _, ratio[title], zeros[title] = (
                float(column.rstrip("%")) for column in columns
            )
        self.assertEqual(len(accuracy), 11)
        self.assertGreater(accuracy["fp32"], 75)
        for title in accuracy.keys() - {"fp32"}:
            bits = int(title.split("int")[1][0])
            self.assertAlmostEqual(ratio[title] * bits / 32, 1, delta=0.04)
            if title.startswith("int8"):
                self.assertAlmostEqual(accuracy[title], accuracy["fp32"], delta=1)
            elif title.startswith("int2") and title != "int2, nearest":
                self.assertGreater(accuracy[title], accuracy["int2, nearest"], title)
        self.assertEqual(zeros["80% pruned, int8, fine-tuned"], 80)


if __name__ == "__main__":
    if not DATA.is_dir():
        print("Fashion-MNIST is missing (Debian: dataset-fashion-mnist)")
        sys.exit(SKIPPED)
    unittest.main()
