"""Plain DDP under `python -m gradsqueeze -o int8`, with any PyTorch.

Run alone, it spawns two ranks. framework_cases.py runs the same cases under torchrun.
"""

import copy
import gc
import sys
import tempfile
import warnings
import weakref
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel as DDP


def package():
    """Imported late, since an unchanged script does not import it at all."""
    import gradsqueeze.torch

    return gradsqueeze.torch


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 64))


def batch(step, rank=None):
    seed = 100 * step + (dist.get_rank() if rank is None else rank)
    return torch.randn(8, 64, generator=torch.Generator().manual_seed(seed))


def loss_of(model, inputs):
    return (model(inputs).float() - inputs).square().mean()


def flat(tensors):
    whole = (t.full_tensor() if hasattr(t, "full_tensor") else t for t in tensors)
    return torch.cat([tensor.detach().flatten() for tensor in whole])


def is_same_everywhere(values):
    first = values.clone()
    dist.broadcast(first, 0)
    return torch.equal(first, values)


def distance(values, exact):
    return float((values - exact).norm() / exact.norm())


def error_of(model, steps=1):
    """Of the gradients, against this process's own mean over all ranks' batches."""
    exact, ranks = network(), dist.get_world_size()
    for step in range(steps):
        for rank in range(ranks):
            (loss_of(exact, batch(step, rank)) / ranks).backward()
    gradients = flat(p.grad for p in model.parameters())
    assert is_same_everywhere(gradients)
    return distance(gradients, flat(p.grad for p in exact.parameters()))


def error_of_a_step(model):
    model.zero_grad()
    loss_of(model, batch(0)).backward()
    return error_of(model)


def is_exact(error):
    return error < 1e-6


def is_int8(error):
    return 1e-3 < error < 2e-2


@contextmanager
def warns(*patterns):
    """On rank 0 only."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    own = [str(w.message) for w in caught if str(w.message).startswith("gradsqueeze")]
    assert len(own) == (len(patterns) if dist.get_rank() == 0 else 0), own
    assert all(pattern in text for pattern, text in zip(patterns, own)), own


@contextmanager
def enabled(options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "gradsqueeze: the script calls enable")
        package().enable(options)
    yield
    package().enable("int8")


def test_an_unchanged_script_is_compressed():
    assert "gradsqueeze" not in sys.modules
    model = DDP(network())
    with warns():
        assert is_int8(error_of_a_step(model))
    assert len(package().hooks()) == 1


def test_enable_holds_for_later_models_and_their_copies():
    earlier = DDP(network())
    with warns("calls enable('none'), so 'int8' is not used"):
        package().enable("none")
    later = DDP(network())
    package().enable("int8")
    assert is_exact(error_of_a_step(later))
    assert is_int8(error_of_a_step(earlier))
    assert is_int8(error_of_a_step(copy.deepcopy(earlier)))


def test_accumulation_and_a_direct_call_of_forward():
    model = DDP(network())
    with model.no_sync():
        loss_of(model.forward, batch(0)).backward()
    loss_of(model.forward, batch(1)).backward()
    assert is_int8(error_of(model, steps=2))


def test_one_rank_evaluates_first():
    model = DDP(network())
    if dist.get_rank() == 0:
        with torch.no_grad():
            model(batch(0))
    assert is_int8(error_of_a_step(model))


def test_a_rank_joins_without_any_batch():
    model, exact = DDP(network()), network()
    with model.join():
        if dist.get_rank() == 0:
            loss_of(model, batch(0)).backward()
    if dist.get_rank() == 0:
        (loss_of(exact, batch(0)) / dist.get_world_size()).backward()
        assert is_int8(distance(model.module[0].weight.grad, exact[0].weight.grad))


def test_a_hook_of_the_script_stays():
    model = DDP(network())
    model.register_comm_hook(None, allreduce_hook)
    with warns("Sequential has a communication hook of its own"):
        assert is_exact(error_of_a_step(model))
        assert is_exact(error_of_a_step(model))


def test_the_script_registers_by_itself():
    other, same = DDP(network()), DDP(network())
    hooks = [package().register(other, "none"), package().register(same, "int8")]
    with warns("registers Sequential with 'none', so 'int8' is not used"):
        assert is_exact(error_of_a_step(other))
        assert is_int8(error_of_a_step(same))
    assert package().hooks()[-2:] == hooks


def test_a_report():
    with enabled("report=only"):
        model = DDP(network())
    assert all(is_exact(error_of_a_step(model)) for _ in range(5))
    assert package().hooks()[-1].report.ranks == 2


def test_a_dropped_model_is_freed():
    model = DDP(network())
    error_of_a_step(model)
    gone = weakref.ref(model), weakref.ref(package().hooks()[-1])
    del model
    gc.collect()
    assert [each() for each in gone] == [None, None]


def test_bad_options_never_train():
    with enabled("rot3"):
        model = DDP(network())
    for _ in range(2):
        try:
            model(batch(0))
        except sys.modules["gradsqueeze"].OptionError as error:
            assert "rot3" in str(error)
        else:
            raise AssertionError("no error")


def run(namespace):
    for name, case in list(namespace.items()):
        if name.startswith("test_"):
            case()
            dist.barrier()
            if dist.get_rank() == 0:
                print("ok", name, flush=True)


def finish():
    if dist.get_rank() == 0:
        print("all cases passed", flush=True)


def spawned(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    run(globals())
    finish()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(spawned, (scratch,), nprocs=2)
