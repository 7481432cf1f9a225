#!/usr/bin/env python3
"""gsq-bench as its users run it."""

import json
import os
import subprocess
import unittest

PROGRAM = os.path.join(os.environ["top_builddir"], "gsq-bench")


def bench(*flags):
    command = [os.environ["MPIRUN"], "-np", "2", PROGRAM, "--repeats", "2", *flags]
    return subprocess.run(
        command, capture_output=True, text=True, check=False, timeout=120
    )


class Bench(unittest.TestCase):
    def workloads(self, *flags):
        done = bench("--json", *flags)
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)["workloads"]

    def test_figures_match_the_codecs(self):
        odd = 'onebit\n# "quoted" \\\\ \ttext'
        (workload,) = self.workloads("--count", "1M", "--link", "1", "int8", odd)
        mpi, ring, int8, onebit = workload["results"]
        self.assertEqual(onebit["name"], odd)
        self.assertEqual(max(mpi["speedup"], ring["speedup"]), 1)
        self.assertLess(max(mpi["error"], ring["error"]), 1e-6)
        self.assertAlmostEqual(int8["ratio"], 3.9, delta=0.1)
        self.assertTrue(0.002 < int8["error"] < 0.02, int8)
        self.assertAlmostEqual(
            int8["share_of_limit"] * int8["seconds"], 2**20 / 125e6, delta=1e-3
        )
        self.assertGreater(onebit["ratio"], 25)
        self.assertGreaterEqual(onebit["state_bytes"], 4 * 2**20)
        if onebit["peak_bytes"] is not None:
            self.assertGreater(onebit["peak_bytes"], 3 * 2**20)

    def test_the_report_is_json_whatever_bytes_the_options_have(self):
        latin1 = b"int8 # caf\xe9"
        (workload,) = self.workloads("--count", "1K", "--baseline", "none", latin1)
        self.assertEqual(workload["results"][0]["name"], "int8 # caf\ufffd")

    def test_workloads_in_16_bits_with_overlap(self):
        flags = "--sweep 1KiB:16k --tensors 20x5000 --dtype BF16 --data heavy --overlap int4"
        workloads = self.workloads(*flags.split())
        self.assertEqual(
            [each["bytes"] for each in workloads], [1024, 4096, 16384, 200000]
        )
        self.assertIsNotNone(workloads[-1]["results"][-1]["share_hidden"])

    def test_requests_send_what_one_call_sends(self):
        flags = ["--tensors", "6x8192", "--requests", "6x8192", "int8"]
        one_call, requests = (w["results"][-1] for w in self.workloads(*flags))
        self.assertAlmostEqual(requests["sent_bytes"] / one_call["sent_bytes"], 1, 1)

    def test_a_failed_check_sets_the_status(self):
        flags = ["--count", "1M", "--baseline", "none", "--max-error", "0.05"]
        done = bench(*flags, "int8", "onebit")
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stdout, r"ok +int8\n.*FAILED +onebit")
        self.assertIn("above --max-error", done.stderr)

    def test_the_probe_sees_a_wrong_scale(self):
        done = bench("--count", "1M", "--baseline", "none", "int8, clip=0.0001")
        self.assertEqual(done.returncode, 1)
        self.assertIn("spike", done.stderr)

    def test_the_probe_sees_a_wrong_scale_under_the_noise_of_a_rotation(self):
        flags = ["--count", "1M", "--baseline", "none"]
        done = bench(*flags, "rot05, clip=1", "rot1, clip=0.0001")
        self.assertRegex(done.stdout, r"ok +rot05.*\n.*FAILED +rot1")
        self.assertIn("biased", done.stderr)

    def test_only_sound_plug_ins_pass(self) -> None:
        plugin = os.path.join(
            os.environ["top_builddir"], "tests/tools/.libs/bench_plugin.so"
        )
        sound = ["delaying", "dithering"]
        subtle = ["leaking", "halving"]
        gross = ["flipping", "silent"]
        rows = [f"plugin='{plugin}', {codec}" for codec in sound + subtle + gross]
        flags = ["--json", "--tensors", "4x8192", "--baseline", "none", *rows]
        for more, passing in ([], sound), (["--no-probe"], sound + subtle):
            (workload,) = json.loads(bench(*flags, *more).stdout)["workloads"]
            passed = [row["name"] for row in workload["results"] if not row["failure"]]
            self.assertEqual(passed, rows[: len(passing)])

    def test_every_built_in_codec_passes_with_and_without_feedback(self) -> None:
        codecs = ["fp16", "int8", "int4", "onebit", "rot2", "rot4"]
        codecs += ["topk", "dgc", "powersgd", "adaptive"]
        rows = [f"{codec}, feedback={on}" for codec in codecs for on in ("on", "off")]
        for dtype in "f32", "f16":
            self.workloads("--tensors", "3x20000", "--dtype", dtype, *rows)

    def test_options_are_escaped_in_tables_and_messages(self) -> None:
        done = bench("--count", "8K", "--max-error", "1e-9", "int8 # \x1b[2J\n")
        for text in done.stdout, done.stderr:
            self.assertIn("int8 # \\u001b[2J\\u000a", text)

    def test_bad_input_is_explained_once(self):
        for flags, words in [
            (["onebitt"], "onebitt"),
            (["--requests", "2x9", "--overlap"], "neither --gpu nor --overlap"),
            (["--model", "vgg"], "resnet18, resnet50, gpt2"),
            (["--tensors", "1000x1000G"], "more than the hosts' memory"),
        ]:
            with self.subTest(flags):
                done = bench(*flags)
                self.assertEqual(done.returncode, 2)
                self.assertEqual(done.stderr.count("gsq-bench: "), 1, done.stderr)
                self.assertIn(words, done.stderr)


if __name__ == "__main__":
    unittest.main()
