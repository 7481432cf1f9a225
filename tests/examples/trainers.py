#!/usr/bin/env python3
"""The example programs under mpirun, on a small generated data set."""

import json
import os
import random
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

EXAMPLES = Path(os.environ["top_builddir"], "examples")


def write_images(folder, part, count):
    """Noise, with a bright band whose place gives the class."""
    noise = random.Random(count)
    labels = bytes(noise.randrange(10) for _ in range(count))
    pixels = bytearray(byte // 4 for byte in noise.randbytes(count * 784))
    for image, label in enumerate(labels):
        start = image * 784 + label * 70
        pixels[start : start + 70] = b"\xff" * 70
    header = struct.pack(">4I", 0x803, count, 28, 28)
    (folder / f"{part}-images-idx3-ubyte").write_bytes(header + pixels)
    (folder / f"{part}-labels-idx1-ubyte").write_bytes(
        struct.pack(">2I", 0x801, count) + labels
    )


def launch(program, *flags, ranks=2):
    command = [os.environ["MPIRUN"], "-np", str(ranks), EXAMPLES / program, *flags]
    return subprocess.run(
        command, capture_output=True, text=True, check=False, timeout=120
    )


class Examples(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        write_images(self.folder, "train", 160)
        write_images(self.folder, "t10k", 51)
        self.recipe = ["--data", self.folder, "--epochs=3", "--batch", "8", "--json"]

    def train(self, program, *flags, ranks=2):
        done = launch(f"mnist/{program}", *self.recipe, *flags, ranks=ranks)
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)

    def assert_refused(self, words, *flags):
        done = launch("mnist/train", *self.recipe, *flags)
        self.assertEqual(done.returncode, 1)
        self.assertEqual(done.stderr.count(words), 1, done.stderr)

    def test_minimal(self):
        self.assertEqual(launch("minimal").stdout.count("the mean is 1.50"), 2)

    def test_exact_ways_equal_one_rank_with_the_whole_batch(self):
        alone = self.train("train_plain", "--batch", "16", ranks=1)
        self.assertGreater(alone["accuracy"], 0.9)
        loss = alone["curve"][-1]["loss"]
        for way in [
            ["train_plain"],
            ["train_plain", "--average-weights"],
            ["train", "--options", "none", "--overlap"],
            [
                "train",
                "--options",
                "none; *.weight: momentum=0.9",
            ],  # applied once, not twice
        ]:
            with self.subTest(way):
                last = self.train(*way)["curve"][-1]
                self.assertAlmostEqual(last["loss"], loss, delta=0.01 * loss)

    def test_a_resumed_run_equals_a_straight_one(self):
        straight = self.train("train", "--options", "onebit")
        self.assertGreater(straight["accuracy"], 0.9)
        self.assertLess(straight["sent_bytes"], straight["plain_bytes"] / 15)

        path = self.folder / "checkpoint"
        flags = ["--options", "onebit", "--checkpoint", path]
        self.train("train", *flags, "--stop-after", "13")
        resumed = self.train("train", *flags)
        self.assertEqual([point["step"] for point in resumed["curve"]], [20, 30])
        self.assertEqual(resumed["weights"], straight["weights"])

        self.assert_refused("belongs to another run", *flags, "--seed", "2")
        cut = path.read_bytes()[:-1]
        path.write_bytes(cut)
        self.assert_refused(f"train: {path}", *flags)
        self.assertEqual(path.read_bytes(), cut)

    def test_bad_input_is_explained_once(self):
        self.assert_refused("from 1 to 10000", "--epochs", "0")
        self.assert_refused("onebitt", "--options", "onebitt")


if __name__ == "__main__":
    unittest.main()
