import copy
import gc
import io
import os
import tempfile
import time
import warnings
import weakref
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import gradsqueeze as gsq
import torch
from cases import MPI, is_last, raises, rank, run, same_everywhere, size, world
from gradsqueeze.torch import init_process_group, register
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import (
    checkpoint_wrapper,
)
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP

WIDTH = 512  # a weight fills the first bucket, which old versions fix at 1 MiB
SMALL_BUCKETS = {"bucket_cap_mb": 0.02}  # after DDP's rebuild, about one for each layer


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        # Declared out of their order of use, so that the rebuild rearranges them.
        self.last, self.first, self.extra = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x, extra=True):
        x = self.first(x).relu()
        return self.last(self.extra(x) if extra else x)


def backward(model, seed, scale=1, **arguments):
    x = torch.randn(
        4, WIDTH, generator=torch.Generator().manual_seed(seed * size + rank)
    )
    output = model(x.to(next(model.parameters()).dtype), **arguments)
    (output.float().square().mean() * scale).backward()


def gradients(module):
    named = getattr(module, "module", module).named_parameters()
    return {name: p.grad.clone() for name, p in named if p.grad is not None}


def step(model, seed, **arguments):
    for parameter in model.parameters():
        parameter.grad = None
    backward(model, seed, **arguments)
    return gradients(model)


def assert_equal(got, wanted):
    assert got.keys() == wanted.keys()
    for name in wanted:
        assert torch.equal(got[name], wanted[name]), name


def assert_close(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=1e-5, atol=1e-7)


def hooked(options, module=None, scaler=None, **settings):
    model = DDP(module or Net(), **SMALL_BUCKETS, **settings)
    return model, register(model, options, scaler=scaler)


def test_exact_gradients_are_ddps():
    for settings in {}, {"gradient_as_bucket_view": True}, {"static_graph": True}:
        model, _ = hooked("none", **settings)
        plain = DDP(Net())
        for seed in range(3):
            assert_close(step(model, seed), step(plain, seed))


def test_state_follows_names_through_the_rebuild():
    for dtype in torch.float32, torch.bfloat16:
        for options in "onebit", "topk", "powersgd":
            # Old versions of Gloo cannot broadcast bf16, and the weights are equal already.
            with mock.patch("torch.distributed._broadcast_coalesced"):
                model, hook = hooked(options, Net().to(dtype))
            alone, by_hand = Net().to(dtype), gsq.Context(world, options)
            for seed in range(4):
                wanted = step(alone, seed)
                by_hand.allreduce_many(wanted, "mean")
                assert_equal(step(model, seed), wanted)
            stats = hook.context.stats()
            assert stats.calls > 4, "there was only ever one bucket"
            assert (stats.tensors, stats.shape_changes) == (6, 0)
            assert hook.context.tensor_stats("first.weight").codec == options


def test_a_bucket_is_reduced_during_the_backward_pass():
    model, hook = hooked("int8")
    for seed in range(2):
        step(model, seed)
    before, seen = hook.context.stats().calls, []

    def await_an_earlier_bucket(_):
        deadline = time.monotonic() + 30
        while hook.context.stats().calls == before and time.monotonic() < deadline:
            time.sleep(0.001)
        seen.append(hook.context.stats().calls)

    model.module.first.weight.register_hook(await_an_earlier_bucket)
    step(model, 2)
    assert before < seen[0] < hook.context.stats().calls


def test_unused_parameters_keep_their_residuals():
    model, _ = hooked("onebit", find_unused_parameters=True)
    alone, by_hand = Net(), gsq.Context(world, "onebit")
    for seed, users in enumerate([{0, 1}, set(), {1}, set(), {0, 1}]):
        wanted = step(alone, seed, extra=rank in users)
        for name, parameter in alone.named_parameters():
            if users and name not in wanted:
                wanted[name] = torch.zeros_like(parameter)
        by_hand.allreduce_many(sorted(wanted.items()), "mean")
        assert_equal(step(model, seed, extra=rank in users), wanted)


def test_a_layer_frozen_at_registration_is_reduced_once_it_thaws():
    model, plain = (DDP(Net(), find_unused_parameters=True) for _ in range(2))
    for network in model, plain:
        network.module.first.requires_grad_(False)
    register(model, "none")
    for seed in range(2):
        assert_close(step(model, seed), step(plain, seed))
        for network in model, plain:
            network.module.first.requires_grad_(True)


def test_no_sync_reduces_the_accumulated_gradients_once():
    def accumulate(network, no_sync, extra):
        with no_sync():
            backward(network, 0)
        backward(network, 1, extra=extra)
        return gradients(network)

    # A layer used only under no_sync must count as used, but old versions of DDP forget it.
    plain = DDP(Net(), find_unused_parameters=True)
    sample = accumulate(plain, plain.no_sync, False)["extra.bias"].tolist()
    extra = not same_everywhere(sample)
    assert not extra or torch.__version__ < "2.1"

    model, _ = hooked("onebit", find_unused_parameters=True)
    wanted = accumulate(Net(), nullcontext, extra)
    gsq.Context(world, "onebit").allreduce_many(wanted, "mean")
    assert_equal(accumulate(model, model.no_sync, extra), wanted)


def test_residuals_follow_the_loss_scale():
    scaler = SimpleNamespace(get_scale=lambda: scale)
    model, _ = hooked("onebit", scaler=scaler)
    unscaled, _ = hooked("onebit")
    for seed, scale in enumerate([1024.0, 2048.0, 2.0, 2.0]):
        got = {name: g / scale for name, g in step(model, seed, scale=scale).items()}
        assert_equal(got, step(unscaled, seed))


def test_a_grad_scaler_skips_an_overflow_on_every_rank():
    if not hasattr(torch.amp, "GradScaler"):  # for the CPU since PyTorch 2.3
        return
    scaler = torch.amp.GradScaler("cpu", init_scale=16, growth_interval=2)
    model, _ = hooked("onebit", scaler=scaler)
    optimizer, scales = torch.optim.SGD(model.parameters(), 0.1), []
    for seed in range(4):
        fault = torch.inf if seed == 1 and is_last else 1
        step(model, seed, scale=scaler.scale(torch.tensor(1.0)) * fault)
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    assert scales == [16, 8, 8, 16]
    assert same_everywhere(model.module.first.weight.detach().numpy().tobytes())


def test_a_restored_run_continues_exactly():
    for options in "onebit", "powersgd":
        model, hook = hooked(options)
        for seed in range(3):
            step(model, seed)
        file = io.BytesIO()
        torch.save({"model": model.state_dict(), "hook": hook.state_dict()}, file)
        saved = torch.load(io.BytesIO(world.bcast(file.getvalue())), weights_only=True)
        restored, new_hook = hooked(options)
        restored.load_state_dict(saved["model"])
        with raises(gsq.ArgumentError, "state_dict"):
            new_hook.load_state_dict(saved)
        new_hook.load_state_dict(saved["hook"] if rank == 0 else None)
        for seed in range(3, 6):
            assert_equal(step(restored, seed), step(model, seed))


def test_a_checkpoints_loss_scale_does_not_outlive_the_load():
    model, hook = hooked("onebit", scaler=SimpleNamespace(get_scale=lambda: 1024.0))
    unscaled, _ = hooked("onebit")
    step(model, 0, scale=1024)
    step(unscaled, 0)
    state, wanted = hook.state_dict(), step(unscaled, 1)
    for scale in None, 4.0:
        scaler = scale and SimpleNamespace(get_scale=lambda scale=scale: scale)
        model, hook = hooked("onebit", scaler=scaler)
        step(model, 5)
        hook.context.load(io.BytesIO(state["state"].numpy().tobytes()))
        got = step(model, 1, scale=scale or 1)
        assert_equal({name: g / (scale or 1) for name, g in got.items()}, wanted)


def test_complex_parameters_are_reduced_whole():
    class Complex(nn.Linear):
        def __init__(self):
            torch.manual_seed(0)
            super().__init__(WIDTH, 3, dtype=torch.complex64)

        def forward(self, x):
            return super().forward(x * (1 + 2j)).abs()

    # Old versions of Gloo cannot broadcast complex numbers.
    with mock.patch("torch.distributed._broadcast_coalesced"):
        model, _ = hooked("none", Complex())
    for seed in range(3):
        alone = step(Complex(), seed)
        wanted = {name: world.allreduce(g) / size for name, g in alone.items()}
        torch.testing.assert_close(step(model, seed), wanted)


def test_compiling_keeps_the_names():
    net = Net()
    net.first = nn.Sequential()  # shaped like torch.compile's wrapper
    net.first.add_module("_orig_mod", nn.Linear(WIDTH, WIDTH))
    model, hook = hooked("none; first.weight: int8", net)
    step(model, 0)
    assert hook.context.tensor_stats("first.weight").codec == "int8"


def test_rules_match_tied_names_and_names_without_wrappers():
    def codecs(options):
        net = nn.Module()
        net.forward = lambda x: net.head(net.embed(net.block(net.shard(x))))
        net.embed, net.head, inner = (nn.Linear(WIDTH, WIDTH, False) for _ in range(3))
        net.head.weight = net.embed.weight
        net.block = checkpoint_wrapper(nn.Sequential(inner))
        net.shard = nn.Sequential()  # shaped like FSDP's wrapper
        net.shard.add_module("_fsdp_wrapped_module", nn.Linear(WIDTH, WIDTH, False))
        model, hook = hooked(options, net)
        model(torch.ones(1, WIDTH, requires_grad=True)).sum().backward()
        return [hook.context.tensor_stats(name).codec for name in owners]

    # The state keeps these names, which rules and checkpoints may already have.
    owners = (
        "embed.weight",
        "block._checkpoint_wrapped_module.0.weight",
        "shard._fsdp_wrapped_module.weight",
    )
    wanted = ["none", "int4", "bf16"]
    assert codecs("head.*: none; block.0.weight: int4; shard.weight: bf16") == wanted
    assert codecs("{}: none; {}: int4; {}: bf16".format(*owners)) == wanted
    assert codecs("head.*: none; embed.*: int4") == ["int4", "int8", "int8"]


def test_register_warns_at_once_of_a_glob_that_matches_nothing():
    net = Net()
    net.extra.weight = net.first.weight
    with tempfile.TemporaryFile("w+") as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        hooked("extra.weight: none; frist.*: none", net)
        os.dup2(stderr, 2)
        os.close(stderr)
        log.seek(0)
        said = log.read()
    assert ("frist.*" in said) == (rank == 0) and "extra" not in said, said


class Gain(nn.Module):
    """Its input is its gradient. `order` lists the dimensions as they lie in memory."""

    def __init__(self, shape, order=None):
        super().__init__()
        order = order or range(len(shape))
        memory = torch.ones([shape[axis] for axis in order])
        self.weight = nn.Parameter(
            memory.permute(torch.tensor(order).argsort().tolist())
        )

    def forward(self, x):
        return (self.weight * x).sum()


def reduced_by_the_hook(options, module, inputs):
    model, _ = hooked(options, module)
    for x in inputs:
        module.weight.grad = None
        model(x).backward()
    return module.weight.grad


def test_a_permuted_layout_gives_what_row_major_gives():
    for shape, order in [
        ((128, 97), (1, 0)),
        ((96, 96), (1, 0)),
        ((64, 10, 3, 4), (2, 3, 1, 0)),
        ((64, 10, 3, 4), (1, 0, 2, 3)),
        ((1, 96, 80), (0, 2, 1)),
    ]:
        inputs = torch.randn(3, *shape, generator=torch.Generator().manual_seed(rank))
        for options in "powersgd", "rot1":
            got = reduced_by_the_hook(options, Gain(shape, order), inputs)
            assert torch.equal(got, reduced_by_the_hook(options, Gain(shape), inputs))


def test_channels_last_and_many_dimensions_keep_a_low_rank():
    torch.manual_seed(0)
    for shape, order in [
        ((64, 10, 3, 4), (0, 2, 3, 1)),
        ((32,) + (2,) * 9, None),
        ((32,) + (2,) * 9, tuple(range(9, -1, -1))),
    ]:
        rank_one = torch.outer(torch.randn(shape[0]), torch.randn(shape[1:]).flatten())
        x = rank_one.view(shape)
        got = reduced_by_the_hook("powersgd", Gain(shape, order), [x * (1 + 2 * rank)])
        assert 0 < (got - 2 * x).norm() < 1e-4 * x.norm()


def test_distributed_checkpoint_keeps_the_state():
    if torch.__version__ < "2.5":
        return
    import torch.distributed.checkpoint as dcp

    model, hook = hooked("onebit")
    step(model, 0)
    with tempfile.TemporaryDirectory() as own:
        folder = world.bcast(own)
        dcp.save({"hook": hook.state_dict()}, checkpoint_id=f"{folder}/dict")
        dcp.async_save({"hook": hook}, checkpoint_id=f"{folder}/async").result()
        wanted = step(model, 1)
        for name in "dict", "async":
            restored, new_hook = hooked("onebit")
            dcp.load({"hook": new_hook}, checkpoint_id=f"{folder}/{name}")
            assert_equal(step(restored, 1), wanted)
        world.barrier()


def test_the_state_can_be_copied():
    model, hook = hooked("onebit")
    step(model, 0)
    state = hook.state_dict()
    copied = copy.deepcopy(state)
    assert type(copied["state"]) is type(state["state"])
    state["state"].zero_()
    wanted = step(model, 1)
    hook.load_state_dict(copied)
    assert_equal(step(model, 1), wanted)


def test_a_hooked_model_can_be_copied_and_pickled():
    model, hook = hooked("int8")
    torch.save(model, io.BytesIO())
    assert_close(step(copy.deepcopy(model), 0), step(DDP(Net()), 0))
    assert hook.context.stats().calls == 0
    step(model, 0)
    assert hook.context.stats().calls > 0


def test_channels_last_tied_frozen_and_sparse_parameters():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.table = nn.Embedding(10, 4, sparse=True)
            self.conv = nn.Conv2d(5, 3, 2).to(memory_format=torch.channels_last)
            self.tied = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
            self.tied[1].weight = self.tied[0].weight
            self.tied[1].bias.requires_grad_(False)

        def forward(self, x):
            return (
                self.tied(self.conv(x[:, :80].reshape(4, 5, 4, 4)))
                * self.table(torch.tensor([rank])).sum()
            )

    model, _ = hooked("none", Mixed())
    plain = DDP(Mixed())
    for seed in range(3):
        got, wanted = (
            {name: g.to_dense() for name, g in step(m, seed).items()}
            for m in (model, plain)
        )
        assert_close(got, wanted)


def test_uneven_inputs_under_join():
    for settings in {}, {"find_unused_parameters": True}:
        results = []
        for model in hooked("none", **settings)[0], DDP(Net(), **settings):
            with model.join():
                results.append([step(model, seed) for seed in range(2 + 2 * rank)])
        assert_close(*results)
    model, _ = hooked("none")
    with (
        raises((gsq.ArgumentError, RuntimeError), "divide_by_initial_world_size"),
        model.join(divide_by_initial_world_size=False),
    ):
        step(model, 0)


def test_join_takes_loss_scales_that_drift_apart():
    """A joined rank's scale stands still, and stays behind in the next epoch."""
    scaler = SimpleNamespace(get_scale=lambda: scaler.scale, scale=4.0)
    scaled, unscaled = hooked("onebit", scaler=scaler)[0], hooked("onebit")[0]

    def scaled_step(seed):
        scale = scaler.scale
        got = step(scaled, seed, scale=scale)
        scaler.scale *= factor
        return {name: gradient / scale for name, gradient in got.items()}

    for factor in 2, 1 / 4:
        seeds = range(2 + 2 * rank)
        with scaled.join():
            got = list(map(scaled_step, seeds))
        with unscaled.join():
            wanted = [step(unscaled, seed) for seed in seeds]
        for pair in zip(got, wanted, strict=True):
            assert_equal(*pair)


class WithTable(Net):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, WIDTH, sparse=True)

    def forward(self, x):
        return super().forward(x) + self.table(torch.tensor([rank]))


def test_a_skipped_step_leaves_no_trace_in_any_bucket():
    def dense(gradients):
        return {name: gradient.to_dense() for name, gradient in gradients.items()}

    scaler = SimpleNamespace(get_scale=lambda: 1.0)
    for options, net, layers in [
        ("powersgd", Net, ["first", "last"]),
        ("onebit", WithTable, ["table"]),  # which the library does not see
        ("dgc", WithTable, ["extra", "table"]),
    ]:
        model, hook = hooked(options, net(), scaler)
        spared, _ = hooked(options, net(), scaler)
        for seed, layer in enumerate(layers):
            assert_equal(dense(step(model, seed)), dense(step(spared, seed)))
            weight = getattr(model.module, layer).weight
            overflow = weight.register_hook(lambda g: g * torch.inf if is_last else g)
            assert not step(model, 9)[f"{layer}.weight"].to_dense().isfinite().all()
            overflow.remove()
        assert_equal(dense(step(model, 5)), dense(step(spared, 5)))
        assert hook.context.stats().rollback_bytes > 0
    disabled = SimpleNamespace(get_scale=lambda: 1.0, is_enabled=lambda: False)
    for scaler in None, disabled:
        model, hook = hooked("onebit", scaler=scaler)
        for seed in range(2):
            step(model, seed)
        assert hook.context.stats().rollback_bytes == 0


def test_the_librarys_momentum_refuses_accumulation_without_no_sync():
    model, _ = hooked("int8")
    for seed in range(3):
        backward(model, seed)

    model, _ = hooked("int8, momentum=0.9")
    for set_to_none in True, False, True:
        with model.no_sync():  # onto old gradients, which are then thrown away
            backward(model, 0)
        model.zero_grad(set_to_none)
        with model.no_sync():
            backward(model, 1)
        backward(model, 2)
    if not is_last:
        model.zero_grad()
    with raises((gsq.ArgumentError, RuntimeError), "rank 1.*no_sync"):
        backward(model, 3)

    model, _ = hooked("int8, momentum=0.9")
    step(model, 0)
    alive = weakref.ref(model.module.first.weight)
    del model, _
    gc.collect()
    assert alive() is None


def test_a_parameter_that_no_optimizer_holds_may_keep_its_gradient():
    model, _ = hooked("int8, momentum=0.9")
    optimizer = torch.optim.SGD(model.module.first.parameters(), 0.01)
    for seed in range(3):
        optimizer.zero_grad()
        backward(model, seed)
    with raises((gsq.ArgumentError, RuntimeError), "'first.*no_sync"):
        backward(model, 3)


def movement(options, make_net, make_optimizer, scale=1.0):
    """Of each parameter in 12 steps, with a new optimizer for the last 6 under the hook."""
    scaler = SimpleNamespace(get_scale=lambda: scale)
    net, start = make_net(), make_net().state_dict()
    model = hooked(options, net, scaler)[0] if options else DDP(net)
    optimizer = make_optimizer(net)
    with warnings.catch_warnings():
        warnings.simplefilter("error", gsq.AccuracyWarning)
        for seed in range(12):
            if options and seed == 6 and not optimizer.state_dict()["state"]:
                optimizer = make_optimizer(net)
            step(model, seed, scale=scale)
            for parameter in net.parameters():
                parameter.grad /= scale
            optimizer.step()
    return {name: value - start[name] for name, value in net.state_dict().items()}


def assert_moves_alike(got, wanted, tolerance=0.01):
    """The hook takes the decay of the present weights, where SGD has that of the last step."""
    for name in wanted:
        assert (got[name] - wanted[name]).norm() < tolerance * wanted[name].norm(), name


def test_weight_decay_gets_the_librarys_momentum():
    def net():
        net = Net()
        net.last.weight = nn.Parameter(net.last.weight.detach().t())
        return net

    def sgd(momentum, **settings):
        def make(net):
            groups = [
                {"params": net.first.parameters()},
                {"params": net.last.parameters(), "weight_decay": 0.1},
                {"params": net.extra.parameters(), "weight_decay": 0},
            ]
            return torch.optim.SGD(
                groups, 0.01, momentum, weight_decay=0.03, **settings
            )

        return make

    wanted = movement(None, net, sgd(0.9))
    assert_moves_alike(movement("none, momentum=0.9", net, sgd(0), scale=8.0), wanted)
    wanted = movement(None, net, sgd(0.9, nesterov=True))
    got = movement("none, momentum=0.9, nesterov=on", net, sgd(0))
    assert_moves_alike(got, wanted, 0.02)  # the first step's look ahead is missing


def test_a_sparse_gradient_gets_momentum_once():
    def sgd(of_table, of_rest):
        def make(net):
            rest = [p for p in net.parameters() if p is not net.table.weight]
            table = {"params": net.table.parameters(), "momentum": of_table}
            return torch.optim.SGD([table, {"params": rest}], 0.1, of_rest)

        return make

    wanted = movement(None, WithTable, sgd(0.9, 0.9))
    for of_table in 0, 0.9:
        got = movement("none, momentum=0.9", WithTable, sgd(of_table, 0))
        assert_moves_alike(got, wanted)


def test_a_sparse_gradient_with_momentum_may_be_unused():
    net = WithTable()
    model, hook = hooked("dgc", net, find_unused_parameters=True)
    backward(model, 0)
    model.zero_grad(set_to_none=False)  # DDP needs a sparse gradient to exist
    with mock.patch.object(net, "forward", super(WithTable, net).forward):
        backward(model, 1)
    assert not net.table.weight.grad.to_dense().any()
    assert hook.context.tensor_stats("table.weight").calls == 1


def assert_warnings(options, make_optimizer, *wanted):
    model, _ = hooked(options)
    optimizer = make_optimizer(model.module)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for seed in range(4):
            step(model, seed)
            optimizer.step()
    said = [str(w.message) for w in caught if w.category is gsq.AccuracyWarning]
    assert len(said) == (rank == 0 and bool(wanted)), (options, said)
    assert all(part in message for message in said for part in wanted), said


def test_a_codec_that_spoils_adam_is_warned_of_once():
    class Lion(torch.optim.SGD):
        def __init__(self, parameters, lr):
            super().__init__(parameters, lr)
            self.defaults["betas"] = (0.9, 0.99)

    def of(kind):
        return lambda net: kind(net.parameters(), lr=1e-4)

    def sharded(kind):
        return lambda net: ZeroRedundancyOptimizer(net.parameters(), kind, lr=1e-4)

    def adam_on_first(net):
        return torch.optim.Adam(net.first.parameters())

    optim = torch.optim
    assert_warnings("onebit", of(optim.AdamW), "with onebit", "AdamW", "Use rot1")
    assert_warnings("topk", of(optim.RMSprop), "RMSprop", "Use rot1")
    assert_warnings("powersgd, warmup=3", of(Lion), "with powersgd", "Lion")
    assert_warnings("rot1, feedback=on", of(optim.Adam), "Leave feedback off")
    assert_warnings("adaptive", of(optim.Adam), "optimizer=adam")
    # Whichever rank's shard it is in.
    for layer in "first", "last":
        options = f"int8; {layer}.*: onebit"
        assert_warnings(options, sharded(optim.Adam), f"'{layer}.weight'", "with Adam")

    assert_warnings("rot1", of(optim.AdamW))
    assert_warnings("adaptive, optimizer=adam", of(optim.AdamW))
    assert_warnings("int8; last.*: onebit", adam_on_first)
    of_another_model = of(optim.Adam)(Net())
    assert_warnings("onebit", of(optim.SGD))
    assert_warnings("onebit", sharded(optim.SGD))
    del of_another_model


def test_momentum_that_the_hook_cannot_put_right_is_warned_of():
    class Plain(torch.optim.Optimizer):
        def __init__(self, net, **settings):
            super().__init__(net.parameters(), settings)

        def step(self):
            pass

    options = "none, momentum=0.9"
    assert_warnings(options, lambda net: Plain(net, momentum=0.9), "momentum twice")
    assert_warnings(
        options, lambda net: Plain(net, weight_decay=1), "decay", "10 times"
    )
    assert_warnings(options, Plain)


def test_tensors_are_reduced_in_place_or_named():
    with gsq.Context() as context:
        whole = torch.ones(3, 4, dtype=torch.bfloat16)
        context.allreduce(None, whole[1])
        assert whole[:, 0].tolist() == [1, size, 1]
        for bad, why in [
            (torch.ones(3, 4, device="meta"), "device 'meta'.*CPU memory"),
            (torch.ones(4, 3).t(), "not contiguous"),
            (torch.ones(3, 4, dtype=torch.int64), "int64"),
            (torch.ones(3, 4).to_sparse(), "not dense"),
        ]:
            with raises(gsq.ArgumentError, f"'w'.*{why}"):
                context.allreduce("w", bad if is_last else torch.ones(3, 4))


def test_a_model_on_a_gpu_needs_mpi_in_other_threads():
    weight = SimpleNamespace(requires_grad=True, device=torch.device("cuda:0"))
    model = SimpleNamespace(named_parameters=lambda: [("weight", weight)])
    for level, why in [
        (MPI.THREAD_FUNNELED, "thread_level"),
        (MPI.THREAD_SERIALIZED, "wrap it in"),  # the next check
    ]:
        with (
            mock.patch.object(MPI, "Query_thread", return_value=level),
            raises(gsq.ArgumentError, why),
        ):
            register(model)


def test_unsuitable_models_are_refused_on_every_rank():
    model = DDP(Net())
    with raises(gsq.ArgumentError, "'last.weight' is on the device 'meta'"):
        register(Net().to("meta") if is_last else model)
    with raises(gsq.ArgumentError, "wrap it in DistributedDataParallel"):
        register(Net())
    with raises(
        gsq.ArgumentError, "of 2 in the model's process group, but 0 of 1 in MPI"
    ):
        register(model, comm=MPI.COMM_SELF)
    with (
        raises(gsq.ArgumentError, "python_reducer"),
        mock.patch.object(model, "_use_python_reducer", is_last, create=True),
    ):
        register(model)
    register(model)
    with raises(gsq.ArgumentError, "already has a communication hook"):
        register(model)


init_process_group()
run(globals())
