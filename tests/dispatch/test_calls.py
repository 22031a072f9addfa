"""Kinds of tensor, bad arguments, plans, and the short way for repeated calls."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch

import kerndex
from kerndex import ArgumentError, Gemm
from kerndex.dispatch import dispatcher, memo
from support.building import library_of
from support.gemm_manifest import GEMM_MANIFEST
from support.machine import gpu_target, product

ONES = np.ones((8, 8), np.float16)


class Foreign:
    """A tensor that offers nothing but DLPack and the array API's `empty`."""

    def __init__(self, array):
        self.array = array
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __array_namespace__(self):
        return Foreign

    @staticmethod
    def empty(shape, dtype):
        return Foreign(np.empty(shape, dtype))


def test_results_are_of_the_arguments_kind(emulated):
    narrow = ONES.astype(ml_dtypes.bfloat16)
    result = emulated.gemm(narrow, narrow)
    assert (type(result), result.dtype, result.tolist()) == (
        np.ndarray,
        narrow.dtype,
        (ONES * 8).tolist(),
    )
    tensor = torch.nn.Parameter(torch.ones(8, 8))
    assert torch.equal(emulated.gemm(tensor, tensor), tensor * 8)
    assert (emulated.gemm(Foreign(ONES), Foreign(ONES.T), k_batch=2).array == 8).all()


class Metres(np.ndarray):
    def __array_ufunc__(self, *arguments, **named):
        return NotImplemented


def test_an_array_subclass_that_is_only_data_is_taken(emulated, tmp_path):
    np.save(tmp_path / "ones.npy", ONES)
    assert (emulated.gemm(np.load(tmp_path / "ones.npy", mmap_mode="r"), ONES) == 8).all()


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"a": [[1.0]]}, "a: it must be a NumPy array or a DLPack tensor, not list"),
        ({"a": None}, "a: it must be"),
        ({"b": np.ma.masked_array(ONES, np.eye(8))}, "b: .*MaskedArray.*mask"),
        ({"bias": ONES[0].view(Metres)}, "bias: .*Metres.*unit"),
        ({"b": None}, "b must be a tensor"),
        ({"a": ONES.astype(np.float64)}, "a: unknown data type 'float64'"),
        ({"a": ONES.astype(">f2")}, "a: .*byte-swapped"),
        ({"b": ONES.astype(np.int32)}, "a is f16, but b is int32"),
        ({"b": ONES[:7]}, r"b must have shape \[8, 8\], not \[7, 8\]: a has k = 8"),
        ({"b": np.stack([ONES, ONES])}, r"out must have shape \[2, 8, 8\], not \[8, 8\]"),
        ({"bias": ONES[0, :7]}, r"bias must have shape \[8\]"),
        ({"bias": ONES[0].astype(np.int8)}, "bias must be one of f32, f16, bf16"),
        ({"out": np.empty((8, 9), np.float16)}, r"out must have shape \[8, 8\]"),
        ({"out": read_only(ONES.copy())}, "out is read-only"),
        ({"out": Foreign(read_only(ONES.copy()))}, "out is read-only"),
        (
            {"out": np.lib.stride_tricks.as_strided(ONES.copy(), strides=(8, 2))},
            "overlap one another",
        ),
        ({"out": ONES}, "out overlaps a"),
        ({"out_dtype": "f32"}, "out is f16, but out_dtype is f32"),
        ({"activation": "gleu"}, "did you mean gelu"),
        ({"activation": ["relu"]}, "unknown activation"),
        ({"k_batch": 0}, "k_batch must be from 1"),
        ({"k_batch": 1.5}, "k_batch must be a whole number"),
        ({"k_batch": 2, "workspace": np.empty(16, np.uint8)}, "workspace must be 2048 contiguous"),
        ({"instance": "gemm_nothing"}, "unknown emu-gfx942 instance"),
        ({"target": "gfx000"}, "unknown target"),
        ({"stream": "main"}, "stream must be"),
        ({"stream": True}, "stream must be"),
        ({"stream": 2**64}, "stream must be"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(emulated, arguments, cause):
    out = np.full((8, 8), 7, np.float16)
    with pytest.raises(ArgumentError, match=cause):
        emulated.gemm(**{"a": ONES, "b": ONES, "out": out} | arguments)
    assert (out == 7).all()
    assert (ONES == 1).all()


def test_an_output_may_interleave_with_an_input(machine):
    both = machine.integers(32, 128)
    a, b, out = both[:, :64], machine.integers(64, 64), both[:, 64:]
    for _ in range(2):
        assert torch.equal(machine.lib.gemm(a, b, out=out), product(a, b))


def test_host_tensors_choose_among_emulators_by_target():
    lib = library_of(GEMM_MANIFEST, "emu-gfx942", "emu-gfx950")
    with pytest.raises(ArgumentError, match="emu-gfx942 or emu-gfx950; pass target="):
        lib.gemm(ONES, ONES)
    assert (lib.gemm(ONES, ONES, target="emu-gfx950") == 8).all()


@pytest.mark.skipif(gpu_target() is not None, reason="there is a GPU")
def test_no_driver_gives_a_plain_message():
    lib = library_of(GEMM_MANIFEST, "gfx942")
    with pytest.raises(kerndex.DeviceError, match=r"no gfx942 GPU: .*AMD.*emu-gfx942 runs"):
        lib.gemm(ONES, ONES)
    with pytest.raises(kerndex.DeviceError, match="there is no GPU"):
        kerndex.to_device(ONES)


def test_a_plan_keeps_its_instance_across_k_batch(machine):
    a, b = machine.integers(4, 1024), machine.integers(64, 1024).T
    plan = machine.lib.plan(Gemm(4, 64, 1024, "bf16"), k_batch=1)
    instance, out = plan.instance, machine.full((4, 64), 0)
    assert plan.workspace_bytes == 0
    for k_batch in (16, 3, 1):
        plan.set_k_batch(k_batch)
        workspace = machine.full((plan.workspace_bytes,), 255, torch.uint8)
        for _ in range(2):
            assert plan(a, b, out=out.zero_(), workspace=workspace) is out
            assert torch.equal(out, product(a, b))
        assert (plan.instance, plan.k_batch) == (instance, k_batch)
    with pytest.raises(kerndex.NoInstanceError, match="k_batch 5000"):
        plan.set_k_batch(5000)
    assert plan.k_batch == 1


def test_a_plan_refuses_tensors_of_another_problem(machine):
    plan = machine.lib.plan(Gemm(4, 64, 64, "bf16", bias=True, activation="relu"))
    a, b, bias = machine.integers(4, 64), machine.integers(64, 64).T, machine.integers(64)
    assert torch.equal(plan(a, b, bias=bias), (a.float() @ b.float() + bias).relu().bfloat16())
    misaligned = machine.integers(257)[1:].view(4, 64)
    for tensors in ((a[:3], b, bias), (a, b.T, bias), (a, b), (misaligned, b, bias)):
        with pytest.raises(ArgumentError, match="the plan is for"):
            plan(*tensors)


@pytest.fixture
def full_calls(monkeypatch):
    """The problems of the calls that took the full way through Python."""
    calls, check = [], dispatcher.check_outputs
    monkeypatch.setattr(
        dispatcher, "check_outputs", lambda *given: (calls.append(1), check(*given))
    )
    return calls


def test_a_repeated_call_stays_out_of_python(machine, full_calls):
    for _ in range(4):
        a, b = machine.integers(5, 72), machine.integers(72, 40)
        assert torch.equal(machine.lib.gemm(a, b, k_batch=9), product(a, b))
    assert len(full_calls) == 1


def test_the_short_way_misses_no_difference_between_calls(machine):
    lib, store = machine.lib, machine.integers(4 * 64 * 64 + 8)
    a, b, out = store[:12288].view(3, 64, 64)
    shifted = store[12289:16385].view(64, 64)
    for x in (a, a, a.T, shifted, a.half(), a):
        y = b.to(x.dtype)
        assert torch.equal(lib.gemm(x, y), product(x, y))
    lib.gemm(a, b, out=out)
    for overlapping in (a, store[8:4104].view(64, 64)):
        with pytest.raises(ArgumentError, match="out overlaps a"):
            lib.gemm(a, b, out=overlapping)
    with pytest.raises(ArgumentError, match="not list"):
        lib.gemm(a, [b], out=out)


def test_the_short_way_knows_which_tensors_are_given(machine):
    a, b, row = machine.integers(64, 64), machine.integers(64, 64), machine.integers(64, 64)[0]
    machine.lib.gemm(a, b, bias=row)
    with pytest.raises(kerndex.NoInstanceError, match="scale"):
        machine.lib.gemm(a, b, a_scale=row)


def test_remembered_calls_are_bounded(emulated, monkeypatch, full_calls):
    monkeypatch.setattr(memo, "_CAPACITY", 8)
    for m in (*range(1, 12), 1):
        assert (emulated.gemm(torch.ones(m, 3), torch.ones(3, 2), activation="relu") == 3).all()
    assert len(full_calls) == 12


def test_threads_share_a_library(emulated):
    def multiply(size):
        a = np.full((size, 40), size, np.float32)
        return all((emulated.gemm(a, a.T, k_batch=2) == 40 * size**2).all() for _ in range(5))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(multiply, range(30, 46)))


@pytest.mark.gpu
def test_work_is_ordered_on_the_callers_stream(gpu):
    stream, b = torch.cuda.Stream(), gpu.integers(256, 256)
    for explicit in (False, False, True, True):
        a, fresh = gpu.full((256, 256), 0), gpu.integers(256, 256)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(20_000_000)
            a.copy_(fresh)
            c = None if explicit else gpu.lib.gemm(a, b)
        c = gpu.lib.gemm(a, b, stream=stream) if explicit else c
        stream.synchronize()
        assert torch.equal(c, product(fresh, b))


@pytest.mark.gpu
def test_an_address_that_comes_again_is_read_with_its_new_shape(gpu):
    stores = [gpu.integers(256, 512) for _ in range(3)]
    views = [(256, 512, 1), (256, 192, 1), (128, 192, 1), (128, 192, 2), (100, 192, 2)]
    for m, k, step in views * 2:
        a, weights, out = (store[::step][:m] for store in stores)
        a, b = a[:, :k], weights[:96, :k].T
        assert torch.equal(gpu.lib.gemm(a, b, out=out[:, :96]), product(a, b))


@pytest.mark.gpu
def test_a_chain_of_kernels_that_start_early_stays_in_order(gpu):
    x = gpu.integers(64, 1024)
    roll = torch.eye(1024, device="cuda", dtype=x.dtype).roll(1, 1).T.contiguous().T
    buffers = [x.clone(), torch.empty_like(x)]
    for step in range(300):
        gpu.lib.gemm(
            buffers[step % 2], roll, out=buffers[1 - step % 2], k_batch=(1, 2, 16)[step % 3]
        )
    assert torch.equal(buffers[0], x.roll(300, 1))
