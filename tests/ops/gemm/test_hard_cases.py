"""Inputs on which other kernel libraries have failed their users."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kerndex
from support.machine import product

NAN = float("nan")


def laid_out(matrix, letter):
    return matrix.contiguous() if letter == "r" else matrix.T.contiguous().T


@pytest.mark.parametrize(("m", "n", "k"), [(128, 128, 133), (128, 1024, 3), (1024, 128, 1)])
def test_each_instance_sums_a_ragged_k_or_refuses_and_names_it(machine, m, n, k):
    outcomes = set()
    for instance in machine.lib.instances(op="gemm", dtype="f16"):
        c = instance.config
        if c.functor != "pass_through" or c.shuffled or c.gated or c.dtypes.b != "f16":
            continue
        layouts = instance.params["layouts"]
        a = laid_out(machine.full((m, k), 1, torch.half), layouts[0])
        b = laid_out(machine.full((k, n), 1, torch.half), layouts[1])
        dtype = torch.float32 if instance.params["dtypes"]["c"] == "f32" else torch.half
        out = laid_out(machine.full((m, n), NAN, dtype), layouts[2])
        try:
            found = machine.lib.gemm(a, b, out=out, instance=instance.id)
        except kerndex.NoInstanceError as refusal:
            assert f"K = {k} " in str(refusal)
            outcomes.add("refused")
        else:
            assert (found == k).all(), instance.id
            outcomes.add("right")
    assert outcomes == {"refused", "right"}


def test_bytes_between_rows_are_neither_read_nor_written(machine):
    a, wide_b, wide_out = (
        machine.integers(48, 128),
        machine.full((64, 384), NAN),
        machine.full((48, 80), 7),
    )
    b = wide_b[:, 128:256].copy_(machine.integers(64, 128)).T
    machine.lib.gemm(a, b, out=wide_out[:, :64])
    assert torch.equal(wide_out[:, :64], product(a, b))
    assert (wide_out[:, 64:] == 7).all()


def test_split_k_gives_the_same_bits_each_time(machine):
    a, b = machine.normal(4, 1024), machine.normal(64, 1024).T
    first = machine.lib.gemm(a, b, k_batch=4)
    torch.testing.assert_close(first, product(a, b))
    assert all(torch.equal(machine.lib.gemm(a, b, k_batch=4), first) for _ in range(100))


@pytest.mark.parametrize("k_batch", [1, 4, 16])
def test_an_activation_sees_the_whole_sum(machine, k_batch):
    a, b, bias = machine.integers(20, 2048), machine.integers(72, 2048).T, machine.integers(72)
    c = machine.lib.gemm(a, b, bias=bias, activation="relu", out_dtype="f32", k_batch=k_batch)
    assert torch.equal(c, (a.double() @ b.double() + bias).relu().float())


@pytest.mark.parametrize(("m", "n", "k"), [(0, 8, 8), (8, 0, 8), (8, 8, 0), (0, 0, 0), (3, 5, 0)])
def test_empty_problems_succeed(machine, m, n, k):
    bias = machine.integers(n)
    c = machine.lib.gemm(machine.integers(m, k), machine.integers(k, n), bias=bias)
    assert torch.equal(c, bias.expand(m, n))


def test_broadcast_operands_work(machine):
    a = machine.integers(1, 1, 64).expand(3, 40, 64)
    b = machine.integers(1, 1, 48).expand(3, 64, 48)
    assert torch.equal(machine.lib.gemm(a, b), product(a, b))


def test_narrowing_rounds_to_nearest_even(machine):
    a = torch.tensor([[1, 3 / 512], [1, 1 / 256], [1 + 1 / 128, 1 / 256]], device=machine.device)
    c = machine.lib.gemm(a.bfloat16(), machine.full((2, 1), 1))
    assert c.flatten().tolist() == [1.0078125, 1.0, 1.015625]


def test_f32_keeps_all_its_bits(machine):
    a = machine.normal(40, 64, dtype=torch.float32)
    assert torch.equal(machine.lib.gemm(a, torch.eye(64, device=machine.device)), a)


@pytest.mark.parametrize("activation", [None, "relu", "silu", "gelu", "gelu_tanh", "quick_gelu"])
def test_activations_keep_nan_and_extremes(machine, activation):
    x = torch.tensor([[NAN], [float("inf")], [3e38], [-3e38], [0.0]], device=machine.device)
    c = machine.lib.gemm(x, machine.full((1, 1), 1, torch.float32), activation=activation)
    expected = x if activation is None else x.relu()
    torch.testing.assert_close(c, expected, equal_nan=True, rtol=0, atol=0)


@pytest.mark.parametrize("rows_apart", [2**23, 2**26])
def test_offsets_past_4_gib_are_right(emulated, rows_apart):
    """Only the pages that hold the rows are ever touched."""
    rows = 2**31 // rows_apart + 3
    a = np.empty((rows, rows_apart), np.float16)[:, :64]
    out = np.empty((rows, rows_apart), np.float16)[:, :64]
    a[...] = np.arange(rows * 64).reshape(rows, 64) % 11
    emulated.gemm(a, np.eye(64, dtype=np.float16).T, out=out)
    assert np.array_equal(out, a)
    emulated.gemm(np.eye(rows, dtype=np.float16), a, out=out[::-1])
    assert np.array_equal(out[::-1], a)


@st.composite
def views(draw, rows, columns, layouts="rc"):
    """A matrix in a buffer of NaN, at any offset, with any steps between rows and columns."""
    transposed = draw(st.sampled_from(layouts)) == "c"
    outer, inner = (columns, rows) if transposed else (rows, columns)
    step, gap, start = (
        draw(st.sampled_from([1, 1, 1, 2])),
        draw(st.sampled_from([0, 1, 8])),
        draw(st.sampled_from([0, 1, 8])),
    )
    view = np.full((outer, start + inner * step + gap), NAN, np.float16)[:, start::step][:, :inner]
    view = view[:: draw(st.sampled_from([1, 1, -1]))]
    view[...] = np.random.default_rng(rows + columns).integers(-3, 4, view.shape)
    return view.T if transposed else view


@given(st.data())
@settings(derandomize=True, deadline=None, max_examples=150, database=None)
def test_any_shape_stride_and_address_is_right(emulated, data):
    m, n, k = (data.draw(st.sampled_from([0, 1, 2, 7, 8, 16, 33, 64, 72])) for _ in range(3))
    a, b, out = data.draw(views(m, k)), data.draw(views(k, n)), data.draw(views(m, n, "r"))
    emulated.gemm(a, b, out=out, k_batch=data.draw(st.sampled_from([None, 2, 5])))
    assert np.array_equal(out, a.astype(np.float64) @ b.astype(np.float64))
    assert np.isnan(out.base).sum() == out.base.size - out.size


@pytest.mark.gpu
@pytest.mark.parametrize("m", [32769, 65537])
def test_outputs_past_2_and_4_gib_are_right(gpu, m):
    a, b = gpu.integers(m, 64), gpu.integers(32768, 64).T
    c = gpu.lib.gemm(a, b, out=gpu.full((m, 32768), NAN))
    for rows, result in zip(a.split(8192), c.split(8192), strict=True):
        assert torch.equal(result, (rows.float() @ b.float()).bfloat16())


@pytest.mark.gpu
@pytest.mark.parametrize("k", [32768, 32771])
def test_an_input_past_4_gib_is_right(gpu, k):
    a = torch.randint(-1, 2, (65537, k), device="cuda", dtype=torch.int8).bfloat16()
    b = gpu.integers(16, k).T
    assert torch.equal(gpu.lib.gemm(a, b)[-300:], product(a[-300:], b))


@pytest.mark.gpu
@pytest.mark.parametrize(("m", "n"), [(512, 2112), (585, 1544), (1089, 520)])
def test_one_long_wave_reads_what_the_product_before_it_wrote(gpu, m, n):
    x, w, b = gpu.integers(m, 8), gpu.integers(11008, 8).T, gpu.integers(n, 11008).T
    exact = product(product(x, w), b)
    for choice in gpu.lib.explain(kerndex.Gemm(m, n, 11008, "bf16"), k_batch=1).ranking:
        a = gpu.lib.gemm(x, w, out=gpu.full((m, 11008), NAN))
        assert torch.equal(gpu.lib.gemm(a, b, instance=choice.instance.id), exact), (
            choice.instance.id
        )


@pytest.mark.gpu
@pytest.mark.parametrize("k_batch", [4, 16])
def test_a_captured_split_k_replays_over_a_dirty_workspace(gpu, k_batch):
    a, b, out = gpu.normal(4, 4096), gpu.normal(512, 4096).T, gpu.full((4, 512), NAN)
    workspace = gpu.full((1 << 20,), 0, torch.uint8)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        before = torch.cuda.memory_stats()["allocation.all.allocated"]
        gpu.lib.gemm(a, b, out=out, workspace=workspace, k_batch=k_batch)
        assert torch.cuda.memory_stats()["allocation.all.allocated"] == before
    for _ in range(100):
        workspace.fill_(0xFF)
        a.normal_()
        graph.replay()
        assert torch.equal(out, gpu.lib.gemm(a, b, k_batch=k_batch))
    torch.testing.assert_close(out, product(a, b), rtol=2**-7, atol=1e-2)


@pytest.mark.gpu
def test_k_batch_4_launches_four_slices_of_wgmma(gpu, tmp_path):
    if gpu.lib.runnable_targets()[0] != "sm_90a":
        pytest.skip("needs a Hopper GPU")
    a, b = gpu.integers(4, 2048), gpu.integers(4096, 2048).T
    # One whose cluster adds the slices has a block for each, and no second kernel.
    ranking = gpu.lib.explain(kerndex.Gemm(4, 4096, 2048, "bf16"), k_batch=4).ranking
    instance = next(
        own.instance for own in ranking if not (own.workspace_bytes or own.instance.config.narrows)
    )
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        c = gpu.lib.gemm(a, b, instance=instance.id, k_batch=4)
        torch.cuda.synchronize()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (launch,) = (event for event in events if event.get("cat") == "kernel")
    assert (launch["name"], instance.params["pipeline"]) == (instance.id, "wgmma")
    assert launch["args"]["grid"] == [4 * -(-4096 // instance.config.tile.n), 1, 1]
    assert torch.equal(c, product(a, b))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("m", "n", "k", "k_batch"), [(617, 832, 576, 4), (164, 256, 3328, 24), (689, 576, 576, 6)]
)
def test_no_block_leaves_before_its_clusters_signals_arrive(gpu, m, n, k, k_batch):
    """Short items with many stores delay those signals. The fault came once in many launches."""
    a, b = gpu.integers(m, k), gpu.integers(n, k).T
    out, exact = gpu.full((m, n), 0), product(a, b)
    for choice in gpu.lib.explain(kerndex.Gemm(m, n, k, "bf16")).ranking:
        if choice.instance.params["cluster"] == "1x1":
            continue
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(50):
                gpu.lib.gemm(a, b, out=out, instance=choice.instance.id, k_batch=k_batch)
        out.zero_()
        for _ in range(100):
            graph.replay()
        assert torch.equal(out, exact)
