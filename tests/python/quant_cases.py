"""gradsqueeze.quant on arrays and in training, against numpy and PyTorch."""

import copy
import pickle
import subprocess
import sys
import unittest

import numpy
import torch
from gradsqueeze import ArgumentError, FormatError, OptionError, quant
from gradsqueeze.quant import Params, Scheme
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn


def noise(*shape):
    return numpy.random.default_rng(shape).standard_normal(shape).astype("f4")


class Arrays(unittest.TestCase):
    def test_neither_mpi_nor_torch_is_loaded(self):
        code = """import sys
sys.modules["mpi4py"] = sys.modules["torch"] = None
from gradsqueeze import quant
assert quant.quantize([[1.0, -127.0]]).codes.tolist() == [[1, -127]]
assert "libmpi" not in open("/proc/self/maps").read()"""
        subprocess.run([sys.executable, "-c", code], check=True)

    def test_the_first_version_of_the_pickle_loads(self):
        state = {
            "version": 1,
            "scheme": {
                "bits": 4,
                "signed": True,
                "symmetric": True,
                "axis": None,
                "group": None,
                "method": "minmax",
                "percentile": None,
            },
            "shape": (2,),
            "like": numpy.empty(0, "f4"),
            "codes": b"\x97",
            "scales": b"\0\0\0\x3f",
            "zero_points": b"",
        }
        head = b"cgradsqueeze.quant\nQuantized\n)\x81"
        loaded = pickle.loads(head + pickle.dumps(state, 2)[2:-1] + b"b.")
        self.assertEqual(loaded.restore().tolist(), [3.5, -3.5])
        self.assertNotIn(b"gradsqueeze.quant._", pickle.dumps(loaded))
        with self.assertRaisesRegex(FormatError, "later release"):
            loaded.__setstate__(state | {"version": 2})

    def test_symmetric_groups(self):
        x = noise(5, 24)
        for bits in 2, 4, 7, 8, 11, 16:
            packed = quant.quantize(x, Scheme(bits, group=8))
            scales = abs(x.reshape(-1, 8)).max(1) / (2 ** (bits - 1) - 1)
            assert_allclose(packed.params.scales, scales, rtol=1e-6)
            steps = packed.params.scales.repeat(8).reshape(x.shape)
            assert_allclose(packed.codes, x / steps, atol=0.505)
            assert_array_equal(packed.restore(), packed.codes * steps)
            self.assertEqual(packed.nbytes, 120 * bits // 8 + 15 * 4)

    def test_unsigned_channels_agree_with_pytorch(self):
        x = torch.from_numpy(noise(6, 9)) + 1
        packed = quant.quantize(x, Scheme(signed=False, symmetric=False, axis=1))
        scales, zeros = map(torch.from_numpy, packed.params)
        theirs = torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, 0, 255)
        self.assertTrue(torch.equal(packed.restore(), theirs))
        self.assertEqual((packed.codes.min(), packed.codes.max()), (0, 255))

    def test_any_layout_and_type_comes_back_as_it_was(self):
        x = noise(4, 6)
        frozen = numpy.broadcast_to(x, (2, 4, 6))
        tensor = torch.from_numpy(x)
        for given in (
            *(x.T, x.astype("f8"), x.astype("f2"), frozen, x[:0], numpy.array(x[0, 0])),
            *(tensor.T, tensor.bfloat16(), tensor.clone().requires_grad_()),
        ):
            back = pickle.loads(pickle.dumps(quant.quantize(given))).restore()
            self.assertEqual((back.dtype, back.shape), (given.dtype, given.shape))
            self.assertTrue((abs(back - given) < 0.03).all())

    def test_calibration(self):
        one, other = quant.Calibrator(), quant.Calibrator()
        x = noise(20000, 3)
        one.observe("x", x[:9000], axis=-1)
        other.observe("x", torch.from_numpy(x[9000:]), axis=-1)
        one.merge(other)
        scales = one.params("x", Scheme(axis=-1)).scales
        assert_allclose(scales, abs(x).max(0) / 127, rtol=1e-6)
        clipping = Scheme(method="percentile", percentile=90)
        params = one.params("x", clipping)
        assert_allclose(params.scales * 127, numpy.percentile(abs(x), 90), rtol=0.01)
        self.assertEqual(quant.quantize(x, clipping, params).params, params)

    def test_layers_are_rounded_for_their_outputs(self):
        weights = noise(16, 64)
        inputs = noise(500, 6) @ noise(6, 64) + noise(500, 64) / 2
        scheme = Scheme(3, group=32, method="mse")
        nearest, learnt, compensated = (
            numpy.linalg.norm(inputs @ (packed.restore() - weights).T)
            for packed in (
                quant.quantize(weights, scheme),
                quant.reconstruct(weights, inputs, scheme),
                quant.gptq(weights, inputs.T @ inputs, scheme),
            )
        )
        self.assertLess(max(learnt, compensated), 0.6 * nearest)

    def test_pruning(self):
        x = noise(1000)
        expected = numpy.where(abs(x) > numpy.quantile(abs(x), 0.7), x, 0)
        assert_array_equal(quant.prune(x, 0.7), expected)
        assert_array_equal(quant.prune(torch.from_numpy(x), 0.7), expected)
        assert_array_equal(x, noise(1000))

    def test_bad_arguments(self):
        x = noise(2, 4)
        for words, call in [
            ("NaN", lambda: quant.quantize(x * numpy.nan)),
            ("int64", lambda: quant.quantize(numpy.arange(3))),
            ("dense", lambda: quant.quantize(torch.eye(2).to_sparse())),
            ("a Scheme", lambda: quant.quantize(x, "int4")),
            ("bits", lambda: Scheme(2**32 + 8)),
            ("not both", lambda: Scheme(axis=0, group=4)),
            ("method must", lambda: Scheme(method="best")),
            ("only with", lambda: Scheme(percentile=99)),
            ("no axis 2", lambda: quant.quantize(x, Scheme(axis=2))),
            ("not 2", lambda: quant.quantize(x, None, Params([1, 1], [0, 0]))),
            ("whole number", lambda: quant.quantize(x, None, Params([1], [0.5]))),
            ("4 x 4", lambda: quant.gptq(x, x, Scheme(axis=0))),
            ("sparsity", lambda: quant.prune(x, 2)),
            ("'y'", lambda: quant.Calibrator().params("y")),
        ]:
            with self.subTest(words), self.assertRaisesRegex(ArgumentError, words):
                call()


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4))


class Training(unittest.TestCase):
    x = torch.from_numpy(noise(256, 8))

    def test_fake_quantisation_agrees_with_pytorch(self):
        results = []
        for fake in (
            lambda x: quant.fake_quantize(x, Scheme(4), Params([0.125], [0])),
            lambda x: torch.fake_quantize_per_tensor_affine(x, 0.125, 0, -8, 7),
        ):
            x = self.x.clone().requires_grad_()
            out = fake(x.T)
            out.backward(self.x.T)
            results.append((out.tolist(), x.grad.tolist()))
        self.assertEqual(*results)
        self.assertTrue((x.grad == 0).any())

    def test_distillation_agrees_with_pytorch(self):
        student = self.x.view(4, 64, 8).clone().requires_grad_()
        teacher = student.detach().flip(0)
        ours = quant.distillation_loss(student, teacher, temperature=3)
        logs = [(x / 3).log_softmax(-1).flatten(0, 1) for x in (student, teacher)]
        theirs = 9 * nn.functional.kl_div(*logs, reduction="batchmean", log_target=True)
        assert_allclose(ours.item(), theirs.item(), rtol=1e-5)
        gradients = [
            torch.autograd.grad(2 * loss, student)[0] for loss in (ours, theirs)
        ]
        assert_allclose(*gradients, atol=1e-7)

    def test_a_prepared_model_follows_the_rules(self):
        model, plain = network(), network()
        training = quant.prepare(model, "int3, mode=dynamic; 2.*: none")
        weight = quant.fake_quantize(plain[0].weight, Scheme(3, axis=0))
        x = quant.fake_quantize(self.x, Scheme(signed=False, symmetric=False))
        expected = plain[1:](nn.functional.linear(x, weight, plain[0].bias))
        self.assertTrue(torch.equal(model(self.x), expected))
        training.enable(False)
        self.assertTrue(torch.equal(model(self.x), plain(self.x)))

    def test_a_misspelt_glob_is_refused_and_leaves_the_model_alone(self):
        model = network()
        with self.assertRaisesRegex(OptionError, "no tensor matches '0.wieght'"):
            quant.prepare(model, "int3; 2.input: none; 0.wieght: none")
        self.assertTrue(torch.equal(model(self.x), network()(self.x)))

    def test_static_ranges_come_from_calibration(self):
        model = nn.Linear(1, 1, bias=False)
        nn.init.ones_(model.weight)
        training = quant.prepare(model, "mode=static")
        with self.assertRaisesRegex(ArgumentError, "'input'"):
            model(torch.ones(1))
        with training.calibrating():
            model(torch.tensor([[255.0]]))
        assert_allclose(
            model(torch.tensor([[7.3], [999]])).detach(), [[7], [255]], 1e-6
        )

    def test_freezing_holds_the_scales(self):
        model = nn.Linear(8, 4)
        training = quant.prepare(model)
        largest = model.weight.abs().max().item()
        training.freeze()
        model.parametrizations.weight.original.data *= 10
        self.assertLess(model.weight.abs().max(), 1.01 * largest)

    def test_training_recovers_and_prunes(self):
        model, wanted = network(), network()(self.x).detach()
        optimizer = torch.optim.Adam(model.parameters(), 0.003)
        training = quant.prepare(model, "int3, mode=qat, sparsity=50%, prune_steps=20")
        for _ in range(150):
            loss = quant.distillation_loss(model(self.x), wanted)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            training.prune()
        untrained = network()
        quant.prepare(untrained, "int3, mode=qat, sparsity=50%").prune()
        self.assertLess(loss, quant.distillation_loss(untrained(self.x), wanted) / 2)
        with self.assertRaisesRegex(TypeError, "state_dict"):
            copy.deepcopy(model)
        rounded = model[0].weight.detach().clone()
        packed = training.finish()
        self.assertEqual(set(model.state_dict()), set(network().state_dict()))
        self.assertEqual(set(packed), {"0.weight", "2.weight"})
        self.assertTrue(torch.equal(copy.deepcopy(model)[0].weight, rounded))
        self.assertTrue(torch.equal(packed["0.weight"].restore(), rounded))
        self.assertGreaterEqual((rounded == 0).float().mean(), 0.5)

    def test_tied_weights_stay_tied(self):
        model = nn.Sequential(nn.Embedding(10, 8), nn.Linear(8, 10))
        model[1].weight = model[0].weight
        training = quant.prepare(model, "int4, mode=dynamic")
        model(torch.arange(10)).sum().backward()
        self.assertEqual(list(training.finish()), ["0.weight"])
        self.assertIs(model[1].weight, model[0].weight)

    def test_bad_preparations(self):
        model = network()
        with self.assertRaisesRegex(OptionError, "'group'"):
            quant.prepare(model, "grop=4")
        quant.prepare(model)
        with self.assertRaisesRegex(ArgumentError, "already"):
            quant.prepare(model)


if __name__ == "__main__":
    unittest.main()
