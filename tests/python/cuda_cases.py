"""Python and the DDP hook on a real GPU, against the same calls on CPU tensors.

    mpirun -np 2 python3 tests/python/cuda_cases.py [--device DEVICE] [PART_OF_A_NAME...]

Both ranks use the one device, by default cuda:0. With --device cpu the file tests only itself.
Each case reports on its own, and the next one runs whatever became of it.
"""

import argparse
import faulthandler
import importlib.util
import io
import time
import traceback
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import gradsqueeze as gsq
import torch
import torch.distributed as dist
from cases import MPI, raises, rank, size, world
from gradsqueeze.torch import init_process_group, register
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("--device", type=torch.device, default="cuda:0")
parser.add_argument("names", nargs="*")
arguments = parser.parse_args()
DEVICE, CPU = arguments.device, torch.device("cpu")
ON_GPU = DEVICE.type == "cuda"
PATIENCE = 15  # seconds that a rank waits for one that has failed
WITH_KERNELS = "rot05 rot1 rot2 rot4 int8 int4 onebit fp16 bf16"
OTHERS = "none topk dgc powersgd"

control = world.Dup()
cases = {}


class Skipped(Exception):
    pass


class FailedElsewhere(Exception):
    pass


def case(function):
    cases[function.__name__] = function


def meet():
    """Ends the case here if it has ended on the other rank."""
    if not control.allreduce(True, MPI.LAND):
        raise FailedElsewhere


def check(condition, message):
    assert condition, message
    meet()


def check_same(got, wanted):
    check(got.keys() == wanted.keys(), (got.keys(), wanted.keys()))
    differing = []
    for name in wanted:
        a, b = (t[name].detach().cpu().contiguous() for t in (got, wanted))
        if not torch.equal(
            a.flatten().view(torch.uint8), b.flatten().view(torch.uint8)
        ):
            differing.append(f"{name} in {(a != b).sum()} of {a.numel()} values")
    check(not differing, f"differs from the CPU's: {differing}")


def check_close(got, wanted, tolerance):
    for name, value in wanted.items():
        error = ((got[name] - value).norm() / value.norm()).item()
        check(error < tolerance, f"{name} has a relative error of {error}")


def context(options):
    meet()
    return gsq.Context(world, f"{options}; timeout={PATIENCE}")


def noise(seed, shape=(300, 100), dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed * size + rank)
    return torch.randn(shape, generator=generator).to(dtype)


def on_device(tensors):
    return {name: tensor.to(DEVICE, copy=True) for name, tensor in tensors.items()}


def new_stream():
    return torch.cuda.Stream(DEVICE) if ON_GPU else None


@contextmanager
def using(stream):
    if stream is None:
        yield
    else:
        with torch.cuda.stream(stream):
            yield


def drain():
    if ON_GPU:
        torch.cuda.synchronize(DEVICE)


def dawdle():
    """Keeps the current stream busy for about 30 ms."""
    if ON_GPU:
        torch.cuda._sleep(50_000_000)


def written_late(values, stream):
    """A tensor that holds NaN until the stream gets to it."""
    source = values.to(DEVICE)
    target = torch.full_like(source, torch.nan)
    drain()

    def write():
        with using(stream):
            dawdle()
            target.copy_(source)

    return target, write


# ---- Contexts ----


@case
def use_on_the_cpu_does_not_start_cuda():
    with context("int8") as ctx:
        ctx.allreduce("w", noise(0))
    check(not torch.cuda.is_initialized(), "CUDA was initialised")


def codec_gives_the_cpus_bytes(codec):
    types = torch.float32, torch.bfloat16, torch.float16, torch.float64
    with context(codec) as gpu, context(codec) as cpu:
        for step in range(3):
            wanted = {str(dtype): noise(step, dtype=dtype) for dtype in types}
            wanted |= {"odd": noise(step, (5001,)), "small": noise(step, (7,))}
            wanted |= {"empty": noise(step, (0, 3))}
            got = on_device(wanted)
            got["host"], wanted["host"] = noise(step), noise(step)
            gpu.allreduce_many(got, "mean")
            cpu.allreduce_many(wanted, "mean")
            check_same(got, wanted)
        stats = gpu.tensor_stats("torch.float32")
        check(gpu.tensor_stats("host").memory == "host", "a host tensor is not 'host'")
        check((stats.memory != "host") == ON_GPU, stats)
        check(bool(stats.staged_because) == (stats.memory == "staged"), stats)
        if ON_GPU and codec in WITH_KERNELS.split():
            check(stats.memory == "gpu", f"staged because {stats.staged_because}")


for codec in f"{WITH_KERNELS} {OTHERS}".split():
    cases[f"{codec}_gives_the_cpus_bytes"] = partial(codec_gives_the_cpus_bytes, codec)


@case
def a_cpu_rank_and_a_gpu_rank_share_a_job_and_checkpoints():
    with context("onebit") as mixed, context("onebit") as cpu:
        for step in range(4):
            wanted = {"w": noise(step)}
            got = on_device(wanted) if rank == 0 else {"w": noise(step)}
            mixed.allreduce_many(got)
            cpu.allreduce_many(wanted)
            check_same(got, wanted)
            file = io.BytesIO()
            source, target = (mixed, cpu) if step % 2 else (cpu, mixed)
            source.save(file)
            target.load(io.BytesIO(file.getvalue()))


def follows_streams(call, streams):
    """`call` reduces a dict of tensors, each of which one of the streams is about to write."""
    with context("int8") as gpu, context("int8") as cpu:
        for step in range(3):  # the first allocates, which may wait by itself
            wanted = {f"w{i}": noise(10 * step + i) for i in range(len(streams))}
            late = list(map(written_late, wanted.values(), streams))
            got = {name: tensor for name, (tensor, _) in zip(wanted, late, strict=True)}
            meet()
            for _, write in late:
                write()
            call(gpu, got)
            with using(new_stream()):  # which has waited for nothing
                got = {name: tensor.cpu() for name, tensor in got.items()}
            cpu.allreduce_many(wanted)
            check_same(got, wanted)


@case
def the_default_stream_is_followed():
    follows_streams(gsq.Context.allreduce_many, [None])


@case
def the_current_stream_is_followed():
    stream = new_stream()

    def call(ctx, tensors):
        with using(stream):
            request = ctx.iallreduce_many(tensors)
        request.wait()

    follows_streams(call, [stream])


@case
def a_named_stream_is_followed():
    stream = new_stream()
    follows_streams(partial(gsq.Context.allreduce_many, stream=stream), [stream])


@case
def the_streams_of_array_interfaces_are_all_followed():
    def exported(tensor, stream):
        if not ON_GPU:
            return tensor
        handle = stream.cuda_stream if stream else 1
        interface = tensor.__cuda_array_interface__ | {"version": 3, "stream": handle}
        return SimpleNamespace(__cuda_array_interface__=interface)

    def call(ctx, tensors):
        arrays = map(exported, tensors.values(), streams)
        ctx.allreduce_many(zip(tensors, arrays, strict=True))

    streams = [new_stream(), None, new_stream()]
    follows_streams(call, streams)


@case
def a_request_keeps_its_memory_from_the_allocator():
    with context("int8") as gpu, context("int8") as cpu:
        wanted = {"dropped": noise(0), "kept": noise(1)}
        got = on_device(wanted)
        request = gpu.iallreduce_many(got)
        del got["dropped"]
        sevens = [torch.full((300, 100), 7.0, device=DEVICE) for _ in range(4)]
        request.wait()
        cpu.allreduce_many(wanted)
        check_same(got, {"kept": wanted["kept"]})
        check(all((t == 7).all() for t in sevens), "a new tensor was overwritten")


@case
def one_ranks_bad_tensor_is_refused_on_all():
    with context("int8") as ctx:
        tensor = noise(0).to(DEVICE)
        with raises(gsq.ArgumentError, "rank 1.*not contiguous"):
            ctx.allreduce("w", tensor.t() if rank == 1 else tensor)
        check_same({"w": tensor}, {"w": noise(0)})


# ---- The hook ----


class Product(nn.Module):
    """Its gradients are products of single values, so a GPU's have the CPU's bytes."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.last, self.extra = (nn.Parameter(torch.randn(256, 96)) for _ in range(2))
        self.columns = nn.Parameter(torch.randn(96, 256).t())

    def forward(self, x, extra=True):
        x = x * self.columns
        return ((x * self.extra if extra else x) * self.last).float().sum()


def wrapped(module, options, scaler=None, **settings):
    """With a group of its own, which a failure cannot leave out of step for the next case."""
    meet()
    group = dist.new_group(timeout=timedelta(seconds=PATIENCE))
    model = DDP(module, process_group=group, bucket_cap_mb=0.02, **settings)
    meet()
    if options:
        register(model, f"{options}; timeout={PATIENCE}", scaler=scaler)
    return model


def gradients(model, seed, scale=1, **arguments):
    like = model.module.last
    model.zero_grad()
    x = noise(seed, like.shape, like.dtype).to(like.device)
    (model(x, **arguments) * scale).backward()
    named = model.module.named_parameters()
    return {name: p.grad.clone() for name, p in named if p.grad is not None}


def hook_gives_the_cpus_bytes(options, dtype=torch.float32, side=False, **settings):
    stream = new_stream() if side else None
    cpu = wrapped(Product().to(dtype), options, **settings)
    with using(stream):
        module = Product().to(DEVICE, dtype)
        for parameter in module.parameters():
            parameter.register_hook(lambda _: dawdle() if side else None)
        gpu = wrapped(module, options, **settings)
        for seed in range(4):
            unused = settings.get("find_unused_parameters") and seed % 3 + rank > 1
            got, wanted = (gradients(m, seed, extra=not unused) for m in (gpu, cpu))
            check_same(got, wanted)


for name, (options, settings) in {
    "": ("rot1", {}),
    "_with_residuals": ("onebit", {"gradient_as_bucket_view": True}),
    "_when_staged": ("powersgd", {}),
    "_on_a_side_stream": ("onebit", {"side": True}),
    "_in_f16": ("int8", {"dtype": torch.float16}),
    "_in_bf16": ("int4", {"dtype": torch.bfloat16}),
    "_with_unused_parameters": ("onebit", {"find_unused_parameters": True}),
}.items():
    cases[f"the_hook_gives_the_cpus_bytes{name}"] = partial(
        hook_gives_the_cpus_bytes, options, **settings
    )


def perceptron():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 64)).to(DEVICE)


def train(model, batches, optimizer, scaler=None):
    """How far the weights moved."""
    start = {name: p.detach().clone() for name, p in model.named_parameters()}
    for batch in batches:
        optimizer.zero_grad()
        loss = model(batch.to(DEVICE)).float().square().mean()
        if scaler:
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        else:
            loss.backward()
            optimizer.step()
    return {name: p.detach() - start[name] for name, p in model.named_parameters()}


def check_replicas_agree(moved):
    values = [value.cpu().numpy().tobytes() for value in moved.values()]
    meet()
    check(all(other == values for other in control.allgather(values)), "ranks differ")


@case
def training_follows_plain_ddp():
    moved = {}
    for options in None, "none", "int8":
        model = wrapped(perceptron(), options)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        moved[options] = train(model, noise(0, (8, 32, 64)), optimizer)
    check_close(moved["none"], moved[None], 1e-4)
    check_close(moved["int8"], moved[None], 0.02)
    check_replicas_agree(moved["int8"])


def new_scaler():
    if not hasattr(torch.amp, "GradScaler"):
        raise Skipped("needs PyTorch 2.3")
    return torch.amp.GradScaler(DEVICE.type, init_scale=256, growth_interval=3)


@case
def a_grad_scaler_skips_one_ranks_overflow():
    batches, moved, scales = noise(0, (8, 32, 64)), {}, {}
    if rank == 1:
        batches[4, 0, 0] = torch.nan
    for options in None, "int4":
        scaler = new_scaler()
        model = wrapped(perceptron(), options, scaler)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        moved[options] = train(model, batches, optimizer, scaler)
        scales[options] = scaler.get_scale()
    check(scales == {None: 512, "int4": 512}, scales)
    check_close(moved["int4"], moved[None], 0.15)
    check_replicas_agree(moved["int4"])


@case
def uneven_inputs_under_join_with_a_grad_scaler():
    moved = {}
    for options in None, "int8":
        scaler = new_scaler()
        model = wrapped(perceptron(), options, scaler)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        start = {name: p.detach().clone() for name, p in model.named_parameters()}
        with model.join():
            train(model, noise(0, (2 + 5 * rank, 32, 64)), optimizer, scaler)
        moved[options] = {n: p.detach() - start[n] for n, p in model.named_parameters()}
    check_close(moved["int8"], moved[None], 0.02)


def table():
    torch.manual_seed(0)
    layers = nn.Embedding(64, 16, sparse=True), nn.Linear(16, 4)
    return nn.Sequential(*layers).to(DEVICE)


@case
def sparse_gradients_follow_plain_ddp():
    moved = {}
    for options in None, "none":
        model = wrapped(table(), options)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        moved[options] = train(model, [torch.arange(8) + 4 * rank] * 3, optimizer)
    check_close(moved["none"], moved[None], 1e-4)


@case
def momentum_reaches_weight_decay_and_sparse_gradients():
    moved = {}
    for options, momentum in (None, 0.9), ("none, momentum=0.9", 0):
        model = wrapped(table(), options)
        embedding, linear = (layer.parameters() for layer in model.module)
        groups = [{"params": embedding}, {"params": linear, "weight_decay": 0.1}]
        optimizer = torch.optim.SGD(groups, 0.01, momentum, foreach=False)
        moved[momentum] = train(model, [torch.arange(8) + 4 * rank] * 6, optimizer)
    check_close(moved[0], moved[0.9], 0.01)


# ---- Last, since it loads a second user of CUDA ----


@case
def cupy_arrays_are_reduced_after_their_stream():
    if not ON_GPU or not importlib.util.find_spec("cupy"):
        raise Skipped("needs a GPU and CuPy")
    import cupy

    def call(ctx, tensors):
        with stream:
            ctx.allreduce_many({name: cupy.asarray(t) for name, t in tensors.items()})

    cupy.cuda.Device(DEVICE.index or 0).use()
    stream = cupy.cuda.Stream(non_blocking=True)
    follows_streams(call, [torch.cuda.ExternalStream(stream.ptr, DEVICE)])
    with context("onebit") as gpu, context("onebit") as cpu:
        wanted = noise(0)
        array = cupy.asarray(wanted.numpy())
        gpu.allreduce("w", array, stream=cupy.cuda.get_current_stream())
        cpu.allreduce("w", wanted)
        check_same({"w": torch.from_numpy(array.get())}, {"w": wanted})


def outcome(name):
    try:
        cases[name]()
        meet()
    except Skipped as reason:
        return f"skipped ({reason})"
    except FailedElsewhere:
        return "FAILED"
    except Exception:  # noqa: BLE001 - it is reported, and the next case runs
        print(f"rank {rank}, {name}:\n{traceback.format_exc()}", flush=True)
        control.allreduce(False, MPI.LAND)
        return "FAILED"
    return "ok"


def main():
    faulthandler.enable()
    torch.set_num_threads(1)
    init_process_group()
    failures = 0
    for name in cases:
        if arguments.names and not any(part in name for part in arguments.names):
            continue
        faulthandler.dump_traceback_later(4 * PATIENCE, exit=True)
        start, result = time.monotonic(), outcome(name)
        failures += result == "FAILED"
        if rank == 0:
            print(f"{result} {name} ({time.monotonic() - start:.1f} s)", flush=True)
    if rank == 0:
        print(f"{failures} failed" if failures else "all cases passed", flush=True)
    control.barrier()
    if failures:  # its contexts may be out of step, and could not be closed
        world.Abort(1)


main()
