import array
import gc
import io
import os
import tempfile
import threading
import warnings
import weakref
from contextlib import suppress
from pathlib import Path
from unittest import mock

import gradsqueeze as gsq
import numpy as np
from cases import MPI, is_last, raises, rank, run, same_everywhere, size, world


def noise(seed, shape=(80, 100), dtype=np.float32):
    return np.random.default_rng([seed, rank]).standard_normal(shape).astype(dtype)


def exact_sum(values):
    return world.allreduce(values.astype(np.float64))


def reduced(context, seed):
    values = noise(seed)
    context.allreduce("w", values)
    return values


def test_exact_sums_of_every_type_and_shape():
    with gsq.Context() as context:
        for dtype, tolerance in (
            (np.float64, 1e-14),
            (np.float32, 1e-6),
            (np.float16, 4e-3),
        ):
            for shape in (), (0, 3), (7,), (2,) * 8, (80, 100):
                for op, divisor in ("sum", 1), ("mean", size):
                    values = noise(1, shape, dtype)
                    wanted = exact_sum(values) / divisor
                    context.allreduce(None, values, op)
                    assert np.allclose(values, wanted, rtol=0, atol=tolerance)
        plain = array.array("f", [rank + 1])
        context.allreduce(None, plain)
        assert plain[0] == size * (size + 1) / 2


def test_rules_and_statistics_follow_names():
    with gsq.Context(world, "int8; *.é: powersgd, rank=2") as context:
        model = {"a": noise(1), "b.é": noise(2)}
        wanted = exact_sum(model["a"])
        context.allreduce_many(model)
        assert 0 < np.linalg.norm(model["a"] - wanted) < 0.02 * np.linalg.norm(wanted)
        assert np.linalg.matrix_rank(model["b.é"], tol=1e-3) == 2
        assert same_everywhere(model["a"].tobytes())
        assert context.names() == ["a", "b.é"]
        stats, total = context.tensor_stats("b.é"), context.stats()
        assert (stats.codec, stats.count, stats.input_bytes) == (
            "powersgd",
            8000,
            32000,
        )
        assert stats.residual_norm > 1 and np.isnan(stats.largest)
        assert (total.calls, total.tensors, total.input_bytes) == (1, 2, 64000)
        assert 0 < total.seconds < 100
        context.set_loss_scale(4)
        context.set_options("onebit")
        context.allreduce("a", model["a"])
        assert context.tensor_stats("a").codec == "onebit"
        context.forget("a")
        assert context.names() == ["b.é"]


def test_aliases_and_skipped_steps():
    with (
        gsq.Context(world, "b: onebit") as context,
        gsq.Context(world, "onebit") as twin,
    ):
        context.add_alias("w", "b")
        context.set_loss_scale(1)
        assert (reduced(context, 1) == reduced(twin, 1)).all()
        context.end_step()
        reduced(context, 2)
        context.end_step(skipped=True)
        assert (reduced(context, 3) == reduced(twin, 3)).all()
        context.set_loss_scale(4)
        assert context.loss_scale == 4


def test_a_split_communicator():
    part = world.Split(rank % 2)
    with gsq.Context(part) as context:
        values = np.ones(1)
        context.allreduce(None, values)
        assert values[0] == part.size == context.size


def test_one_ranks_bad_array_is_named_on_all():
    read_only = noise(1)
    read_only.flags.writeable = False
    unaligned = np.frombuffer(bytearray(41), np.float32, offset=1)
    bad = [
        (noise(1)[:, ::2], "not contiguous"),
        (noise(1).T, "not contiguous"),
        (read_only, "read-only"),
        (b"12345678", "read-only"),
        (noise(1, dtype=np.int32), "int32"),
        (noise(1, dtype=">f4"), ">f4"),
        ([1.0], "list, not an array"),
        (noise(1, (1,) * 9), "9 dimensions"),
        (unaligned, "not aligned"),
    ]
    with gsq.Context() as context:
        calls = context.allreduce_many, lambda t: context.iallreduce_many(t).wait()
        for culprit, why in bad:
            for call in calls:
                good = noise(2)
                with raises(gsq.ArgumentError, f"rank {size - 1}.*'fc.weight'.*{why}"):
                    call({"good": good, "fc.weight": culprit if is_last else noise(1)})
                assert (good == noise(2)).all()
        assert same_everywhere(reduced(context, 1).tobytes())


def test_one_ranks_other_mistakes_reach_all():
    with gsq.Context() as context:
        for call, good, bad, why in [
            (lambda op: context.allreduce("w", noise(1), op), "sum", "max", "op must"),
            (lambda name: context.allreduce(name, noise(1)), "w", "w\0", "NUL"),
            (lambda name: context.allreduce(name, noise(1)), "w", 7, "a name must"),
            (context.allreduce_many, {}, [noise(1)], "pairs"),
            (context.allreduce_many, {}, 7, "not iterable"),
            (context.set_loss_scale, 2, "big", "big"),
            (context.set_options, "int8", 8, "options must"),
        ]:
            with raises(gsq.ArgumentError, why):
                call(bad if is_last else good)
        with raises(gsq.MismatchError, "'w'"):
            context.allreduce("w", noise(1, (3 + is_last,)))
    with raises(gsq.ArgumentError, "closed"):
        context.stats()
    with raises(gsq.OptionError, "int8"):
        gsq.Context(world, "codec=itn8")
    with raises(gsq.ArgumentError, ""):
        gsq.Context(world, 8 if is_last else None)
    with raises(gsq.ArgumentError, "communicator"):
        gsq.Context("int8")
    with raises(gsq.ArgumentError, "MPI_COMM_NULL"):
        gsq.Context(MPI.COMM_NULL)


def test_a_request_holds_its_arrays_until_it_ends():
    context = gsq.Context()
    first, second = noise(1), noise(2)
    wanted, alive = exact_sum(first), weakref.ref(second)
    request = context.iallreduce_many([(None, first)])
    forgotten = weakref.ref(context.iallreduce_many({"second": second}))
    del second
    gc.collect()
    assert alive() is not None
    while not request.test():
        pass
    assert np.allclose(first, wanted, atol=1e-5)
    kept = forgotten()
    context.close()
    kept.wait()
    context.close()
    assert alive() is None


def is_kept_after(call, error):
    """Whether an array outlives a call that fails. The collector is off, so a cycle shows."""
    values = noise(1)
    alive = weakref.ref(values)
    gc.disable()
    try:
        call(values)
    except error:
        del values
    else:
        raise AssertionError(f"no {error}")
    kept = alive() is not None
    gc.enable()
    return kept


def test_a_failed_call_lets_go_of_its_arrays():
    class Broken(io.RawIOBase):
        def __init__(self, values):
            self.values = values

    def interrupted(values):
        yield "w", values
        raise KeyboardInterrupt

    with gsq.Context() as context:
        for call in context.allreduce_many, lambda t: context.iallreduce_many(t).wait():
            for tensors, error in [
                (lambda v: {"w": v, "bad": [] if is_last else noise(1)}, gsq.Error),
                (lambda v: {"w": v, "same memory": v}, gsq.ArgumentError),
                (lambda v: {f"w{rank}": v}, gsq.MismatchError),
                (lambda v: (("w", v) if i else 1 / i for i in (1, 0)), gsq.Error),
                (interrupted, KeyboardInterrupt),
            ]:
                assert not is_kept_after(lambda v, c=call, t=tensors: c(t(v)), error)
        assert not is_kept_after(lambda v: context.save(Broken(v)), gsq.FileError)
        assert not context._requests


def test_a_launcher_that_mpi_does_not_know_is_warned_of():
    alone = MPI.COMM_SELF.Dup()

    def complaints(comm=alone, **variables):
        with (
            mock.patch.dict(os.environ, variables, clear=True),
            mock.patch.object(MPI, "COMM_WORLD", alone),
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("always")
            gsq.Context(comm).close()
        return " ".join(str(warning.message) for warning in caught)

    srun = {"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4"}
    assert "SLURM_STEP_NUM_TASKS is 4" in complaints(**srun)
    assert "WORLD_SIZE is 2" in complaints(WORLD_SIZE="2")
    assert "PMI_SIZE is 2" in complaints(PMI_SIZE="2")
    assert not complaints(MPI.COMM_SELF, **srun)
    assert not complaints(SLURM_NTASKS="4")  # a batch script
    assert not complaints(OMPI_COMM_WORLD_SIZE="1", **srun)  # mpirun -np 1
    assert not complaints(SLURM_PTY_PORT="1234", SLURM_PROCID="0", **srun)  # a shell
    assert complaints(SLURM_PTY_PORT="1234", SLURM_PROCID="1", **srun)


def test_ranks_that_a_task_of_srun_spawns_stay_out_of_mpi():
    task = {"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "2"}
    with (
        mock.patch.dict(os.environ, task, clear=True),
        mock.patch.object(MPI, "COMM_WORLD", MPI.COMM_SELF),
    ):
        assert gsq._launcher.uses_mpi(2) and not gsq._launcher.uses_mpi(16)


def test_a_waiting_call_releases_the_gil():
    """The other ranks join only after rank 0's main thread has run during the call."""
    with gsq.Context() as context:
        values, calling = np.ones(1), threading.Event()

        def tensors():
            yield None, values
            calling.set()

        thread = threading.Thread(target=context.allreduce_many, args=[tensors()])
        if rank == 0:
            thread.start()
            calling.wait()
            thread.join(0.05)
        world.barrier()
        if rank != 0:
            thread.start()
        thread.join()
        assert values[0] == size


def test_checkpoints_continue_the_run():
    folder = tempfile.TemporaryDirectory()
    path, stream = Path(folder.name, "state"), io.BytesIO()
    with gsq.Context(world, "onebit") as context:
        reduced(context, 1)
        context.step = 2**40
        context.save(path)
        context.save(stream if rank == 0 else None)
        stream.write(b"weights")
        wanted = reduced(context, 2)
    stream.seek(0)
    for source in os.fspath(path), stream:
        with gsq.Context(world, "onebit") as context:
            assert (reduced(context, 2) != wanted).any()
            context.load(source)
            assert context.step == 2**40
            assert (reduced(context, 2) == wanted).all()
    assert stream.read() == b"weights"
    folder.cleanup()
    with gsq.Context() as context:
        with raises(gsq.FileError, "state"):
            context.load(path)
        with raises(gsq.FormatError, ""):
            context.load(io.BytesIO(stream.getvalue()[:100]))
        for unusable in io.StringIO(), None:
            with raises(gsq.FileError, ""):
                context.save(unusable)


def test_after_a_timeout_only_the_arrays_that_mpi_may_hold_stay():
    """Last, since it abandons messages."""
    context = gsq.Context(world, "timeout=0.2")
    blocking = lambda v: context.allreduce("w", v)
    if rank == 0:  # the others are late
        assert is_kept_after(blocking, gsq.TimedOutError)
        for call in blocking, lambda v: context.iallreduce_many({"w": v}).wait():
            assert not is_kept_after(call, gsq.TimedOutError)
    world.barrier()
    with suppress(gsq.Error):
        context.close()


def test_shards_are_scattered_and_gathered():
    with gsq.Context(options="int8; exact: none; w: allgather=int8") as context:
        whole, own = noise(1), context.own_rows(80)
        wanted, shard = exact_sum(whole), np.empty_like(whole[own])
        context.reduce_scatter("w", whole, shard, "mean")
        assert 0 < abs(shard - wanted[own] / size).max() < 0.02
        context.allgather("w", whole, shard)
        assert 0 < abs(whole[own] - shard).max() < 0.02
        assert abs(whole - wanted / size).max() < 0.04
        assert same_everywhere(whole.tobytes())

        whole, rows = noise(1), [0] * (size - 1) + [80]
        tensors = [("exact", whole, whole[: 80 * is_last], rows)]
        context.ireduce_scatter_many(tensors).wait()
        context.iallgather_many(tensors).wait()
        assert np.allclose(whole, wanted, rtol=0, atol=1e-6)


def test_a_bad_shard_on_one_rank_raises_on_all():
    with gsq.Context() as context:
        whole = noise(1)
        shard = whole[context.own_rows(80)].copy()
        for bad, pattern in (
            (("w", whole, shard[1:]), r"'w' has a shard of \d+ elements, but needs"),
            (("w", whole, shard.astype(np.float64)), "shard of another type"),
            (("w", whole, shard, [80]), f"needs {size} counts of rows"),
            (("w", whole), "tuples of name, whole array and shard"),
        ):
            tensors = [bad if is_last else ("w", whole, shard)]
            with raises(gsq.ArgumentError, pattern):
                context.reduce_scatter_many(tensors)
            with raises(gsq.ArgumentError, pattern):
                context.iallgather_many(tensors).wait()
        assert (whole == noise(1)).all()


run(globals())
