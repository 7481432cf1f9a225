"""FSDP2 with the hook against FSDP2 without it. On 4 ranks; 2 take only the first cases."""

import io
import time
import warnings
import weakref
from functools import partial
from unittest import mock

import gradsqueeze as gsq
import torch
import torch.distributed as dist
from cases import allgather, is_last, raises, rank, run, same_everywhere, size
from gradsqueeze.torch import enable, hooks, init_process_group, register
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Shard

init_process_group()
LINE = init_device_mesh("cpu", (size,))
GRID = init_device_mesh("cpu", (2, size // 2), mesh_dim_names=("replicas", "shards"))
WORDS, WIDTH, HIDDEN = 203, 96, 201  # the shards are uneven


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)
        self.gain = nn.Parameter(torch.ones(1))  # most ranks have none of it

    def forward(self, x):
        return x + self.gain * self.down(self.up(x).tanh())


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.spare = nn.Linear(WIDTH, WIDTH)  # unused, unless asked for
        self.words = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.Sequential(Block(), Block())
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.words.weight
        self.blocks[0].up.weight.requires_grad_(False)

    def forward(self, words, spare=False):
        x = self.blocks(self.words(words))
        return self.head(self.spare(x) if spare else x).float().square().mean() / WIDTH


def sharded(mesh=LINE, **settings):
    model = Network()
    for module in *model.blocks, model:
        fully_shard(module, mesh=mesh, **settings)
    return model


def backward(model, seed, scale=1.0, **keywords):
    torch.manual_seed(seed * size + rank)
    loss = model(torch.randint(WORDS, (8,)), **keywords)
    (scale * loss).backward()
    return loss.item()


def take_gradients(model):
    found = {n: p.grad for n, p in model.named_parameters() if p.grad is not None}
    model.zero_grad()
    return {name: gradient.to_local().clone() for name, gradient in found.items()}


def gradients(model, seed=1, **keywords):
    backward(model, seed, **keywords)
    return take_gradients(model)


def errors(ours, plain):
    """Relative, over all ranks' shards."""
    assert ours.keys() == plain.keys()
    squares = torch.tensor(
        [[(ours[n] - g).square().sum(), g.square().sum()] for n, g in plain.items()]
    )
    dist.all_reduce(squares)
    return dict(
        zip(plain, (squares[:, 0] / squares[:, 1]).sqrt().tolist(), strict=True)
    )


def close(hook):
    for context in hook.replica_context, hook.shard_context:
        if context:
            context.close()


def assert_as_plain(work, mesh=LINE, options="none", tolerance=1e-5, **settings):
    model = sharded(mesh, **settings)
    hook = register(model, options)
    found = errors(work(model), work(sharded(mesh, **settings)))
    assert max(found.values()) < tolerance, found
    assert hook.stats().calls > 0
    close(hook)


def on_own_hosts():
    return mock.patch("socket.gethostname", lambda: f"host{rank}")


def test_rules_choose_each_parameters_codec():
    for mesh in LINE, GRID:
        model = sharded(mesh)
        options = "rot4, topology=flat; head.*: int8; blocks.1.up.*: none"
        hook = register(model, options)
        found = errors(gradients(model), gradients(sharded(mesh)))
        limits = {"rot4": (0.03, 0.14), "int8": (1e-3, 0.02), "none": (0, 1e-5)}
        expected = dict.fromkeys(found, "none") | {"words.weight": "int8"}
        expected |= {f"blocks.{i}.down.weight": "rot4" for i in (0, 1)}
        assert set(hook.context.names()) == set(expected)
        for name, codec in expected.items():
            assert hook.context.tensor_stats(name).codec == codec, name
            assert limits[codec][0] <= found[name] < limits[codec][1], (name, found)
        stats = hook.context.tensor_stats("blocks.0.down.weight")
        assert 0 < 7 * stats.sent_bytes < stats.plain_bytes
        close(hook)


def test_replicas_agree_and_a_host_scatters_exactly():
    model = sharded(GRID)
    hook = register(model, "rot2")
    each = allgather(gradients(model)["words.weight"])
    assert torch.equal(each[rank], each[(rank + size // 2) % size])
    assert size == 2 or hook.shard_context.names() == []
    close(hook)


def test_shards_on_several_hosts_are_compressed_too():
    model = sharded(GRID)
    with on_own_hosts():
        hook = register(model, "int8")
    hook.set_options("rot4")
    found = errors(gradients(model), gradients(sharded(GRID)))
    assert 0.1 < found["blocks.1.up.weight"] < 0.2, found  # of two roundings
    for context in hook.shard_context, hook.replica_context:
        assert context.tensor_stats("words.weight").codec == "rot4"
    assert hook.stats().sent_bytes > hook.context.stats().sent_bytes
    close(hook)


def test_the_errors_of_the_replicas_average_out_under_any_seed():
    """All ranks have the same batch, so equal rotations would give equal errors, of 0.05."""

    def work(model):
        torch.manual_seed(0)
        model(torch.randint(WORDS, (64,))).backward()
        return take_gradients(model)

    model = sharded(GRID)
    with on_own_hosts():
        hook = register(model, "rot4, seed=5 # a comment")
    hook.replica_context.set_options("none")
    found = errors(work(model), work(sharded(GRID)))
    assert 0.03 < found["blocks.1.up.weight"] < 0.04, found
    close(hook)


def test_parameters_may_come_and_go():
    def work(model):
        for seed, spare in enumerate((False, True, False)):
            backward(model, seed, spare=spare)
        return take_gradients(model)

    for mesh in LINE, GRID:
        assert_as_plain(work, mesh, f"none, host={rank // 2}")


def test_accumulation_sends_once():
    def work(switch, model):
        for seed in range(3):
            getattr(model, switch)(seed == 2)
            backward(model, seed)
        return take_gradients(model)

    for mesh, switch in (
        (LINE, "set_requires_gradient_sync"),
        (GRID, "set_requires_all_reduce"),
    ):
        model = sharded(mesh)
        with on_own_hosts():
            hook = register(model, "int8")
        found = errors(work(switch, model), work(switch, sharded(mesh)))
        assert max(found.values()) < 0.02, found
        assert hook.context.tensor_stats("words.weight").calls == 1
        close(hook)


def test_mixed_precision():
    for mesh, dtype, tolerance in (
        (LINE, torch.float32, 1e-5),
        (GRID, torch.bfloat16, 0.01),
        (LINE, torch.float16, 0.01),
    ):
        policy = MixedPrecisionPolicy(torch.bfloat16, reduce_dtype=dtype)
        assert_as_plain(gradients, mesh, tolerance=tolerance, mp_policy=policy)


def test_divide_factors():
    """Gloo has no PREMUL_SUM, so the plain model divides by itself."""
    for mesh, factor in (LINE, 3.0), (LINE, float(size)), (GRID, 3.0):
        model, plain = sharded(mesh), sharded(mesh)
        for ours, theirs in zip(
            (*model.blocks, model), (*plain.blocks, plain), strict=True
        ):
            ours.set_gradient_divide_factor(factor)
            theirs.set_gradient_divide_factor(factor)
            theirs.set_force_sum_reduction_for_comms(True)
        with on_own_hosts():
            hook = register(model, "none")
        assert max(errors(gradients(model), gradients(plain)).values()) < 1e-5
        close(hook)


def test_shards_of_another_dimension():
    def place(parameter):
        return Shard(1) if parameter.shape[1:] == (WIDTH,) else None

    assert_as_plain(
        gradients, LINE, "int8, allgather=int8", 0.05, shard_placement_fn=place
    )


def test_a_buffer_that_the_program_fills():
    def fill(gradients, shard_dims, world_size):
        chunk_cat = partial(torch.ops.fsdp.chunk_cat, gradients, 0, world_size)
        return lambda buffer: chunk_cat(out=buffer.view(world_size, -1))

    def work(model):
        if hasattr(model, "set_reduce_scatter_input_fn"):  # PyTorch 2.13 lacks it
            model.set_reduce_scatter_input_fn(fill)
        return gradients(model)

    assert_as_plain(work)


def test_wrappers_stay_out_of_the_names():
    model = sharded()
    model.blocks[1] = torch.compile(model.blocks[1], backend="eager")
    wrapper = torch.compile(model, backend="eager")
    hook = register(wrapper, "none; blocks.1.down.weight: int8")
    with torch.compiler.set_stance("force_eager"):  # tracing takes seconds on each rank
        backward(wrapper, 1)
    assert hook.context.tensor_stats("blocks.1.down.weight").codec == "int8"
    close(hook)


def test_weights_are_gathered_in_8_bits_only_on_request():
    def gathered(model):
        model.blocks[1].unshard()
        whole = {n: p.detach().clone() for n, p in model.blocks[1].named_parameters()}
        model.blocks[1].reshard()
        return whole

    model, plain = sharded(reshard_after_forward=2), sharded()
    hook = register(model, "none")
    assert backward(model, 1) == backward(plain, 1)
    take_gradients(model)
    hook.set_options("none, allgather=int8; *.down.*: allgather=none")
    ours, exact = gathered(model), gathered(plain)
    for name, weight in exact.items():
        step = weight.abs().max() / 127 if name == "up.weight" else 0
        assert 0.4 * step <= (ours[name] - weight).abs().max() <= 0.51 * step, name
    assert same_everywhere(ours["up.weight"].numpy().tobytes())
    assert 1e-4 < max(errors(gradients(model), take_gradients(plain)).values()) < 0.05
    for kept, original in zip(model.parameters(), plain.parameters(), strict=True):
        assert torch.equal(kept.to_local(), original.to_local())
    close(hook)


def stateful(mesh, **keywords):
    model = sharded(mesh)
    with on_own_hosts():
        return model, register(model, "onebit", **keywords)


def assert_equal(first, second):
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_a_checkpoint_resumes_exactly():
    for mesh in LINE, GRID:
        (model, hook), (resumed, other) = stateful(mesh), stateful(mesh)
        gradients(model, 1)
        file = io.BytesIO()
        torch.save(hook.state_dict(), file)
        with raises(gsq.ArgumentError, "not what the hook's state_dict"):
            other.load_state_dict({})
        other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
        assert other.stats().state_bytes == hook.stats().state_bytes > 0
        assert_equal(gradients(model, 2), gradients(resumed, 2))
        close(hook)
        close(other)


def test_inf_in_one_shard_undoes_the_step_on_all():
    def spoil(gradient):
        gradient = gradient.clone()
        gradient[0] = torch.inf if is_last else gradient[0]
        return gradient

    scaler = mock.Mock(get_scale=lambda: 4.0)
    model, clean = sharded(GRID), sharded(GRID)
    both = [register(each, "onebit", scaler=scaler) for each in (model, clean)]
    for each in model, clean:
        gradients(each, 1, scale=4.0)
    block = model.blocks[1].down
    handle = block.register_forward_pre_hook(
        lambda layer, _: setattr(layer, "spoiling", layer.weight.register_hook(spoil))
    )
    spoilt = gradients(model, 2, scale=4.0)["blocks.1.down.weight"]
    assert allgather(bool(spoilt.isfinite().all())) == [False, True, False, True]
    handle.remove()
    block.spoiling.remove()
    assert_equal(gradients(model, 3, scale=4.0), gradients(clean, 3, scale=4.0))
    assert both[0].context.loss_scale == 4
    for hook in both:
        close(hook)


def test_adam_is_warned_of_onebit():
    model, hook = stateful(LINE)
    optimizer = torch.optim.AdamW(model.parameters())
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        gradients(model, 1)
        gradients(model, 2)
    assert sum(w.category is gsq.AccuracyWarning for w in seen) == (rank == 0), (
        optimizer
    )
    close(hook)


def test_allgather_without_shards_draws_a_warning():
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        model = nn.parallel.DistributedDataParallel(Block())
        register(model, "allgather=int8").context.close()
    assert sum("allgather does nothing" in str(w.message) for w in seen) == (rank == 0)


def test_report_only_changes_nothing_and_finds_the_error_and_the_late_rank():
    def whole(model):
        """Of two batches that are reduced together."""
        model.set_requires_gradient_sync(False)
        backward(model, 1)
        model.set_requires_gradient_sync(True)
        return torch.cat([g.flatten() for g in gradients(model, 2).values()])

    model, compressed, exact = sharded(), sharded(), whole(sharded())
    optimizer = torch.optim.SGD(model.parameters())
    hook = register(model, "rot1, report=only")
    for step in range(1, 5):
        if rank == 1 and step == 3:
            time.sleep(3)
        assert torch.equal(whole(model), exact)
    report = hook.report
    assert same_everywhere(report.to_json())
    assert report.optimizer == type(optimizer).__name__
    assert report.slowest_rank == 1 and report.straggler_share > report.network_share
    assert report.weights_share > 0
    own = register(compressed, "int8")
    error = errors({"all": whole(compressed)}, {"all": exact})["all"]
    (int8,) = (codec for codec in report.codecs if codec.options == "int8")
    assert abs(int8.error / error - 1) < 0.15, (int8, error)
    close(own)


def test_what_is_unsupported_says_so():
    model = sharded()
    with raises(gsq.ArgumentError, "'spare.weight' momentum, which .* FSDP2"):
        register(model, "dgc")
    with raises(gsq.ArgumentError, "report=only cannot measure FSDP2 with replicas"):
        register(sharded(GRID), "report=only")
    with raises(gsq.MismatchError, "rot2"):
        register(model, "rot2" if is_last else "rot4")
    hook = register(model, "rot4")
    with raises(gsq.ArgumentError, "registered already"):
        register(model, "rot4")
    with raises(gsq.MismatchError, "spare.weight"):
        backward(model, 1, spare=is_last)
    close(hook)


def test_modules_on_two_meshes_are_registered_one_by_one():
    model, plain = Network(), Network()
    for each in model, plain:
        fully_shard(each.blocks[0], mesh=GRID)
        fully_shard(each, mesh=LINE)
    with raises(gsq.ArgumentError, r"one mesh: 'blocks.0.\S*' has shards on"):
        register(model)
    both = register(model.blocks[0], "int8"), register(model, "none")
    found = errors(gradients(model), gradients(plain))
    assert (
        1e-3 < found.pop("blocks.0.down.weight") < 0.02 and max(found.values()) < 1e-5
    )
    for hook in both:
        close(hook)


def test_enable_registers_at_the_first_step():
    """Last, since every later model would be registered too."""
    plain, exact = gradients(sharded(GRID)), gradients(sharded())
    enable("int8")
    model = sharded(GRID)
    assert 1e-3 < errors(gradients(model), plain)["words.weight"] < 0.02
    assert hooks()[-1].context.tensor_stats("words.weight").codec == "int8"
    model = sharded()
    own = register(model, "int8")
    gradients(model)
    assert hooks()[-1] is own
    model = sharded()
    own = weakref.ref(register(model, "report=only"))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "gradsqueeze: the script registers")
        assert max(errors(gradients(model), exact).values()) == 0
    fully_shard(nn.Tanh(), mesh=LINE)(torch.ones(1))  # has nothing to register
    assert hooks()[-1] is own()


FOR_TWO = (
    "test_rules_choose_each_parameters_codec",
    "test_replicas_agree_and_a_host_scatters_exactly",
)
run(globals() if size == 4 else {name: globals()[name] for name in FOR_TWO})
dist.destroy_process_group()
