"""On 3 ranks under torchrun. group_cases.py compares the bytes with MPI's."""

import os
import socket
import sys
import threading
import time
import warnings
from datetime import timedelta
from pathlib import Path
from unittest import mock

sys.modules["mpi4py"] = None  # importing it now fails

import gradsqueeze as gsq
import torch
import torch.distributed as dist
from cases import allgather, is_last, raises, rank, run, same_everywhere, size
from gradsqueeze import _address, _group, _rendezvous
from gradsqueeze.torch import init_process_group, register
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

WIDTH = 256


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH))


def gradient(model, seed):
    model.zero_grad()
    torch.manual_seed(seed * size + rank)
    model(torch.randn(2, WIDTH)).square().mean().backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def hooked(options, **settings):
    model = DDP(network(), bucket_cap_mb=0.1, **settings)
    return model, register(model, options)


LAYOUTS = "topology=flat", f"host={rank // 2}", "host=0"


def test_exact_gradients_are_ddps():
    exact = gradient(DDP(network()), 1)
    for layout in LAYOUTS:
        model, hook = hooked(f"none, {layout}")
        torch.testing.assert_close(gradient(model, 1), exact, rtol=1e-5, atol=1e-8)
        hook.context.close()


def test_every_kind_of_codec_gives_all_ranks_the_same_gradients():
    exact = gradient(DDP(network()), 1)
    for turn, codec in enumerate(
        ["int8", "rot1", "topk", "dgc", "powersgd", "adaptive", "auto"]
    ):
        model, hook = hooked(f"{codec}, {LAYOUTS[turn % 2]}")
        for _ in range(2):
            result = gradient(model, 1)
        assert same_everywhere(result.numpy().tobytes()), codec
        # An unrelated vector of this length would have a cosine of about 0.003.
        assert torch.cosine_similarity(result, exact, 0) > 0.1, codec
        stats = hook.stats()
        assert stats.input_bytes == 2 * 4 * len(exact)
        assert codec == "auto" or stats.sent_bytes < stats.plain_bytes / 1.9, codec
        hook.context.close()


def test_rules_and_checkpoints_work():
    options = "onebit; 2.weight: codec=topk"
    (model, hook), (resumed, other) = hooked(options), hooked(options)
    gradient(model, 0)
    other.load_state_dict(hook.state_dict())
    assert torch.equal(gradient(resumed, 1), gradient(model, 1))
    codecs = [hook.context.tensor_stats(f"{i}.weight").codec for i in (0, 2)]
    assert codecs == ["onebit", "topk"]
    hook.context.close()
    other.context.close()


def test_ranks_that_differ_get_an_error_and_keep_no_threads():
    threads = threading.active_count()
    with raises(gsq.MismatchError, "rank 0 has .*int8.*, but rank 2 has .*int4"):
        hooked("int4" if is_last else "int8")
    with raises(gsq.OptionError, "rank 2: .*nonsense"):
        hooked("nonsense" if is_last else "int8")
    model = DDP(network())
    with raises(gsq.ArgumentError, "rank 2: .*wrap it in DistributedDataParallel"):
        register(model.module if is_last else model)
    assert threading.active_count() == threads


def test_only_the_ranks_of_a_subgroup_call():
    pair, last = dist.new_group([0, 1]), dist.new_group([2])
    model = DDP(nn.Linear(1, 1), process_group=last if is_last else pair)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        hook = register(model)
    assert any("does nothing" in str(warning.message) for warning in said) == is_last
    model(torch.tensor([float(rank)])).backward()
    assert model.module.weight.grad.item() == (2 if is_last else 0.5)
    hook.context.close()
    model = DDP(nn.Linear(1, 1), process_group=model.process_group)
    with raises(gsq.ArgumentError, r"has the ranks \[0, 1\], but comm has \[0, 1, 2\]"):
        register(model, comm=dist.group.WORLD)


def test_requests_do_not_interleave_with_the_trainers_collectives():
    with gsq.Context(options="none, topology=flat") as context:
        assert (context.rank, context.size) == (rank, size)
        ours, theirs = torch.full((1 << 20,), rank + 1.0), torch.ones(1000)
        if is_last:
            dist.all_reduce(theirs)
        request = context.iallreduce_many({"w": ours})
        if not is_last:
            dist.all_reduce(theirs)
        request.wait()
        assert (ours == 6).all() and (theirs == 3).all()


def test_the_ranks_of_a_host_share_memory_that_has_no_name():
    with gsq.Context(dist.group.WORLD):
        maps = Path("/proc/self/maps").read_text().splitlines()
    [window] = [line for line in maps if "/dev/shm/gradsqueeze-" in line]
    assert window.endswith("(deleted)")


def test_under_nccl_a_host_whose_name_is_loopback_listens_on_its_route():
    """Loopback addresses stand for the hosts' own. Rank 0 has a route only to the others."""
    own, store = f"127.0.0.{rank + 2}", dist.distributed_c10d._get_default_store()
    routes = {"master": own} if rank else {"127.0.0.3": own}
    with (
        mock.patch.dict("os.environ", MASTER_ADDR="master"),
        mock.patch("torch.distributed.get_backend", return_value="nccl"),
        mock.patch.object(
            _address, "_address_towards", lambda host: routes.get(host, "")
        ),
    ):
        os.environ.pop("GLOO_SOCKET_IFNAME", None)
        assert _address.better_address(dist.group.WORLD, store) == own
        with gsq.Context(dist.group.WORLD, "topology=flat") as context:
            context.allreduce(None, total := torch.ones(1))
            sockets = Path("/proc/net/tcp").read_text()
    assert total == size
    is_used = f" {int.from_bytes(socket.inet_aton(own), sys.byteorder):08X}:" in sockets
    # One rank only dials, and older versions of Gloo stop listening once all have connected.
    assert sum(allgather(is_used)) >= size - 1


def switches():
    """How often the threads that carry frames have woken."""
    ours = [t.native_id for t in threading.enumerate() if t.name == "gradsqueeze"]
    assert len(ours) == 2 * (size - 1)
    lines = [Path(f"/proc/self/task/{t}/status").read_text() for t in ours]
    return [text[text.index("voluntary_ctxt_switches") :] for text in lines]


def test_ranks_meet_after_a_restart_that_only_some_came_before():
    for came in 0, size - 1:
        if rank == came:
            _rendezvous._count_arrival(_rendezvous._name_of(list(range(size))), rank)
        with gsq.Context(dist.group.WORLD) as context:
            context.allreduce(None, ones := torch.ones(1))
        assert ones == size


def test_an_idle_context_sleeps():
    with gsq.Context(dist.group.WORLD, "topology=flat") as context:
        context.allreduce("w", torch.ones(1 << 16))
        before, tries = None, 100
        while before != (before := switches()):
            assert (tries := tries - 1)
            time.sleep(0.2)
        dist.barrier()


def test_a_timeout_names_the_rank_that_is_missing():
    context = gsq.Context(dist.group.WORLD, "timeout=1, topology=flat")
    let_the_last_rank_be_late(context, gsq.MPIError, "rank [01] has left")


def test_the_timeout_is_the_process_groups_by_default():
    assert _group.timeout_of(dist.new_group(timeout=timedelta(seconds=777))) == 777
    with mock.patch.object(_group, "timeout_of", return_value=1.0):
        context = gsq.Context(dist.group.WORLD)
    either = "rank [01] has left|ranks 0-1 have not arrived"
    let_the_last_rank_be_late(context, gsq.Error, either)


def let_the_last_rank_be_late(context, its_error, its_message):
    if not is_last:
        with raises(gsq.Error, "rank 2 has not arrived|rank [01] has left"):
            context.allreduce(None, torch.ones(1))
    dist.barrier()
    if is_last:
        with raises(its_error, its_message):
            for _ in range(2):
                context.allreduce(None, torch.ones(1))
    context.close()


init_process_group()
run(globals())
