#!/usr/bin/env python3
"""gsq-quantize, against a reader and a decoder written from docs/gsq-quantize.md."""

import json
import math
import os
import pickle
import pty
import random
import resource
import signal
import struct
import subprocess
import tempfile
import unittest
import zipfile
from pathlib import Path

PROGRAM = Path(os.environ["top_builddir"], "gsq-quantize").resolve()
GOLDEN = Path(os.environ["top_srcdir"], "tests/golden")
GOLDEN_RULES = (
    "int8; half: uint3, group=4; brain: int4, axis=-1; wide: uint16, per=tensor;"
    "small: fp16"
)
WIDTHS = {"I64": 8, "F64": 8, "F32": 4, "F16": 2, "BF16": 2, "I16": 2, "U16": 2}
OWN = "gsq-quantize."
INDEX = "model.safetensors.index.json"


def encode(dtype, values):
    if dtype == "BF16":
        words = struct.unpack(f"<{len(values)}I", encode("F32", values))
        halves = [(word + 0x7FFF + (word >> 16 & 1)) >> 16 for word in words]
        return struct.pack(f"<{len(values)}H", *halves)
    return struct.pack(f"<{len(values)}{'f' if dtype == 'F32' else 'e'}", *values)


def floats(dtype, data):
    if dtype == "BF16":
        data = b"".join(b"\0\0" + data[i : i + 2] for i in range(0, len(data), 2))
    return [v for (v,) in struct.iter_unpack("<e" if dtype == "F16" else "<f", data)]


def noise(dtype, *shape):
    source = random.Random(str(shape))
    values = [source.uniform(-1, 2) for _ in range(math.prod(shape))]
    return dtype, list(shape), encode(dtype, values)


def frame(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(begin, end, shape=(2,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def serialise(tensors, metadata=None):
    header, at = {} if metadata is None else {"__metadata__": metadata}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = entry(at, at + len(data), shape, dtype)
        at += len(data)
    return frame(header, b"".join(data for _, _, data in tensors.values()))


def parse(path):
    content = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    header = json.loads(content[8:start])
    metadata, tensors, at = header.pop("__metadata__", None), {}, start
    for name, item in sorted(header.items(), key=lambda pair: pair[1]["data_offsets"]):
        begin, end = (start + offset for offset in item["data_offsets"])
        assert begin == at and begin % WIDTHS.get(item["dtype"], 1) == 0, name
        tensors[name], at = (item["dtype"], item["shape"], content[begin:end]), end
    assert at == len(content)
    return tensors, metadata


def unpack(data, count, about):
    bits = about["bits"]
    sign = 1 << (bits - 1) if about["type"] == "int" else 0
    for at in range(0, count * bits, bits):
        word = int.from_bytes(data[at // 8 : at // 8 + 3], "little") >> at % 8
        yield (word % (1 << bits) ^ sign) - sign


def scale_indices(about):
    shape, count = about["shape"], math.prod(about["shape"])
    if about["per"] == "group":
        row, group = count // shape[0] if len(shape) > 1 else count, about["group"]
        return [i // row * -(-row // group) + i % row // group for i in range(count)]
    if about["per"] == "channel" and shape:
        axis = about["axis"] % len(shape)
        run = math.prod(shape[axis + 1 :])
        return [i // run % shape[axis] for i in range(count)]
    return [0] * count


def decode(tensors, metadata):
    """The plain tensors, and the scale of each quantised value."""
    tensors, steps = dict(tensors), {}
    for key, text in metadata.items():
        if not key.startswith(OWN + "tensor."):
            continue
        name, about = key.removeprefix(OWN + "tensor."), json.loads(text)
        stem = name + metadata[OWN + "separator"]
        codes = tensors.pop(stem + "codes")[2]
        if about["type"] == "fp16":
            values = floats("F16", codes)
            steps[name] = [abs(value) / 1024 + 2**-24 for value in values]
        else:
            scales = floats("F32", tensors.pop(stem + "scales")[2])
            middle = 0 if about["type"] == "int" else 1 << (about["bits"] - 1)
            zeros = [middle] * len(scales)
            if not about["symmetric"]:
                packed = tensors.pop(stem + "zero_points")[2]
                zeros = list(unpack(packed, len(scales), about))
            indices = scale_indices(about)
            pairs = zip(unpack(codes, len(indices), about), indices, strict=True)
            values = [(code - zeros[i]) * scales[i] for code, i in pairs]
            values = floats("F32", encode("F32", values))
            steps[name] = [scales[i] for i in indices]
        tensors[name] = about["dtype"], about["shape"], encode(about["dtype"], values)
    return tensors, steps


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.plain, self.packed, self.restored = (
            self.folder / name for name in ("plain", "packed", "restored")
        )
        self.plain.write_bytes(serialise({"w": noise("F32", 4, 6)}))

    def run_tool(self, *arguments, status=0, **how):
        done = subprocess.run(
            [PROGRAM, *arguments], capture_output=True, text=True, check=False, **how
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def contents(self):
        return {p: p.is_file() and p.read_bytes() for p in self.folder.rglob("*")}

    def assert_refused(self, words, *flags, output=None, **how):
        before = self.contents()
        done = self.run_tool(*flags, self.plain, output or self.packed, status=1, **how)
        self.assertIn(words, done.stderr)
        self.assertEqual(self.contents(), before)

    def round_trip(self, tensors, rules="", metadata=None):
        """Returns the names of the quantised tensors, and the report."""
        self.plain.write_bytes(serialise(tensors, metadata))
        report = self.run_tool("-o", rules, self.plain, self.packed).stdout
        self.run_tool("--restore", self.packed, self.restored)
        expected, steps = decode(*parse(self.packed))
        self.assertTrue(parse(self.restored) == (expected, metadata))
        self.assertEqual(expected.keys(), tensors.keys())
        for name, (dtype, shape, data) in tensors.items():
            if name not in steps:
                self.assertEqual(expected[name], (dtype, shape, data))
                continue
            self.assertEqual(expected[name][:2], (dtype, shape))
            slack = {"F32": 2**-20, "F16": 2**-10, "BF16": 2**-7}[dtype]
            old, new = floats(dtype, data), floats(dtype, expected[name][2])
            for a, b, step in zip(old, new, steps[name], strict=True):
                self.assertLessEqual(abs(a - b), step / 2 + slack * max(1, abs(b)))
        return set(steps), report


class Conversion(Case):
    def test_every_format(self):
        source = random.Random(1)
        tensors, rules = {}, ["min_dims=0"]
        formats = [f"{kind}{bits}" for kind in ("int", "uint") for bits in range(1, 17)]
        for i, form in enumerate(4 * [*formats, "fp16"]):
            shape = [source.randint(1, 7) for _ in range(source.randint(0, 4))]
            tensors[f"t{i}"] = noise(source.choice(["F32", "F16", "BF16"]), *shape)
            per = source.choice(["per=tensor", "axis=0", "axis=-1", "group=3"])
            symmetric = "off" if form.endswith("t1") else source.choice(["on", "off"])
            rules.append(f"t{i}: {form}, {per}, symmetric={symmetric}")
        self.assertEqual(self.round_trip(tensors, "\n".join(rules))[0], set(tensors))

    def test_tensors_of_several_slabs(self):
        tensors = {"a": noise("F32", 1201, 111), "b": noise("F16", 131200)}
        tensors["c"] = tensors["a"]
        rules = "uint3, group=7, min_dims=1; c: per=channel"
        self.assertEqual(self.round_trip(tensors, rules)[0], set(tensors))

    def test_report_over_exact_and_inexact_slabs(self):
        old = [127.0] * 131072 + floats("F32", noise("F32", 8, 128)[2])
        tensors = {"w": ("F32", [1032, 128], encode("F32", old))}
        lines = self.round_trip(tensors)[1].splitlines()
        new = floats("F32", parse(self.restored)[0]["w"][2])
        errors = [abs(a - b) for a, b in zip(old, new, strict=True)]
        *sizes, snr, largest, _ = lines[1].split()
        self.assertEqual(sizes, ["100%", "F32", "int8", "528384", "136224", "3.88"])
        ratio = math.hypot(*old) / math.hypot(*errors)
        self.assertAlmostEqual(float(snr), 20 * math.log10(ratio), delta=0.06)
        self.assertAlmostEqual(float(largest) / max(errors), 1, delta=0.01)
        self.assertIn(f"became {self.packed.stat().st_size},", lines[2])

    def test_the_rest_is_kept(self):
        odd = 'é"\\\n\x1b[2J\x9b:模'
        tensors = {
            "flags": ("BOOL", [3], b"\1\0\1"),
            "steps": ("I64", [], bytes(range(8))),
            "double": ("F64", [1, 1], bytes(8)),
            "nibbles": ("F4", [2, 3], b"abc"),
            "empty": ("F32", [0, 5], b""),
            "bias": noise("F32", 5),
            "deep": noise("F32", *[1] * 9),
            "mask": ("F32", [1, 2], encode("F32", [-math.inf, math.nan])),
            odd: noise("F32", 3, 3),
            "": noise("F16", 3, 3),
        }
        metadata = {"format": "pt", odd: odd + "\0", "": ""}
        quantised, report = self.round_trip(tensors, "mask: none", metadata)
        self.assertEqual(quantised, {odd, ""})
        self.assertNotRegex(report, "[\x1b\x9b]")
        self.assertLessEqual(metadata.items(), parse(self.packed)[1].items())
        self.assertEqual(self.round_trip({})[0], set())

    def test_the_scales_of_quantised_weights_are_kept(self) -> None:
        floats_only = {
            "embed.weight": noise("F32", 4, 4),
            "block.scale_shift_table": noise("F32", 6, 4),
            "in_another_shard.weight_scale_inv": noise("F32", 2, 2),
        }
        self.assertEqual(
            self.round_trip(floats_only)[0], {"embed.weight", "block.scale_shift_table"}
        )
        for dtype, size in ("F8_E4M3", 1), ("I8", 1), ("U32", 4):
            tensors = {
                "upscale.weight": noise("F32", 4, 4),
                "fc.weight": (dtype, [4, 4], bytes(16 * size)),
                "fc.weight_scale": noise("F32", 4, 1),
                "fc.scales": noise("F16", 4, 2),
                "fc.zeros": noise("F16", 4, 2),
            }
            self.assertEqual(self.round_trip(tensors)[0], {"upscale.weight"})
        done = self.run_tool("-q", "-o", "a\x1b: none", self.plain, self.packed)
        self.assertIn("3 tensors of scales or zero points are kept", done.stderr)
        self.assertIn("no tensor matches 'a\\u001b'", done.stderr)

    def test_names_that_clash_with_parts(self):
        names = ["w", "w.codes", "w._scales", "w.codes.__zero_points"]
        tensors = {name: noise("F32", 2, 2 + i) for i, name in enumerate(names)}
        self.assertEqual(
            self.round_trip(tensors, "uint4; w.codes: none")[0],
            set(names) - {"w.codes"},
        )

    def test_header_lengths_that_look_like_signatures(self):
        for length in (0x280, 0x8B1F, ord("{")):
            header = json.dumps({"__metadata__": None, "w": entry(0, 8)}).encode()
            self.plain.write_bytes(frame(header.ljust(length), bytes(8)))
            self.run_tool(self.plain, self.packed)

    def test_golden_files(self):
        packed = GOLDEN / "quantize-v1.safetensors"
        self.run_tool(
            "-o", GOLDEN_RULES, GOLDEN / "quantize-plain.safetensors", self.packed
        )
        self.assertEqual(self.packed.read_bytes(), packed.read_bytes())
        self.run_tool("-r", packed, self.restored)
        self.assertEqual(parse(self.restored)[0], decode(*parse(packed))[0])

    def test_rules_from_a_file(self):
        rules = self.folder / "rules"
        rules.write_text("# mine\r\nw: INT4\r\nv*: none\r\n", encoding="utf-16")
        done = self.run_tool("-f", rules, self.plain, self.packed)
        self.assertIn(" int4 ", done.stdout)
        self.assertIn("no tensor matches 'v*'", done.stderr)

    def test_replacing_keeps_the_link_and_the_permissions(self):
        self.restored.touch(0o640)
        self.packed.symlink_to("restored")
        self.assertEqual(self.run_tool("-q", self.plain, self.packed).stdout, "")
        self.assertIn("w.codes", parse(self.restored)[0])
        self.assertEqual(self.restored.stat().st_mode & 0o777, 0o640)

    def test_progress_on_a_terminal(self):
        ours, theirs = pty.openpty()
        command = [PROGRAM, self.plain, self.packed]
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
        os.close(theirs)
        self.assertIn(b"100%\r", os.read(ours, 100))
        os.close(ours)

    def test_closed_streams_do_not_lead_into_the_output(self):
        self.run_tool("-q", self.plain, self.restored)
        for closing in "<&- >&-", "<&- 2>&-", ">&- 2>&-":
            shell = ["sh", "-c", f'exec "$@" {closing}', "sh"]
            command = [PROGRAM, "-o", "unmatched: int4", self.plain, self.packed]
            subprocess.run(shell + command, capture_output=True, check=True)
            self.assertEqual(self.packed.read_bytes(), self.restored.read_bytes())

    def test_usage(self):
        self.assertIn("--restore", self.run_tool("--help").stdout)
        self.assertRegex(self.run_tool("--version").stdout, r"^gsq-quantize .* \d+\.")
        for flags in (
            [],
            ["a"],
            ["-r", "-o", "int4", "a", "b"],
            ["-oa", "-fb", "a", "b"],
        ):
            self.run_tool(*flags, status=2)


class Refusals(Case):
    def test_broken_files(self):
        sound = self.plain.read_bytes()
        empty = json.dumps(entry(0, 0, [0])).encode()
        archive = self.folder / "archive"
        with zipfile.ZipFile(archive, "w") as out:
            out.writestr("model/data.pkl", "")
        for words, content in [
            ("is empty", b""),
            ("cut off", sound[:5]),
            ("cut off within", sound[:20]),
            ("cut off", sound[:-1]),
            ("belong to no tensor", sound + b"x"),
            ("overlap", frame({"a": entry(0, 8), "b": entry(4, 12)}, bytes(12))),
            ("out of range", frame({"a": entry(2**62, 2**62 + 8)}, bytes(8))),
            ("gap", frame({"a": entry(4, 12)}, bytes(12))),
            ("in order", frame({"a": entry(8, 0)}, bytes(8))),
            ("in order", frame({"a": entry(-8, 0)}, bytes(8))),
            ("in order", frame({"a": {"dtype": "F32", "shape": []}})),
            ("too big", frame({"a": entry(0, 2**64)})),
            ("shape takes 8", frame({"a": entry(0, 4)}, bytes(4))),
            ("2^48", frame({"a": entry(0, 0, [2**32, 2**32])})),
            ("2^48", frame({"a": entry(0, 0, [2**32, 2**32, 0])})),
            ("negative", frame({"a": entry(0, 0, [-1])})),
            ("at most 16", frame({"a": entry(0, 0, [0] * 17)})),
            ("longer than", frame({"a": entry(0, 0, [0] * 5000)})),
            ("longer than", frame({"a" * 70000: entry(0, 0, [0])})),
            ("'F7' is unknown", frame({"a": entry(0, 0, dtype="F7")})),
            ("whole bytes", frame({"a": entry(0, 0, [1], "F4")})),
            ("twice", frame(b'{"a":%s,"a":%s}' % (empty, empty))),
            ("NUL", frame({"a\0": entry(0, 0, [0])})),
            ("metadata 'k'", frame({"__metadata__": {"k": 1}})),
            ("bad JSON", frame(b'{"\xff":1}')),
            ("bad JSON", frame(b"{}{}")),
            ("limit is 16 MiB", struct.pack("<Q", 2**24 + 1) + b"{}"),
            ("limit is 16 MiB", struct.pack("<Q", 2**64 - 1) + b"{}"),
            ("a pickle", pickle.dumps(0x1950A86A20F9469CFC6C, 2)),
            ("a pickle", pickle.dumps({"w": [1.0]}, 5)),
            ("a zip", archive.read_bytes()),
            ("git lfs pull", b"version https://git-lfs.github.com/spec/v1\n"),
            ("give its folder", b'{\n  "metadata": {}}'),
            ("no JSON header", bytes(100)),
        ]:
            with self.subTest(words):
                self.plain.write_bytes(content)
                self.assert_refused(words)

    def test_too_many_tensors(self):
        one = noise("F32", 1, 1)
        for words, count in [("more than 65536", 65537), ("output would pass", 32769)]:
            self.plain.write_bytes(serialise({str(i): one for i in range(count)}))
            self.assert_refused(words)

    def test_broken_packed_files(self):
        self.assert_refused("not written by gsq-quantize", "-r")
        self.run_tool("-o", "uint4", self.plain, self.packed)
        tensors, metadata = parse(self.packed)
        about = json.loads(metadata[OWN + "tensor.w"])

        def described(**changes):
            return {OWN + "tensor.w": json.dumps(about | changes)}

        for words, changed, notes in [
            ("version 2", {}, described(new=1) | {OWN + "version": "2"}),
            ("is unknown", {}, {OWN + "new": ""}),
            ("bad description", {}, described(new=1)),
            ("from 1 to 16", {}, described(bits=17)),
            ("type is unknown", {}, described(type="float")),
            ("no axis 2", {}, described(axis=2)),
            ("at least 1", {}, described(per="group")),
            ("not ones that are quantised", {}, described(dtype="I32")),
            ("do not fit", {}, described(shape=[4, 2**40])),
            ("are missing", {}, {OWN + "separator": "/"}),
            ("both quantised and plain", {"w": noise("F32", 1)}, {}),
            ("scale", {"w.scales": ("F32", [4], bytes(16))}, {}),
        ]:
            with self.subTest(words):
                self.plain.write_bytes(serialise(tensors | changed, metadata | notes))
                self.assert_refused(words, "-r")
        self.assert_refused("already quantised")

    def test_values_that_are_not_finite_leave_the_old_output(self):
        self.packed.write_text("yesterday's")
        for dtype in ("F32", "F16", "BF16"):
            for value in (math.nan, -math.inf):
                bad = dtype, [1, 2], encode(dtype, [1, value])
                self.plain.write_bytes(serialise({"a": noise("F32", 2, 2), "b": bad}))
                self.assert_refused("tensor 'b'")

    def test_bad_rules(self):
        self.assert_refused("'group'", "-o", "grop=4")
        self.assert_refused("'sparsity' is for programs", "-o", "w: sparsity=50%")
        self.assert_refused("no axis 3", "-o", "axis=3")
        self.plain.write_bytes(serialise({"w": ("F16", [1, 2**20], bytes(2**21))}))
        self.assert_refused("too many scales", "-o", "group=1")

    def test_bad_paths(self):
        self.packed.symlink_to("plain")
        os.link(self.plain, self.restored)
        for output in (self.plain, self.packed, self.restored):
            self.assert_refused("same file as the input", output=output)
        self.assert_refused("folder", output=self.folder)
        self.assert_refused("No such file", output=self.folder / "none/out")
        pipe = self.folder / "pipe"
        os.mkfifo(pipe)
        self.assert_refused("not a regular file", output=pipe)
        self.plain = pipe
        self.assert_refused("not a regular file")

    def test_no_room(self):
        self.plain.write_bytes(serialise({"w": noise("F32", 100, 100)}))
        for room in (50, 5000):

            def limit(room=room):
                resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

            self.assert_refused("File too large", preexec_fn=limit)

    def test_signals(self):
        """The report is longer than a pipe holds, so the program cannot end first."""
        one = noise("F32", 2, 2)
        self.plain.write_bytes(serialise({f"{i:0900}": one for i in range(2000)}))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            inherited = signal.signal(number, signal.SIG_DFL)
            command = [PROGRAM, self.plain, self.packed]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
                process.stdout.readline()
                self.assertEqual(len(os.listdir(self.folder)), 2)
                process.send_signal(number)
                self.assertEqual(process.wait(), -number)
            signal.signal(number, inherited)
            self.assertEqual(os.listdir(self.folder), ["plain"])


class Shards(Case):
    def setUp(self):
        super().setUp()
        self.plain.unlink()
        self.plain.mkdir()
        (self.plain / "config.json").write_text("{}")
        self.shards = {
            "1.safetensors": {"embed": noise("BF16", 6, 10), "bias": noise("F32", 3)},
            "2.safetensors": {"fc": noise("F16", 4, 7), "embed.codes": noise("F32", 2)},
        }
        self.write_shards()

    def write_shards(self):
        for name, tensors in self.shards.items():
            (self.plain / name).write_bytes(serialise(tensors))
        self.files = {t: name for name, shard in self.shards.items() for t in shard}
        self.write_index(self.files)

    def write_index(self, files):
        index = {"metadata": {"total_size": 0, "note": "kept"}, "weight_map": files}
        (self.plain / INDEX).write_text(json.dumps(index))

    def assert_indexed(self, folder):
        shards = {name: parse(folder / name)[0] for name in self.shards}
        files = [(t, name) for name, shard in shards.items() for t in shard]
        size = sum(len(t[2]) for shard in shards.values() for t in shard.values())
        index = json.loads((folder / INDEX).read_text())
        self.assertCountEqual(index["weight_map"].items(), files)
        self.assertEqual(index["metadata"], {"total_size": size, "note": "kept"})
        self.assertCountEqual(os.listdir(folder), [*shards, INDEX, "config.json"])
        self.assertEqual((folder / "config.json").read_text(), "{}")

    def test_round_trip(self):
        for other in ("pytorch_model.bin", "stray.safetensors", ".gitattributes"):
            (self.plain / other).write_text("not copied")
        (self.plain / "onnx").mkdir()
        done = self.run_tool("-o", "fc: uint4, group=4", self.plain, f"{self.packed}/")
        self.assertEqual(done.stderr, "")
        self.assertEqual(done.stdout.count("packed bytes"), 1)
        self.assertIn("Quantised 2 of 4 tensors", done.stdout)
        self.restored.mkdir()
        self.run_tool("--restore", INDEX, self.restored, cwd=self.packed)
        self.assert_indexed(self.packed)
        self.assert_indexed(self.restored)
        for name, tensors in self.shards.items():
            expected, steps = decode(*parse(self.packed / name))
            self.assertEqual(parse(self.restored / name)[0], expected)
            self.assertEqual(expected.keys(), tensors.keys())
            [(tensor, step)] = steps.items()
            dtype, _, data = tensors[tensor]
            pairs = zip(floats(dtype, data), floats(dtype, expected[tensor][2]))
            self.assertLess(max(abs(a - b) for a, b in pairs), max(step))

    def test_a_single_file_in_a_folder_of_links(self):
        (self.plain / "model.safetensors").symlink_to("1.safetensors")
        self.run_tool(self.plain, self.packed)
        self.assertCountEqual(
            os.listdir(self.packed), ["config.json", "model.safetensors"]
        )
        self.assertIn("embed.codes", parse(self.packed / "model.safetensors")[0])

    def test_scales_are_known_by_codes_in_another_shard(self):
        self.shards["1.safetensors"]["x.scales"] = noise("F16", 2, 2)
        self.shards["2.safetensors"]["x.qweight"] = ("I32", [1, 1], bytes(4))
        self.write_shards()
        self.assertIn("1 tensors", self.run_tool(self.plain, self.packed).stderr)
        self.assertIn("x.scales", parse(self.packed / "1.safetensors")[0])

    def test_bad_indexes(self):
        for words, files in [
            ("3.safetensors: No such file", self.files | {"x": "3.safetensors"}),
            ("1.safetensors: it lacks tensor 'fc'", {"fc": "1.safetensors"}),
            ("without a folder", self.files | {"fc": "../plain/2.safetensors"}),
            ("without a folder", self.files | {"fc": 2}),
            ("config.json: not a safetensors", self.files | {"x": "config.json"}),
            (f'{INDEX}: it has no "weight_map"', {}),
        ]:
            with self.subTest(words):
                self.write_index(files)
                self.assert_refused(words)
        (self.plain / INDEX).write_text('{\n"weight_map": {')
        self.assert_refused(f"{INDEX}: line 2")
        (self.plain / INDEX).unlink()
        self.assert_refused("neither model.safetensors nor")

    def test_bad_shards(self):
        self.shards["2.safetensors"]["fc"] = "F32", [1, 1], encode("F32", [math.nan])
        self.write_shards()
        self.assert_refused("2.safetensors: tensor 'fc' holds NaN")
        self.shards["2.safetensors"]["bias"] = noise("F32", 3)
        self.write_shards()
        self.assert_refused("'bias' is also in 1.safetensors")

    def test_bad_outputs(self):
        self.assert_refused("not empty", output=self.plain)
        self.assert_refused("it is a file", output=self.plain / "config.json")
        self.assert_refused("No such file", output=self.folder / "none/out")
        self.packed.mkdir()
        self.assert_refused("the current folder", output=".", cwd=self.packed)

    def test_a_signal_in_the_second_shard(self):
        one = noise("F32", 2, 2)
        self.shards["2.safetensors"] = {f"{i:0900}": one for i in range(500)}
        self.write_shards()
        command = [PROGRAM, self.plain, self.packed]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            next(line for line in process.stdout if line.endswith(b"000\n"))
            self.assertEqual(len(list(self.folder.glob("*/1.safetensors"))), 2)
            process.terminate()
            self.assertEqual(process.wait(), -signal.SIGTERM)
        self.assertEqual(os.listdir(self.folder), ["plain"])


class Memory(Case):
    @unittest.skipIf(
        "-fsanitize" in os.environ.get("BUILD_CFLAGS", ""), "sanitizers add theirs"
    )
    def test_limit(self):
        """A limit on data makes an allocation beyond the promise fail."""
        size = 24 << 20
        header = {
            f"t{i}": entry(i * size, (i + 1) * size, [3072, 4096], "F16")
            for i in range(2)
        }
        self.plain.write_bytes(frame(header))
        os.truncate(self.plain, self.plain.stat().st_size + 2 * size)

        def limit():
            resource.setrlimit(resource.RLIMIT_DATA, 2 * [2 * size + (64 << 20)])

        rules = "t0: uint16, per=tensor; t1: uint2, group=2"
        self.run_tool("-qo", rules, self.plain, self.packed, preexec_fn=limit)
        self.run_tool("-r", self.packed, self.restored, preexec_fn=limit)


if __name__ == "__main__":
    unittest.main()
