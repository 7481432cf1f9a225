"""torch.compile, GradScaler, FSDP2 and the frameworks, under `torchrun -m gradsqueeze -o int8`.

The argument is a folder that the ranks share.
"""

import sys
from pathlib import Path

import accelerate
import enable_cases
import framework_jobs as jobs
import torch
import torch.distributed as dist
from enable_cases import (
    DDP,
    batch,
    distance,
    enabled,
    error_of,
    error_of_a_step,
    flat,
    is_int8,
    is_same_everywhere,
    loss_of,
    network,
    package,
    warns,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.fsdp._fully_shard._fsdp_collectives import DefaultReduceScatter

folder = Path(sys.argv[1])
STATELESS, WITH_RESIDUALS = "int8", "int4"


def last_context():
    return package().hooks()[-1].context


def train_with(scaler, model, overflow_at):
    """The gradients of the last of three steps, without the scale."""
    optimizer = torch.optim.SGD(model.parameters(), 0)
    for step in 0, overflow_at, 1, 2:
        if step is not None:
            inputs = batch(max(step, 0))
            optimizer.zero_grad()
            scaler.scale(loss_of(model, inputs) * (1e38 if step < 0 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
    return flat(p.grad for p in model.parameters())


def test_no_scale_is_declared_without_an_enabled_scaler():
    with enabled(WITH_RESIDUALS):
        model = DDP(network())
    train_with(torch.amp.GradScaler("cpu", enabled=False), model, None)
    assert not last_context()._scale_is_declared


def test_residuals_follow_the_scaler_in_use():
    """Scales are powers of two, so a run with a skipped step must equal one with no scaler."""
    with enabled(WITH_RESIDUALS):
        plain, scaled = DDP(network()), DDP(network())
    expected = train_with(torch.amp.GradScaler("cpu", enabled=False), plain, None)
    idle = torch.amp.GradScaler("cpu", 4.0)
    scaler = torch.amp.GradScaler("cpu", 1024.0, growth_interval=1)
    assert torch.equal(train_with(scaler, scaled, overflow_at=-1), expected)
    assert (last_context().loss_scale, idle.get_scale()) == (2048, 4)


def test_compile_inside_and_outside():
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    class Own(torch.nn.Sequential):  # Dynamo starts no graph in PyTorch's own code
        def forward(self, inputs):
            return super().forward(inputs)

    inside = DDP(torch.compile(Own(*network()), backend=backend))
    outside = torch.compile(DDP(Own(*network())), backend=backend)
    for model in inside, outside:
        torch._dynamo.reset()
        graphs.clear()
        assert all(is_int8(error_of_a_step(model)) for _ in range(3))
        assert len(graphs) == 1
        assert "0.weight" in last_context().names()


def sharded(**settings):
    model, mesh = network(), init_device_mesh("cpu", (dist.get_world_size(),))
    for module in model[0], model:
        fully_shard(module, mesh=mesh, **settings)
    return model


def test_fsdp2_with_accumulation_after_an_evaluation():
    model = sharded()
    with torch.no_grad():
        model(batch(0))
    for step in range(2):
        model.set_requires_gradient_sync(step == 1)
        loss_of(model, batch(step)).backward()
    assert is_int8(error_of(model, steps=2))
    assert {"0.weight", "2.weight"} <= set(last_context().names())


def test_fsdp2_compiled_with_mixed_precision_and_a_scaler():
    policy = MixedPrecisionPolicy(torch.float16, reduce_dtype=torch.float32)
    model, scaler = sharded(mp_policy=policy), torch.amp.GradScaler("cpu", 256.0)
    compiled = torch.compile(model, backend="eager")
    scaler.scale(loss_of(compiled, batch(0))).backward()
    scaler.unscale_(torch.optim.SGD(model.parameters(), 0))
    assert is_int8(error_of(model))
    assert last_context().loss_scale == 256


def test_fsdp2_that_the_script_registers():
    model = sharded()
    package().register(model, "none")
    with warns("with 'none', so 'int8' is not used"):
        assert enable_cases.is_exact(error_of_a_step(model))


def test_fsdp2_with_a_reduce_scatter_of_the_script():
    class Own(DefaultReduceScatter):
        pass

    model = sharded()
    model[0].set_custom_reduce_scatter(Own())
    with warns("has a communication hook of its own"):
        assert enable_cases.is_exact(error_of_a_step(model))


def check_job(job, options):
    """Returns the weights. Half of the passes only accumulate, so they must send nothing."""
    with enabled(options):
        model, keeps_the_hook = job()
    weights, stats = flat(model.parameters()), last_context().stats()
    assert is_same_everywhere(weights)
    assert 0 < 3 * stats.sent_bytes < stats.plain_bytes or options == "none"
    del keeps_the_hook
    return weights, round(stats.plain_bytes / (4 * len(weights)))


def check_framework(job, start):
    """job(output, checkpoint) trains for 4 steps, with a checkpoint after 2."""

    def run(options, name, resume=None):
        paths = folder / job.__name__ / name, resume and folder / job.__name__ / resume
        weights, steps = check_job(lambda: job(*paths), options)
        assert steps == (2 if resume else 4), steps
        return weights - flat(start.parameters())

    exact, whole = run("none", "exact"), run(STATELESS, "whole")
    assert 1e-3 < distance(whole, exact) < 5e-2, distance(whole, exact)
    assert torch.equal(run(STATELESS, "resumed", "whole"), whole)
    return run


def test_trainer():
    run = check_framework(jobs.with_trainer, jobs.gpt())
    # The checkpoint lacks the residuals, so the run goes on from the same weights without them.
    whole = run(WITH_RESIDUALS, "residuals")
    assert 0 < distance(run(WITH_RESIDUALS, "resumed", "residuals"), whole) < 0.2


def test_accelerate():
    check_framework(jobs.with_accelerate, network())


def test_accelerate_saves_the_residuals_of_a_registered_hook():
    def keep(accelerator, model):
        accelerator.register_for_checkpointing(
            package().register(model, WITH_RESIDUALS)
        )

    def run(*paths):
        return check_job(lambda: jobs.with_accelerate(*paths, keep), WITH_RESIDUALS)[0]

    assert torch.equal(run(folder / "a", None), run(folder / "b", folder / "a"))


def test_lightning():
    check_framework(jobs.with_lightning, network())


if __name__ == "__main__":
    accelerate.PartialState(cpu=True)  # starts the process group
    enable_cases.run(vars(enable_cases))
    enable_cases.run(globals())
    enable_cases.finish()
    dist.destroy_process_group()
