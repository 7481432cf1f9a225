"""python -m gradsqueeze.quant on tiny random models, which transformers then loads."""

import contextlib
import io
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import unittest
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import torch
import transformers
from gradsqueeze.quant import (
    Scheme,
    _block,
    _folder,
    _format,
    _skeleton,
    _text,
    quantize,
)
from gradsqueeze.quant.__main__ import main
from gradsqueeze.quant._checkpoint import Checkpoint
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

if not hasattr(torch, "float8_e4m3fn"):
    # compressed-tensors names this type as it is imported, and PyTorch 1 lacks it.
    torch.float8_e4m3fn = torch.float16

WORDS = [f"w{i}" for i in range(62)]
SAMPLES, LENGTH = 32, 32
SIZES = {
    "vocab_size": 64,
    "hidden_size": 96,  # which groups of 64 do not divide
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.1,
    **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 0),
}
# compressed-tensors 0.8 takes a token's scale along the wrong axis.
ACTIVATION_TOLERANCE = (
    0.01 if version("compressed-tensors").startswith("0.8.") else 1e-3
)
COMMAND = [sys.executable, "-m", "gradsqueeze.quant"]
torch.set_grad_enabled(False)
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def save_model(folder, kind="llama", dtype=torch.float32, **settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **SIZES | settings)
    model = AutoModelForCausalLM.from_config(config).to(dtype)
    model.save_pretrained(folder, max_shard_size="150KB")
    vocabulary = {word: i for i, word in enumerate(["<s>", "?", *WORDS])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 0)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>"
    ).save_pretrained(folder)


def load(folder):
    with contextlib.redirect_stderr(io.StringIO()):
        model, notes = AutoModelForCausalLM.from_pretrained(
            folder, torch_dtype="auto", output_loading_info=True
        )
        model(torch.zeros(1, 2, dtype=torch.long))  # which unpacks the weights
    return model, notes


def decode(tensors, name, bits):
    """From the format's definition: words of 32 bits, lowest first, and codes that count from 0."""
    rows, width = tensors[f"{name}.weight_shape"].tolist()
    words = tensors[f"{name}.weight_packed"][..., None]
    codes = (words >> torch.arange(0, 32, bits)) % 2**bits - 2 ** (bits - 1)
    scales = tensors[f"{name}.weight_scale"]
    codes = codes.flatten(1)[:, :width].reshape(*scales.shape, -1)
    return (codes.to(scales.dtype) * scales[..., None]).view(rows, width)


def tensors_in(folder):
    files = sorted(folder.glob("*.safetensors"))
    return {name: t for file in files for name, t in load_file(file).items()}


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.model, self.out, self.text = (
            self.folder / name for name in ("model", "out", "text")
        )
        words = random.Random(0).choices(WORDS, range(1, 63), k=3000)
        self.text.write_text(" ".join(words))

    def enterContext(self, manager):  # Python 3.10 lacks it
        self.addCleanup(manager.__exit__, None, None, None)
        return manager.__enter__()

    def words(self, *flags):
        sizes = "--samples", SAMPLES, "--length", LENGTH
        return [
            *map(str, (self.model, self.out, "--calibrate", self.text, *sizes, *flags))
        ]

    def convert(self, *flags, status=0):
        """Runs in this process, and keeps the weights as the C library restores them."""
        out, errors = io.StringIO(), io.StringIO()
        with (
            mock.patch.object(_format, "tensors", wraps=_format.tensors) as spy,
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(errors),
        ):
            self.assertEqual(main(self.words(*flags)), status, errors.getvalue())
        self.report, self.errors = out.getvalue(), errors.getvalue()
        names = re.findall(r"%  (\S+)", self.report)
        restored = [call.args[0].weights.restore() for call in spy.call_args_list]
        self.restored = dict(zip(names, restored))

    def held_out(self):
        tokenizer = AutoTokenizer.from_pretrained(self.model)
        return _text.cut(self.text.read_text(), self.text, tokenizer, SAMPLES, LENGTH)[
            1
        ]

    def distance(self):
        """Of the output's logits from the original's, as a share of those."""
        tokens = self.held_out()
        before, after = (load(f)[0](tokens).logits for f in (self.model, self.out))
        return (after - before).norm() / before.norm()

    def assert_loads(self, tolerance=1e-4, same_logits=True):
        (model, _), (loaded, notes) = load(self.model), load(self.out)
        self.assertFalse(notes["missing_keys"] or notes["unexpected_keys"], notes)
        tokens = self.held_out()
        before, after = (m(tokens, labels=tokens) for m in (model, loaded))
        reported = re.search(r"([\d.]+) before, ([\d.]+) after", self.report).groups()
        for output, perplexity in zip((before, after), reported):
            self.assertAlmostEqual(
                output.loss.exp().item() / float(perplexity), 1, delta=tolerance
            )
        for name, weight in self.restored.items():
            model.get_submodule(name).weight.copy_(weight)
        if same_logits:
            self.assertTrue(torch.equal(model(tokens).logits, after.logits))


class Conversions(Case):
    def test_four_bits_beat_rounding_to_nearest(self):
        save_model(self.model)
        self.convert("--group", 64)
        self.assert_loads()
        ours = self.distance()
        self.assertIn("12 layers have a smaller group", self.report)
        self.assertIn("outside the blocks: lm_head", self.report)
        self.assertIn("block 2 of 2", self.errors)
        self.assertEqual(len(self.restored), 14)
        model, tokens = load(self.model)[0], self.held_out()
        before = model(tokens).logits
        for weight in (model.get_submodule(name).weight for name in self.restored):
            scheme = Scheme(4, group=32 if weight.shape[1] == 96 else 64)
            weight.copy_(quantize(weight, scheme).restore())
        self.assertLess(
            ours, 0.7 * (model(tokens).logits - before).norm() / before.norm()
        )

    def test_bf16_and_tied_weights_into_several_shards(self):
        self.check_bf16_shards(working_type=torch.bfloat16)

    def test_the_same_on_a_cpu_without_bf16(self):
        self.check_bf16_shards(working_type=torch.float32)

    def check_bf16_shards(self, working_type):
        save_model(self.model, dtype=torch.bfloat16, tie_word_embeddings=True)
        with (
            mock.patch.object(_folder, "SHARD_BYTES", 20000),
            mock.patch.object(_skeleton, "_working_type", return_value=working_type),
        ):
            self.convert()
        self.assert_loads(tolerance=0.03)
        old, new = tensors_in(self.model), tensors_in(self.out)
        for name, weight in self.restored.items():
            self.assertTrue(torch.equal(decode(new, name, 4), weight.bfloat16()))
            del old[f"{name}.weight"]
        self.assertTrue(all(torch.equal(new[name], old[name]) for name in old))
        index = json.loads((self.out / "model.safetensors.index.json").read_text())
        self.assertEqual(index["weight_map"].keys(), new.keys())
        self.assertEqual(len(new), len(old) + 3 * 14)
        self.assertTrue((self.out / "tokenizer.json").exists())

    def test_eight_bits(self):
        save_model(self.model, intermediate_size=50)
        self.convert("--bits", 8, "--group", 0)
        self.assert_loads()
        self.assertLess(self.distance(), 0.02)

    def test_activations(self):
        save_model(self.model)
        for mode in "static", "dynamic":
            self.out = self.folder / mode
            self.convert("--bits", 8, "--activations", mode)
            self.assert_loads(ACTIVATION_TOLERANCE, same_logits=False)
            self.assertLess(self.distance(), 0.1)
            tensors = tensors_in(self.out)
            for name, weight in self.restored.items():
                restored = tensors[f"{name}.weight"] * tensors[f"{name}.weight_scale"]
                self.assertTrue(torch.equal(restored, weight))
                self.assertEqual(f"{name}.input_scale" in tensors, mode == "static")

    def test_outliers_get_dynamic_activations(self):
        """The first token's embedding is all in one place, which the first layers amplify."""
        save_model(self.model)
        model = load(self.model)[0]
        model.model.embed_tokens.weight[:, 0] = 0
        model.model.embed_tokens.weight[0] = 0
        model.model.embed_tokens.weight[0, 0] = 10
        model.model.layers[0].input_layernorm.weight[0] = 100
        for layer in list(model.model.layers[0].self_attn.children())[:3]:
            layer.weight[:, 0] = 0
        model.save_pretrained(self.model)
        self.convert("--bits", 8, "--activations", "static")
        self.assert_loads(ACTIVATION_TOLERANCE, same_logits=False)
        named = re.findall(r"no usable static scale: (\S+)", self.report)
        self.assertEqual(named, [f"model.layers.0.self_attn.{x}_proj" for x in "qkv"])
        scaled = {name for name in tensors_in(self.out) if "input_scale" in name}
        self.assertEqual(len(scaled), 14 - 3)

    def test_layers_that_are_kept(self):
        save_model(self.model, intermediate_size=50)
        self.convert("--keep", "*.0.*o_proj")
        self.assert_loads()
        self.assertIn("width of 50: model.layers.1.mlp.down_proj", self.report)
        self.assertIn("names it: model.layers.0.self_attn.o_proj", self.report)
        self.assertEqual(len(self.restored), 11)

    def test_other_architectures(self):
        for kind, settings in {
            "gemma": {"head_dim": 24},
            "gpt_neox": {},
            "opt": {"ffn_dim": 128, "word_embed_proj_dim": 96},
            "phi3": {},
        }.items():
            with self.subTest(kind):
                self.model, self.out = self.folder / kind, self.folder / f"{kind}-out"
                save_model(self.model, kind, **settings)
                self.convert()
                self.assert_loads()
                self.assertLess(self.distance(), 0.2)

    def test_a_block_is_alone_in_memory_and_its_structure_is_found(self):
        quantise, seen = _block.BlockQuantiser.quantise, []

        def watch(quantiser, windows):
            model, names = quantiser.skeleton.model, quantiser.skeleton.names
            loaded = {n[:14] for n, p in model.named_parameters() if not p.is_meta}
            stages = [
                (len(s.layers), names.get(s.shortcut, "")[15:], s.residual)
                for s in quantiser.stages
            ]
            seen.append((loaded, stages))
            return quantise(quantiser, windows)

        # Gemma 2 normalises a sublayer's output before it adds it.
        for kind, added in {"llama": True, "gemma2": False}.items():
            self.model, self.out = self.folder / kind, self.folder / f"{kind}-out"
            save_model(self.model, kind, head_dim=24, use_cache=False)
            seen.clear()
            with mock.patch.object(_block.BlockQuantiser, "quantise", watch):
                self.convert("--samples", 2)
            stages = [(3, "", False), (1, "self_attn", added)]
            stages += [(2, "", False), (1, "mlp", added)]
            self.assertEqual(seen, [({f"model.layers.{i}"}, stages) for i in (0, 1)])

    def test_layers_make_up_for_earlier_ones(self):
        save_model(self.model)
        self.convert("--samples", 80)
        with_drift, self.out = self.distance(), self.folder / "without"
        with mock.patch.object(_block._Sums, "drift", return_value=None):
            self.convert("--samples", 80)
        self.assertLess(with_drift, 0.95 * self.distance())

    def test_a_short_text_with_a_byte_order_mark(self):
        save_model(self.model)
        self.text.write_bytes(b"\xef\xbb\xbf" + b"w1 w2\r\nw3 w4 " * 10)
        self.assertEqual(_text.read(self.text)[:9], "w1 w2\nw3 ")
        self.convert()
        self.assertIn("1 windows of 21 tokens; the text is too short", self.errors)

    def test_far_more_samples_than_the_text_has(self):
        save_model(self.model)
        tokenizer, evenly = AutoTokenizer.from_pretrained(self.model), _text._evenly

        def few(count, among):
            self.assertLessEqual(count, among)
            return evenly(count, among)

        with mock.patch.object(_text, "_evenly", few):
            windows = _text.cut("w1 " * 70, self.text, tokenizer, 2**31 - 1, 8)
        self.assertEqual([part.shape for part in windows], [(9, 8), (1, 8)])

    def test_an_empty_folder_keeps_its_permissions(self):
        save_model(self.model)
        (self.model / "0").write_text("notes")
        self.out.mkdir(0o700)
        self.convert("--samples", 1)
        self.assertEqual(self.out.stat().st_mode & 0o777, 0o700)
        self.assertEqual((self.out / "0").read_text(), "notes")

    def test_windows_share_no_token(self):
        def tokenizer(text, **_):
            return mock.Mock(input_ids=[ord(c) for c in text])

        tokenizer.bos_token_id = None
        for size in 700, 20000:
            text = "".join(map(chr, range(size)))
            seen, held_out = _text.cut(text, self.text, tokenizer, 32, 10)
            self.assertEqual((seen.shape, held_out.shape), ((32, 10), (2, 10)))
            self.assertEqual(len(torch.cat([seen, held_out]).unique()), 340)
            self.assertGreater(seen.max(), 0.9 * size)


class Refusals(Case):
    def assert_refused(self, words, *flags):
        before = sorted(self.folder.rglob("*"))
        self.convert(*flags, status=1)
        self.assertRegex(self.errors, words)
        self.assertEqual(sorted(self.folder.rglob("*")), before)

    def test_bad_files(self):
        sound = self.folder / "sound"
        save_model(sound)
        index, shard = (
            "model.safetensors.index.json",
            max(sound.glob("*.safetensors")).name,
        )
        config = json.loads((sound / "config.json").read_text())
        for name, content, words in [
            ("config.json", None, "config.json: No such file"),
            ("config.json", "{", "config.json is not JSON"),
            (
                "config.json",
                config | {"model_type": "new"},
                "config.json: transformers",
            ),
            (
                "config.json",
                config | {"vocab_size": 9},
                r"safetensors: .* asks for \[9, 96",
            ),
            ("config.json", config | {"num_hidden_layers": 3}, "layers.2.* files lack"),
            ("config.json", config | {"quantization_config": {"a": 1}}, "already"),
            ("tokenizer.json", None, "cannot load the tokenizer"),
            (index, None, "neither"),
            (index, {"weight_map": {"x": "../y"}}, "without a folder"),
            (index, {"weight_map": {"\33": shard}}, rf"{shard} lacks tensor '\\x1b'"),
            (shard, None, f"{shard}: there is no such file"),
            (shard, "version https://git-lfs", f"{shard} is cut off, damaged"),
        ]:
            with self.subTest(words):
                shutil.copytree(sound, self.model, dirs_exist_ok=True)
                (self.model / name).unlink()
                if content:
                    text = content if isinstance(content, str) else json.dumps(content)
                    (self.model / name).write_text(text)
                self.assert_refused(words)

    def test_a_bad_value_in_the_last_block(self):
        save_model(self.model)
        name = "model.layers.1.mlp.up_proj.weight"
        [shard] = (f for f in self.model.glob("*.safetensors") if name in load_file(f))
        tensors = {key: t.clone() for key, t in load_file(shard).items()}
        tensors[name][3, 5] = float("nan")
        save_file(tensors, shard)
        with mock.patch.object(_folder, "SHARD_BYTES", 1):
            self.assert_refused(f"{shard.name}: tensor '{name}' holds NaN")

    def test_bad_text_and_settings(self):
        self.assert_refused("no folder")
        save_model(self.model)
        self.assert_refused("matches no layer", "--keep", "proj")
        self.assert_refused("takes 64 tokens", "--length", 65)
        self.out = self.model
        self.assert_refused("not empty")
        self.out = self.folder / "out"
        for content, words in (b"w1", "too few"), (b"\xe9a", "UTF-8"), (b"w\0", "NUL"):
            self.text.write_bytes(content)
            self.assert_refused(f"{self.text} .*{words}")
        self.text.unlink()
        self.assert_refused("text: No such file")

    def test_folders_that_cannot_take_the_output(self):
        self.out.symlink_to(self.out)
        self.assert_refused("cannot write .*out: Too many levels")
        self.out.unlink()
        self.out.mkdir()
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.out)
        self.assert_refused("the current folder")

    def test_an_unreadable_file_shows_before_the_calibration(self):
        """Permissions do not stop root, so the file vanishes instead."""
        save_model(self.model)
        extras = [self.model / "notes"]
        with mock.patch.object(Checkpoint, "extras", return_value=extras):
            self.assert_refused("cannot read .*notes: No such file")
        self.assertNotIn("Quantised block", self.errors)

    def test_a_wrong_word_is_shown_as_text(self):
        errors = io.StringIO()
        with (
            contextlib.redirect_stderr(errors),
            self.assertRaisesRegex(SystemExit, "2"),
        ):
            main(self.words("\33[2J"))
        self.assertIn(r"arguments: \x1b[2J", errors.getvalue())

    def test_gpt2_has_nothing_that_the_format_holds(self):
        save_model(self.model, "gpt2")
        self.assert_refused("the format has no Conv1D")


class Launches(Case):
    def assert_shared(self, *launchers):
        save_model(self.model)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        jobs = [
            subprocess.Popen([*words, *COMMAND, *self.words()], **pipes)
            for words in launchers
        ]
        report = "".join(job.communicate()[0] for job in jobs)
        self.assertFalse(any(job.returncode for job in jobs), report)
        self.assertIn("shared by 2 ranks", report)
        self.assertEqual(report.count("Perplexity"), 1)
        shared = tensors_in(self.out)
        self.out = self.folder / "alone"
        self.convert()
        # Sums in another order may tip a rounding, and with it the rest of its row.
        name = "model.layers.0.self_attn.k_proj"
        same = (decode(shared, name, 4) - self.restored[name]).abs() < 1e-4
        self.assertGreater(same.all(1).float().mean(), 0.9)
        self.out, self.report = self.folder / "out", report
        self.restored = {name: decode(shared, name, 4) for name in self.restored}
        self.assert_loads()

    @unittest.skipUnless(os.environ.get("QUANT_MPIRUN"), "mpi4py lacks this MPI")
    def test_mpirun(self):
        self.assert_shared([os.environ["QUANT_MPIRUN"], "-np", "2"])

    def test_the_variables_of_torchrun(self):
        """Debian's torchrun itself does not start under Python 3.11."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        job = ["env", "WORLD_SIZE=2", "MASTER_ADDR=127.0.0.1", f"MASTER_PORT={port}"]
        self.assert_shared([*job, "RANK=0"], [*job, "RANK=1"])

    def test_a_signal_leaves_nothing(self):
        """The signal comes once a shard is written."""
        save_model(self.model)

        def save(*arguments):
            save_file(*arguments)
            signal.raise_signal(signal.SIGTERM)

        with (
            mock.patch.multiple(_folder, SHARD_BYTES=1, save_file=save),
            self.assertRaisesRegex(SystemExit, "143"),
        ):
            self.convert()
        self.assertCountEqual(os.listdir(self.folder), ["model", "text"])


class Output(unittest.TestCase):
    def test_a_finished_model_is_kept_if_its_folder_has_been_filled(self):
        with tempfile.TemporaryDirectory() as work:
            out = Path(work) / "out"
            folder = _folder.Folder(out)
            folder.pending["w"] = torch.ones(2)
            out.mkdir()
            (out / "notes").touch()
            with self.assertRaisesRegex(OSError, "the finished model is in") as raised:
                folder.commit({})
            folder.clean_up()
            kept = Path(str(raised.exception).rsplit(" ", 1)[1])
            self.assertEqual(
                load_file(kept / "model.safetensors")["w"].tolist(), [1, 1]
            )


if __name__ == "__main__":
    unittest.main()
