"""GPU arrays over the mock driver, whose streams run as late as CUDA allows."""

import ctypes
import os
import sys
import threading
from ctypes import byref, c_bool, c_size_t, c_uint64, c_void_p
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import gradsqueeze as gsq
import numpy as np
from cases import is_last, raises, rank, run, world

HAS_KERNELS = os.environ["NVCC"] != "no"
MOCK = str(Path(os.environ["top_builddir"], "tests/gpu/mock/libcuda.so.1").resolve())
SHAPE = (50, 100)


class Controls(ctypes.Structure):
    """The start of tests/gpu/mock/controls.h."""

    _fields_ = (
        ("allocations_until_failure", c_size_t),
        ("work_until_failure", c_size_t),
        ("failed", c_bool),
        ("skips_kernels", c_bool),
        ("initialised", c_bool),
    )


def controls():
    return Controls.in_dll(ctypes.CDLL(MOCK), "mock_cuda")


def cuda(function, *arguments):
    assert getattr(ctypes.CDLL(MOCK), function)(*arguments) == 0, function


def use_gpu(ordinal):
    context = c_void_p()
    cuda("cuInit", 0)
    cuda("cuDevicePrimaryCtxRetain", byref(context), ordinal)
    cuda("cuCtxSetCurrent", context)


def new_stream():
    stream = c_void_p()
    cuda("cuStreamCreateWithPriority", byref(stream), 1, 0)
    return stream.value


def copy(to, source, size, stream):
    cuda("cuMemcpyAsync", *map(c_uint64, (to, source, size)), c_void_p(stream))


class GpuArray:
    """It holds NaN until someone waits for the stream `on`."""

    def __init__(self, values, on=1, allocator="cuMemAlloc", **entries):
        self.values, address = values.copy(), c_uint64()
        if values.size:
            cuda(allocator, byref(address), c_size_t(values.nbytes), 0)
            copy(address.value, self.values.ctypes.data, values.nbytes, on)
        self.address = address.value
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": values.shape,
            "typestr": values.dtype.str,
            "data": (self.address, False),
            "stream": on,
        } | entries
        if entries.get("version") == 2:
            del self.__cuda_array_interface__["stream"]

    def get(self):
        """On a stream of its own, which waits for nothing."""
        result, stream = np.empty_like(self.values), new_stream()
        if result.size:
            copy(result.ctypes.data, self.address, result.nbytes, stream)
        cuda("cuStreamSynchronize", c_void_p(stream))
        cuda("cuStreamDestroy", c_void_p(stream))
        return result


def noise(seed, shape=SHAPE, dtype=np.float32):
    return np.random.default_rng([seed, rank]).standard_normal(shape).astype(dtype)


def assert_as_on_the_host(make_arrays, call=gsq.Context.allreduce_many, codec="int8"):
    """Returns the statistics of each name."""
    with gsq.Context(world, codec) as gpu, gsq.Context(world, codec) as host:
        for step in range(2):
            arrays = make_arrays(step)
            wanted = {n: getattr(a, "values", a).copy() for n, a in arrays.items()}
            call(gpu, arrays)
            host.allreduce_many(wanted)
            for name, array in arrays.items():
                got = array.get() if isinstance(array, GpuArray) else array
                assert got.tobytes() == wanted[name].tobytes(), name
        return {name: gpu.tensor_stats(name) for name in arrays}


def test_host_arrays_neither_load_nor_start_the_driver():
    claimed = {"version": 3, "shape": (1,), "typestr": "<f4", "data": (4096, False)}
    for loaded in False, True:
        assert not loaded or not controls().initialised
        with gsq.Context() as context:
            context.allreduce("w", noise(0), stream=0)
            assert context.tensor_stats("w").memory == "host"
            with raises(gsq.ArgumentError, "driver does not know"):
                context.allreduce(
                    "w", SimpleNamespace(__cuda_array_interface__=claimed)
                )
        assert (MOCK in Path("/proc/self/maps").read_text()) == loaded
    assert not controls().initialised
    use_gpu(0)


def test_gpu_and_host_arrays_in_one_call():
    def arrays(step):
        types = np.float16, np.float32, np.float64
        return {t.__name__: GpuArray(noise(step, dtype=t)) for t in types} | {
            "host": noise(step),
            "on one rank": GpuArray(noise(step)) if is_last else noise(step),
            "managed": GpuArray(noise(step), allocator="cuMemAllocManaged"),
            "scalar": GpuArray(noise(step, ())),
            "empty": GpuArray(noise(step, (0, 3)), strides=(0, 0)),
            "strides": GpuArray(noise(step, (5, 1, 2)), strides=(8, 99, 4)),
        }

    stats = assert_as_on_the_host(arrays, codec="onebit")
    assert (stats["host"].memory, stats["host"].staged_because) == ("host", "")
    assert stats["float32"].memory == ("gpu" if HAS_KERNELS else "staged")
    assert stats["float64"].memory == "staged" and stats["float64"].staged_because


def test_bfloat16_is_known_by_the_arrays_own_type():
    with gsq.Context() as context:
        array = GpuArray(np.full(3, 0x3F80, np.uint16), typestr="<V2")
        with raises(gsq.ArgumentError, "V2"):
            context.allreduce(None, array)
        array.dtype = "bfloat16"
        context.allreduce(None, array)
        assert array.get().tolist() == [0x4000] * 3  # 1 + 1


def test_every_stream_that_arrays_name_is_followed():
    def arrays(step):
        streams = new_stream(), new_stream(), 1, new_stream()
        return {
            f"w{i}": GpuArray(noise(step + i), s) for i, s in enumerate(streams)
        } | {"pinned": GpuArray(noise(step), new_stream(), "cuMemHostAlloc")}

    def from_a_thread_with_no_context(context, tensors):
        requests = []
        thread = threading.Thread(
            target=lambda: requests.append(context.iallreduce_many(tensors))
        )
        thread.start()
        thread.join()
        requests[0].wait()

    assert_as_on_the_host(arrays)
    assert_as_on_the_host(arrays, from_a_thread_with_no_context)


def test_one_stream_is_followed_without_waiting():
    with gsq.Context() as context:
        array = GpuArray(noise(0), new_stream())
        with mock.patch("gradsqueeze._cuda.synchronize", side_effect=AssertionError):
            context.allreduce_many(
                {"w": array, "idle": GpuArray(noise(0), stream=None)}
            )
        assert np.isfinite(array.get()).all()


def test_version_2_follows_the_default_stream_or_the_named_one():
    assert_as_on_the_host(lambda step: {"w": GpuArray(noise(step), version=2)})
    handle = new_stream()
    for stream in (
        handle,
        SimpleNamespace(cuda_stream=handle),
        SimpleNamespace(ptr=handle),
        SimpleNamespace(__cuda_stream__=lambda: (0, handle)),
    ):
        assert_as_on_the_host(
            lambda step: {"w": GpuArray(noise(step), handle, version=2)},
            lambda context, tensors, s=stream: context.allreduce_many(
                tensors, stream=s
            ),
        )
    assert_as_on_the_host(
        lambda step: {"w": GpuArray(noise(step), new_stream())},
        lambda context, tensors: context.allreduce_many(tensors, stream=handle),
    )


def test_a_pytorch_tensor_follows_its_devices_current_stream():
    """With as much of PyTorch as the package asks for. cuda_cases.py has the real one."""

    class Tensor(GpuArray):
        is_cuda, device, layout = True, SimpleNamespace(type="cuda"), "strided"
        dtype, shape = "torch.float32", SHAPE
        detach, is_contiguous = lambda self: self, lambda self: True
        data_ptr, numel = lambda self: self.address, lambda self: self.values.size

    current, other = new_stream(), new_stream()
    torch = mock.Mock(Tensor=Tensor, strided="strided", **{"version.hip": None})
    torch.cuda.current_stream.return_value = SimpleNamespace(cuda_stream=current)
    with mock.patch.dict(sys.modules, torch=torch):
        assert_as_on_the_host(lambda step: {"w": Tensor(noise(step), current)})
        torch.cuda.current_stream.assert_called_with(Tensor.device)
        assert_as_on_the_host(
            lambda step: {"w": Tensor(noise(step), other)},
            lambda context, tensors: context.allreduce_many(tensors, stream=other),
        )
        torch.version.hip = "6.0"
        with gsq.Context() as context, raises(gsq.ArgumentError, "'hip'.*NVIDIA"):
            context.allreduce("w", Tensor(noise(0)))


def test_one_ranks_bad_array_is_named_on_all():
    array = GpuArray(noise(0))
    good = array.__cuda_array_interface__
    with gsq.Context() as context:
        for entries, why in [
            ({"data": (array.address, True)}, "read-only"),
            ({"strides": (4, 200)}, "not contiguous"),
            ({"strides": (-400, 4)}, "not contiguous"),
            ({"typestr": "<i4"}, "int32"),
            ({"typestr": ">f4"}, ">f4"),
            ({"mask": array}, "mask"),
            ({"stream": 0}, "stream 0"),
            ({"version": 4}, "version 4"),
            ({"data": (array.values.ctypes.data, False)}, "driver does not know"),
        ]:
            array.__cuda_array_interface__ = good | entries if is_last else good
            with raises(gsq.ArgumentError, f"rank 1.*'w'.*{why}"):
                context.allreduce("w", array)
        array.__cuda_array_interface__ = good
        with raises(gsq.ArgumentError, "stream must be"):
            context.allreduce("w", array, stream="default" if is_last else None)
        context.allreduce("w", array)
        use_gpu(int(is_last))
        with raises(gsq.ArgumentError, "is on GPU 1"):
            context.allreduce("w", GpuArray(noise(0)))
        use_gpu(0)


def test_a_failed_gpu_is_a_device_error():
    """Last, since the failure lasts."""
    context = gsq.Context()
    context.allreduce("w", GpuArray(noise(0)))
    array = GpuArray(noise(1))
    controls().work_until_failure = 1
    with raises(gsq.DeviceError, "the GPU of tensor 'w' has failed"):
        context.allreduce("w", array)


run(globals())
