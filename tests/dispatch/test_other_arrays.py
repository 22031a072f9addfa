import os

import ml_dtypes
import numpy as np
import pytest

import kerndex
from kerndex import ArgumentError
from support.machine import product

RANDOM = np.random.default_rng(0)
A, B = (RANDOM.integers(-3, 4, shape).astype(np.float16) for shape in ((40, 256), (256, 24)))
PRODUCT = A.astype(np.float32) @ B


@pytest.fixture(scope="module")
def jax():
    # Otherwise it takes most of a GPU's memory from the other tests.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_jax_arrays_come_back_as_jax_arrays(machine, jax, dtype):
    device = jax.devices("cpu" if machine.device == "cpu" else "gpu")[-1]
    a, b = (jax.device_put(each.astype(dtype), device) for each in (A, B))
    # Each result has memory of its own, and waits for inputs that are still being computed.
    results = [machine.lib.gemm(a * scale, b, k_batch=2) for scale in (1, 2)]
    for scale, result in zip((1, 2), results, strict=True):
        assert isinstance(result, jax.Array)
        assert (result.dtype, result.device) == (dtype, device)
        assert (np.asarray(result + 0) == (scale * PRODUCT).astype(dtype)).all()


def test_a_jax_array_is_never_changed_or_traced(emulated, jax):
    a, b, out = (jax.device_put(x, jax.devices("cpu")[0]) for x in (A, B, A[:, :24]))
    with pytest.raises(ArgumentError, match="out is read-only"):
        emulated.gemm(a, b, out=out)
    with pytest.raises(ArgumentError, match="a: JAX is tracing it"):
        jax.jit(lambda a, b: emulated.gemm(a, b))(a, b)


@pytest.mark.gpu
@pytest.mark.parametrize("named", [False, True])
def test_cupy_arrays_are_worked_on_in_their_streams_order(gpu, named):
    cupy = pytest.importorskip("cupy")
    import torch

    a, fresh, b = cupy.zeros(A.shape, A.dtype), cupy.asarray(A), cupy.asarray(B)
    stream = cupy.cuda.Stream(non_blocking=True)
    gpu.lib.gemm(a, b, k_batch=2)
    cupy.cuda.runtime.deviceSynchronize()
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        torch.cuda._sleep(500_000_000)
    with stream:
        a[...] = fresh
        result = None if named else gpu.lib.gemm(a, b, k_batch=2)
    result = gpu.lib.gemm(a, b, k_batch=2, stream=stream) if named else result
    stream.synchronize()
    assert isinstance(result, cupy.ndarray)
    assert (result.get() == PRODUCT).all()


@pytest.mark.gpu
def test_numpy_arrays_go_to_the_gpu_and_back(gpu):
    for array in (A, A.T, A[::-2, 1::3], A[:0], A.astype(ml_dtypes.bfloat16), A[0, :1].reshape(())):
        back = kerndex.to_device(array).to_host()
        assert (back.dtype, back.shape, back.tobytes()) == (
            array.dtype,
            array.shape,
            array.tobytes(),
        )
    assert (gpu.lib.gemm(kerndex.to_device(A), kerndex.to_device(B, 0)).to_host() == PRODUCT).all()
    with pytest.raises(kerndex.DeviceError, match="GPU 99"):
        kerndex.to_device(A, 99)


def test_only_arrays_go_to_the_gpu():
    with pytest.raises(ArgumentError, match="not list"):
        kerndex.to_device([1.0])
    with pytest.raises(ArgumentError, match="MaskedArray"):
        kerndex.to_device(np.ma.masked_array(A, A > 0))


@pytest.mark.gpu
def test_a_dlpack_producer_orders_its_work_before_the_named_stream(gpu):
    import torch

    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    fresh, b, out = gpu.integers(256, 256), gpu.integers(256, 256), gpu.full((256, 256), 0)
    for stream in (torch.cuda.Stream(), torch.cuda.default_stream()):
        a = gpu.lib.gemm(torch.zeros_like(fresh), b, k_batch=1)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)
            a.copy_(fresh)
            gpu.lib.gemm(Foreign(a), Foreign(b), out=Foreign(out), k_batch=1, stream=stream)
        torch.cuda.synchronize()
        assert torch.equal(out, product(fresh, b))


@pytest.mark.gpu
def test_device_arrays_are_captured_only_with_their_outputs_given(gpu):
    import torch

    a, b, out = (kerndex.to_device(each) for each in (A, B, A[:, :24]))
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    assert (gpu.lib.gemm(a, b, k_batch=1, stream=stream).to_host() == PRODUCT).all()
    with torch.cuda.graph(graph, stream=stream):
        with pytest.raises(ArgumentError, match="during a capture"):
            gpu.lib.gemm(a, b, k_batch=1, stream=stream)
        gpu.lib.gemm(a, b, out=out, k_batch=1, stream=stream)
    graph.replay()
    assert (out.to_host() == PRODUCT).all()
