"""Tensors in the shapes in which models hold them: leading dimensions, and scales."""

import numpy as np
import pytest
import torch

import kerndex
from kerndex import ArgumentError, Gemm
from kerndex.dispatch.dispatcher import Dispatcher
from kerndex.signature import Layout, dense_strides
from support.building import library_of
from support.machine import Machine, product

MANIFEST = """\
version: 1
op: gemm
instances:
  - targets: gfx942
    dtypes: [bf16, {a: int8, c: f32}]
    layouts: [rcr, rrr]
    block: {tile: 32x32x32, waves: 2x2, wave_tile: 16x16x32, vector: 1}
  - {targets: gfx942, dtypes: bf16, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x32}
  - {targets: gfx942, dtypes: {a: bf16, b: f32}, tile: 16x32x16, waves: 1x2, wave_tile: 16x16x4}
---
version: 1
op: grouped_gemm
instances:
  targets: gfx942
  dtypes: {a: int8, c: bf16}
  block: {tile: 32x32x32, waves: 2x2, wave_tile: 16x16x32, vector: 1}
---
version: 1
op: fused_moe
instances:
  targets: gfx942
  gpt_oss: true
  tile: 32x32x32
  waves: 2x2
  wave_tile: 16x16x32
  block: [{vector: 1}, {transposed: true}]
"""


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    torch.manual_seed(0)
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    return Machine(library_of(MANIFEST, "emu-gfx942"), "cpu")


def inferred(**shapes):
    def layout(name, shape):
        return Layout("f32" if "scale" in name else "fp8", shape, dense_strides(shape))

    return Gemm.signature.infer({name: layout(name, own) for name, own in shapes.items()})[0]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((24,), ()),
        ((24,), (3,)),
        ((2, 5, 24), ()),
        ((4, 1, 24), ()),
        ((2, 3, 1, 5, 24), ()),
        ((2, 3, 5, 24), (2, 3)),
        ((2, 3, 5, 24), (2, 1)),
        ((2, 3, 5, 24), (3,)),
        ((5, 24), (2, 3)),
        ((2, 0, 5, 24), ()),
    ],
)
def test_gemm_takes_the_shapes_of_matmul(machine, left, right):
    a, b, bias = machine.integers(*left), machine.integers(*right, 7, 24).mT, machine.integers(7)
    expected = (a.double() @ b.double() + bias).bfloat16()
    for _ in range(2):
        assert torch.equal(machine.lib.gemm(a, b, bias=bias), expected)
    wide = machine.full((*expected.shape[:-1], 9), -1)
    machine.lib.gemm(a, b, bias=bias, out=wide[..., :7])
    assert torch.equal(wide[..., :7], expected) and (wide[..., 7:] == -1).all()


@pytest.mark.parametrize("length", [8, 5])
def test_heads_that_do_not_merge_with_the_batch(machine, length):
    q, k = (machine.integers(2, length, 3, 16).transpose(1, 2) for _ in range(2))
    for _ in range(2):
        assert torch.equal(machine.lib.gemm(q, k.mT), product(q, k.mT))


def test_shared_weights_make_one_product_of_all_rows():
    assert inferred(a=(4, 1, 24), b=(24, 7)) == Gemm(4, 7, 24, "fp8", "rrr")
    assert inferred(a=(2, 3, 5, 24), b=(2, 3, 24, 7)).batch == 6
    for scale in [(2, 3), (2, 3, 1)]:
        problem = inferred(a=(2, 3, 24), b=(24, 7), a_scale=scale)
        assert problem == Gemm(6, 7, 24, "fp8", "rrr", a_scale="row")
    assert inferred(a=(300,), b=(300, 7), a_scale=(3,)).a_scale == "block"


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"a": (2, 3, 5, 8), "b": (2, 2, 8, 7)}, r"b must have shape \[2, 3, 8, 7\], not \[2, 2,"),
        ({"a": (2, 5, 8), "b": (9, 7)}, r"b must have shape \[2, 8, 7\], not \[9, 7\]"),
        ({"a": (2, 5, 8), "b": (8, 7), "out": (10, 7)}, r"out must have shape \[2, 5, 7\]"),
        ({"a": (8,), "b": (8, 7), "out": (1, 7)}, r"out must have shape \[7\]"),
        ({"a": (), "b": (8, 7)}, "a must be"),
        ({"a": (5, 8), "b": (8,)}, "b must be"),
        ({"a": (5, 1024), "b": (1024, 8), "b_scale": (8, 1)}, "may be by column or by block"),
        ({"a": (2, 2, 2, 256), "b": (256, 8), "a_scale": (2, 2, 2)}, "may be by row or by block"),
    ],
)
def test_a_wrong_or_ambiguous_shape_is_named(shapes, cause):
    with pytest.raises(ArgumentError, match=cause):
        inferred(**shapes)


def test_block_scales_of_a_make_those_of_b_plain():
    assert inferred(a=(5, 1024), b=(1024, 8), a_scale=(5, 8), b_scale=(8, 1)).b_scale == "block"


def test_scales_by_token_and_by_output_channel(machine):
    a, w = machine.integers(3, 1, 24, dtype=torch.int8), machine.integers(7, 24, dtype=torch.int8)
    by_token, by_channel = (machine.integers(n, 1, dtype=torch.float) for n in (3, 7))
    found = machine.lib.gemm(a, w.T, a_scale=by_token, b_scale=by_channel, out_dtype="f32")
    assert torch.equal(found, (a.float() @ w.float().T) * by_token[..., None] * by_channel.T)


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16], ids=str)
def test_scales_in_16_bits(machine, dtype):
    a, w = machine.integers(5, 24, dtype=torch.int8), machine.integers(7, 24, dtype=torch.int8)
    for _ in range(2):
        by_token, by_channel = (machine.integers(n, 1, dtype=dtype) / 4 for n in (5, 7))
        for a_scale in (by_token, 0.5):
            found = machine.lib.gemm(a, w.T, a_scale=a_scale, b_scale=by_channel, out_dtype="f32")
            assert torch.equal(found, (a.float() @ w.float().T) * a_scale * by_channel.T)


def test_a_router_keeps_every_bit_of_its_f32_weights(machine):
    x, w = machine.integers(2, 3, 64), 1 + machine.integers(8, 64, dtype=torch.float) / 2**14
    logits = machine.lib.gemm(x, w.T)
    assert logits.dtype == torch.float and torch.equal(logits.double(), x.double() @ w.double().T)


def test_a_scale_may_be_a_number(machine):
    a, w = machine.integers(5, 24, dtype=torch.int8), machine.integers(7, 24, dtype=torch.int8)

    def scaled(value):
        return machine.lib.gemm(a, w.T, a_scale=value, b_scale=2, out_dtype="f32")

    compiled = torch.compile(scaled, fullgraph=True, backend="aot_eager")
    for value in (0.5, 0.25, np.float32(-3)):
        expected = a.float() @ w.float().T * 2 * float(value)
        assert torch.equal(scaled(value), expected)
        assert torch.equal(compiled(float(value)), expected)
    for value in (True, float("nan"), 1e39):
        with pytest.raises(ArgumentError, match="a_scale must be a tensor or a finite number"):
            scaled(value)


def test_a_new_number_stays_on_the_short_path(machine, monkeypatch):
    a = machine.full((2, 16), 1, torch.int8)
    machine.lib.gemm(a, a.T, a_scale=0.5, out_dtype="f32")
    monkeypatch.delattr(Dispatcher, "_run_in_full")
    assert (machine.lib.gemm(a, a.T, a_scale=3.0, out_dtype="f32") == 48).all()


def test_numbers_beside_numpy_arrays_in_plans_and_in_lists():
    lib, a = library_of(MANIFEST, "emu-gfx942"), np.ones((2, 8), np.int8)
    plan = lib.plan(Gemm(2, 2, 8, "int8", out_dtype="f32", a_scale="tensor"))
    assert (plan(a, a.T, a_scale=0.5) == 4).all()
    found = lib.grouped_gemm([a, a], [a.T, a.T], b_scale=[0.25, 3])
    assert [float(own[0, 0]) for own in found] == [2, 24]


@pytest.mark.gpu
def test_a_number_can_be_captured(gpu):
    a, w = gpu.integers(5, 32, dtype=torch.int8), gpu.integers(8, 32, dtype=torch.int8)
    gpu.lib.gemm(a, w.T, a_scale=0.5, out_dtype="f32")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = gpu.lib.gemm(a, w.T, a_scale=0.5, out_dtype="f32")
    a.neg_()
    graph.replay()
    assert torch.equal(found, a.float() @ w.float().T * 0.5)


@pytest.mark.parametrize("leading", [(), (2, 3), (6, 1)])
def test_fused_moe_takes_leading_dimensions(machine, leading):
    x, g, d = machine.normal(*leading, 32), machine.normal(4, 48, 32), machine.normal(4, 32, 24)
    weights, ids = torch.rand(*leading, 4, device=machine.device).topk(2)
    scale = machine.integers(*leading, dtype=torch.float)
    flat = ids.view(-1, 2), weights.view(-1, 2)
    expected = machine.lib.fused_moe(x.view(-1, 32), g, d, *flat, a_scale=scale.view(-1), d_scale=2)
    for routing in ((ids, weights), flat):
        found = machine.lib.fused_moe(x, g, d, *routing, a_scale=scale, d_scale=2.0)
        assert torch.equal(found, expected.view(x.shape))
    with pytest.raises(kerndex.ArgumentError, match="topk_ids must have shape"):
        machine.lib.fused_moe(x, g, d, flat[0].repeat(2, 1), flat[1].repeat(2, 1))


def mixed(x, gate_up, down, ids, weights, activate, biases=(0, 0)):
    """As transformers computes it, from experts of [E,H,2I] and [E,I,H]."""
    h = torch.einsum("th,tjhi->tji", x.double(), gate_up[ids].double()) + biases[0]
    y = activate(h).bfloat16().double()
    terms = torch.einsum("tji,tjih->tjh", y, down[ids].double()) + biases[1]
    return (terms * weights[..., None]).sum(1).bfloat16()


def halves(h):
    gate, up = h.chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def gpt_oss(h):
    gate, up = h[..., ::2].clamp(max=7), h[..., 1::2].clamp(-7, 7)
    return gate * torch.sigmoid(1.702 * gate) * (up + 1)


def experts(machine, hidden, width):
    weights, ids = torch.rand(5, 4, device=machine.device).topk(2)
    shapes = (5, hidden), (4, hidden, 2 * width), (4, width, hidden)
    x, gate_up, down = (machine.normal(*shape) for shape in shapes)
    return x, gate_up, down / 16, ids, weights


def assert_near(found, expected):
    torch.testing.assert_close(found, expected, rtol=2**-6, atol=2**-6 * expected.abs().max())


@pytest.mark.parametrize(("hidden", "width"), [(64, 64), (64, 32), (40, 72), (33, 5)])
def test_experts_as_gpt_oss_stores_them(machine, hidden, width):
    x, gate_up, down, *routing = layer = experts(machine, hidden, width)
    g_bias, d_bias = machine.normal(4, 2 * width), machine.normal(4, hidden, dtype=torch.float)
    options = {"g_bias": g_bias, "d_bias": d_bias, "interleaved": True, "activation": "swiglu_oai"}
    expected = mixed(*layer, gpt_oss, (g_bias[routing[0]], d_bias[routing[0]]))
    assert_near(machine.lib.fused_moe(*layer, **options), expected)
    g, d = gate_up.mT.contiguous(), down.mT.contiguous()
    assert_near(machine.lib.fused_moe(x, g, d, *routing, **options), expected)
    assert_near(machine.lib.fused_moe(*layer), mixed(*layer, halves))


def test_a_scale_each_for_gate_and_up(machine):
    x, gate_up, *rest = layer = experts(machine, 64, 96)
    scale = torch.exp2(machine.integers(4, 2))
    scaled = gate_up * scale.repeat_interleave(96, 1)[:, None]
    assert_near(machine.lib.fused_moe(*layer, g_scale=scale), mixed(x, scaled, *rest, halves))
    with pytest.raises(ArgumentError, match="for gate and up; one by block has 3 axes"):
        machine.lib.fused_moe(*layer, g_scale=scale, d_scale=scale[:, :1, None])


def test_leading_dimensions_stay_symbols_in_a_graph(machine):
    torch.compiler.reset()
    w, graphs = machine.integers(7, 24), []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    linear = torch.compile(lambda x: machine.lib.gemm(x, w.T), backend=backend, fullgraph=True)
    for shape in [(2, 5, 24), (3, 4, 24), (6, 9, 24)]:
        x = machine.integers(*shape)
        assert torch.equal(linear(x), product(x, w.T))
    assert len(graphs) == 2
