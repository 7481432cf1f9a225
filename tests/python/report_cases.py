"""report=only, and statistics as JSON and as scalars."""

import copy
import json
import os
import pickle
import tempfile
import time
import warnings
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import gradsqueeze
import gradsqueeze.torch
import numpy
import torch
import torch.distributed as dist
from cases import raises, rank, run, same_everywhere, size
from gradsqueeze._report import advice, ddp, overlap, sample, steps, trial
from gradsqueeze._report.estimate import Estimate
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

gradsqueeze.torch.init_process_group()
few_codecs = mock.patch.object(advice, "CODECS", ("bf16", "int8", "onebit"))


class Net(nn.Module):
    def __init__(self, checkpoints=False):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.Linear(64, 96)
        self.norm = nn.BatchNorm1d(96)
        self.last = nn.Linear(96, 80)
        self.checkpoints = checkpoints

    def forward(self, x):
        x = nn.functional.dropout(self.norm(self.first(x)))
        if self.checkpoints:
            return checkpoint(self.last, x, use_reentrant=True)
        return self.last(x)


def train(options, count, kind=torch.optim.SGD, checkpoints=False, **settings):
    """Returns the hook, and the bytes of the result. Every step accumulates two batches."""
    model = DistributedDataParallel(Net(checkpoints), **settings)
    optimizer = kind(model.parameters(), lr=0.01)
    hook = options and gradsqueeze.torch.register(model, options)
    torch.manual_seed(rank)
    for step in range(count):
        optimizer.zero_grad(set_to_none=step % 2 == 0)
        with model.no_sync():
            model(torch.randn(8, 64)).square().mean().backward()
        model(torch.randn(8, 64)).square().mean().backward()
        optimizer.step()
    state = [*model.state_dict().values(), torch.get_rng_state()]
    return hook, model, [tensor.numpy().tobytes() for tensor in state]


def by_options(report):
    return {codec.options: codec for codec in report.codecs}


@few_codecs
def test_results_are_those_of_plain_ddp_in_every_bit():
    for settings in (
        {"gradient_as_bucket_view": True, "checkpoints": True},
        {"find_unused_parameters": True},
    ):
        hook, model, result = train("dgc, clip=1, report=only", 5, **settings)
        assert result == train(None, 5, **settings)[2], settings
        assert not any(parameter._backward_hooks for parameter in model.parameters())
        assert (
            hook.report.optimizer == "SGD"
            and by_options(hook.report)["onebit"].eligible
        )


def test_the_report_ends_and_leaves_nothing_in_the_model():
    with tempfile.TemporaryDirectory() as folder:
        names = [f"{folder}/report.json"]
        dist.broadcast_object_list(names)
        options = f"rot2; first.*: none; report=only, report_file={names[0]}"
        with (
            mock.patch.dict(os.environ, GSQ_OPTIONS=options),
            mock.patch.object(steps, "_OUTLIER", float("inf")),
        ):
            hook, model, result = train("int8", 22, torch.optim.AdamW)
        if rank == 0:
            written = json.loads(Path(names[0]).read_text())
            assert (written["schema"], written["version"]) == ("gradsqueeze.report", 1)
            assert written["codecs"] == list(map(asdict, hook.report.codecs))
    assert result == train(None, 22, torch.optim.AdamW)[2]
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    assert same_everywhere(hook.report.to_json())
    codecs = by_options(hook.report)
    assert hook.report.optimizer == "AdamW"
    assert codecs["rot1"].eligible and not codecs["onebit"].eligible
    errors = [
        codecs[c].error
        for c in ("none", "fp16", "bf16", "int8", "rot4", "rot2", "rot1")
    ]
    assert errors == sorted(set(errors)) and errors[0] < 1e-6
    own = codecs["codec=rot2; first.*: codec=none"]
    assert 0 < own.error < codecs["rot2"].error


@few_codecs
def test_errors_are_those_of_the_real_hook_on_the_accumulated_gradients():
    def gradients(options):
        model = DistributedDataParallel(Net())
        hook = gradsqueeze.torch.register(model, options)
        for _ in range(4):
            torch.manual_seed(rank)
            model.zero_grad()
            with model.no_sync():
                model(torch.randn(8, 64)).square().mean().backward()
            model(torch.randn(8, 64)).mean().backward()
        return hook, torch.cat([p.grad.flatten() for p in model.parameters()])

    hook, exact = gradients("report=only")
    for codec in "bf16", "int8":
        error = float((gradients(codec)[1] - exact).norm() / exact.norm())
        assert abs(by_options(hook.report)[codec].error / error - 1) < 0.1, (
            codec,
            error,
        )


@few_codecs
def test_a_late_rank_is_a_straggler_and_overflows_put_off_the_trial():
    """The sleep comes before the broadcast of buffers, and cannot be shorter than asked for."""
    model = DistributedDataParallel(Net())
    hook = gradsqueeze.torch.register(model, "report=only")
    assert torch.equal(copy.deepcopy(model).module.last.bias, model.module.last.bias)
    pickle.dumps(model.module)
    for step in range(1, 6):
        assert hook.report is None
        if rank == 1 and step == 3:
            time.sleep(1.5)
        model.zero_grad()
        (
            model(torch.randn(8, 64)).sum() * (float("inf") if step == 4 else 1)
        ).backward()
    report = hook.report
    assert report.slowest_rank == 1 and report.optimizer is None
    assert report.straggler_share > max(0.3, report.network_share), report


def test_jobs_that_cannot_be_measured_say_so():
    hook, model, _ = train("report=only", 2)
    assert hook.report is None
    gradsqueeze.torch.register(model, "report=only")  # again, as in a notebook
    model = DistributedDataParallel(Net())
    hook = gradsqueeze.torch.register(model, "report=only")
    with model.join():
        for _ in range(2 + 3 * rank):
            model(torch.randn(8, 64)).sum().backward()
    assert hook.report is None
    with raises(gradsqueeze.Error, "cannot write the report_file.*no/such"):
        train("report=only, report_file=/no/such/folder/r.json", 0)


def test_a_rank_that_is_alone_in_its_group_has_nothing_to_report():
    alone = [dist.new_group([member]) for member in range(size)][rank]
    model = DistributedDataParallel(Net(), process_group=alone)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        hook = gradsqueeze.torch.register(model, "report=only", comm=alone)
    for _ in range(4):
        model(torch.randn(8, 64)).sum().backward()
    assert hook.report is None and "does nothing" in str(said[0].message)


def test_waits_are_split_without_a_common_clock():
    """Rank 2 is 0.3 s late for the buffers, and rank 1 then 0.6 s for the gradients.

    Rank 0 has the sum 0.7 s before the others, and a barrier takes 0.05 s.
    """
    sizes = nn.ParameterList([torch.ones(75), torch.ones(1 << 19)])
    model = DistributedDataParallel(sizes)
    length, buffer_wait, wait, barrier = [
        (1.3, 0.31, 0.1, 0.75),
        (2, 0.31, 0.2, 0.05),
        (2, 0.01, 0.8, 0.05),
    ][rank]
    own = steps.LocalStep(length, buffer_wait, wait, [length - wait, 0.5 + rank])
    with gradsqueeze.Context() as context:
        step = steps.share(context, own, barrier, ddp.ReplicatedJob(model).traffic)
    assert numpy.allclose(step[:4], (2, 0.2, (0.9 + 0.3 + 0.6) / 3, 1))
    assert numpy.allclose(step.traffic.buckets, [(0, 2 << 20), (0.3, 300)])


def test_the_model_of_overlap_agrees_with_small_ticks():
    def ticks(buckets, cost, tick=1e-4):
        now = backlog = 0
        gaps = []
        for work, count in buckets:
            began = now
            while work > 0:
                work -= tick * (cost.compute_speed if backlog > 0 else 1)
                backlog = max(
                    0, backlog - tick * cost.own_speed / cost.seconds_per_byte
                )
                now += tick
            gaps.append(overlap.Bucket(now - began, count))
            backlog += count
        return gaps, now + backlog * cost.seconds_per_byte + cost.latency

    buckets = [(0, 10), (0.3, 100), (0.05, 40), (0.2, 5)]
    for cost in (0.01, 1e-3, 0.5, 0.6), (0, 5e-3, 1, 0.9), (0.02, 1e-4, 0.01, 1):
        observed, seconds = ticks(buckets, overlap.Cost(*cost))
        assert abs(overlap.seconds(buckets, overlap.Cost(*cost)) - seconds) < 2e-3
        found = overlap.undisturbed(observed, overlap.Cost(*cost))
        assert numpy.allclose(found, buckets, atol=2e-3)


def test_advice_follows_the_link_and_the_optimizer():
    def advise(seconds, is_sgd):
        """A step computes for 1 s, and then waits so many seconds for a plain allreduce."""
        shares = {"none": 1, "int8": 0.25, "rot2": 0.07, "rot1": 0.04, "powersgd": 0.01}
        costs = {c: overlap.Cost(0, seconds * s, 1, 1) for c, s in shares.items()}
        outcomes = {c: trial.Outcome(costs[c], 0, s) for c, s in shares.items()}
        traffic = steps.Traffic([overlap.Bucket(0, 1)], 1, 0, True)
        step = steps.Step(1 + seconds, seconds, 0, 0, traffic)
        estimate = Estimate([step], [trial.Results(costs["none"], 0, outcomes)])
        report = estimate.report(2, advice.Optimizer("X", is_sgd), [])
        assert numpy.isclose(report.network_share, seconds / (1 + seconds))
        assert numpy.isclose(by_options(report)["int8"].step_seconds, 1 + seconds / 4)
        assert ("would not help" in str(report)) == (report.options is None)
        return report.options

    assert advise(0.05, True) is None
    assert advise(0.15, True) == "int8"
    assert advise(1, False) == "rot2, optimizer=adam"
    assert advise(20, False) == "rot1, optimizer=adam"
    assert advise(20, True) == "powersgd"


def test_the_sample_of_a_large_model_is_bounded_and_keeps_its_mix():
    shapes = [(50000, 1024), (2, 1 << 24), *[(1024, 1024), (1024,)] * 200]
    names = {
        torch.empty(shape, device="meta"): str(i) for i, shape in enumerate(shapes)
    }
    parts = [sample._part(tensor) for tensor in sample.choose(names)]
    assert 0.7 < sum(part.numel() for part in parts) / sample.ELEMENTS < 1.3
    assert sum(part.shape == (1024,) for part in parts) == 4
    assert sum(part.shape == (1024, 1024) for part in parts) in (3, 4, 5)


def test_statistics_come_as_json_and_as_scalars():
    name = 'w"\n\udcff'
    with gradsqueeze.Context(options="int4") as context:
        assert "gradsqueeze/ratio" not in context.scalars()
        context.allreduce(name, numpy.random.default_rng(rank).random(9000))
        totals, own = context.stats(), context.tensor_stats(name)
        found = json.loads(context.stats_json(), parse_constant=lambda text: 1 / 0)
        writer = mock.Mock()
        context.write_scalars(writer, 7, tensors=True)
    assert (found["rank"], found["ranks"], found["totals"]) == (
        rank,
        size,
        asdict(totals),
    )
    fields = {
        key: None if str(value) == "nan" else value
        for key, value in asdict(own).items()
    }
    assert found["tensors"] == [{"name": 'w"\n\ufffd', **fields}]
    written = {call.args[0]: call.args[1:] for call in writer.add_scalar.call_args_list}
    assert written["gradsqueeze/ratio"] == (totals.plain_bytes / totals.sent_bytes, 7)
    assert written['gradsqueeze.residual_norm/w"\n\ufffd'] == (own.residual_norm, 7)
    assert not any(tag.startswith("gradsqueeze.error") for tag in written)


run(globals())
dist.destroy_process_group()
