"""gemm and grouped_gemm with gated=True, against PyTorch."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.nn.functional import silu

import kerndex
from kerndex.manifest import manifest_text, read_text
from kerndex.ops import op_of
from kerndex.targets import TARGETS
from kerndex.torch.shapes import output_shapes
from kerndex.tune import tune
from support.building import folder_of, library_of
from support.machine import Machine
from support.tuning import copied

MANIFEST = """\
version: 1
op: gemm
instances:
  targets: gfx942
  gated: [false, true]
  dtypes: {a: bf16, c: f32}
  block: {tile: 16x32x32, waves: 1x2, wave_tile: 16x16x16, vector: 1}
---
version: 1
op: grouped_gemm
instances:
  {targets: gfx942, gated: true, dtypes: {c: f32}, tile: 16x32x32, waves: 1x2, wave_tile: 16x16x32}
"""
GATED = {"gated": True, "out_dtype": "f32"}


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    if request.param == "gpu":
        return Machine(request.getfixturevalue("shipped"), "cuda")
    return Machine(library_of(MANIFEST, "emu-gfx942"), "cpu")


@pytest.fixture
def emulator():
    return Machine(library_of(MANIFEST, "emu-gfx942"), "cpu")


def gpt_oss(gate, up):
    gate = gate.clamp(max=7)
    return gate * torch.sigmoid(1.702 * gate) * (up.clamp(-7, 7) + 1)


@pytest.mark.parametrize("columns", [37, 72])
@pytest.mark.parametrize("k_batch", [1, 3])
def test_both_orders_of_the_columns_are_gated_after_the_bias(machine, columns, k_batch):
    x, w = machine.integers(2, 5, 200), machine.integers(2 * columns, 200) / 4
    bias = machine.integers(2 * columns)
    sums = x.double() @ w.double().T + bias
    # The emulator's instance writes f32, and those that ship bf16.
    out_dtype, tolerance = ("f32", 1e-5) if machine.device == "cpu" else ("bf16", 2**-8)
    gate, up = sums.chunk(2, dim=-1)
    # The shapes are the same, so a remembered call must tell these apart.
    for options, exact in (
        ({"activation": "silu"}, silu(gate) * up),
        ({}, gate * up),
        ({"interleaved": True}, sums[..., ::2] * sums[..., 1::2]),
        ({"activation": "swiglu_oai"}, gpt_oss(gate, up)),
    ):
        found = machine.lib.gemm(
            x, w.T, bias=bias, gated=True, out_dtype=out_dtype, k_batch=k_batch, **options
        )
        torch.testing.assert_close(found.double(), exact, rtol=tolerance, atol=1e-5)


def test_groups_are_gated(emulator):
    x, w = emulator.integers(9, 72), emulator.integers(2, 48, 72)
    gate, up = torch.cat([x[:4].float() @ w[0].float().T, x[4:].float() @ w[1].float().T]).chunk(
        2, 1
    )
    ends = torch.tensor([4, 9], dtype=torch.int32)
    assert torch.equal(emulator.lib.grouped_gemm(x, w.mT, offsets=ends, **GATED), gate * up)
    listed = emulator.lib.grouped_gemm([x[:4], x[4:]], list(w.mT), **GATED)
    assert torch.equal(torch.cat(listed), gate * up)


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        (7, GATED, "an even number of columns"),
        (8, {"interleaved": True}, "interleaved needs gated"),
        (8, {"activation": "swiglu_oai"}, "swiglu_oai needs gated"),
        (8, GATED | {"ds": (torch.ones(3, 8),)}, "no ds"),
        (8, GATED | {"epilogue": "scale"}, "no functor"),
        (8, GATED | {"out": torch.empty(3, 8)}, r"out must have shape \[3, 4\]"),
        (8, GATED | {"bias": torch.ones(4)}, r"bias must have shape \[8\]"),
    ],
)
def test_what_cannot_be_gated_is_refused(emulator, columns, options, cause):
    with pytest.raises(kerndex.ArgumentError, match=cause):
        emulator.lib.gemm(emulator.integers(3, 16), emulator.integers(columns, 16).T, **options)


@pytest.mark.parametrize("interleaved", [False, True])
def test_tuning_checks_more_columns_than_its_reference_has(tmp_path, interleaved):
    problem = kerndex.Gemm(
        5, 2 * 74, 32, "bf16", bias=True, activation="silu", interleaved=interleaved, **GATED
    )
    assert op_of(problem).reference_problem(problem).layouts()["b"].shape == (1, 32, 41)
    (outcome,) = tune(copied(folder_of(MANIFEST, "emu-gfx942"), tmp_path), [problem])
    assert outcome.best


def test_the_columns_of_the_result_stay_symbolic():
    mode = FakeTensorMode(shape_env=ShapeEnv())
    x, w = (mode.from_tensor(torch.ones(rows, 16), static_shapes=False) for rows in (3, 10))
    problem = kerndex.Gemm(3, 10, 16, "f32", gated=True)
    op = op_of(problem)
    out = output_shapes(op, {"a": x, "b": w.T}, op.signature.option_values(problem))["out"]
    assert out.shape[1].node.expr == (w.shape[0] // 2).node.expr
    assert out.shape[1].node.expr.free_symbols


def test_int8_gives_bf16_and_never_int32():
    assert kerndex.Gemm(4, 8, 16, "int8", gated=True).out_dtype == "bf16"
    with pytest.raises(kerndex.ArgumentError, match="int32"):
        kerndex.Gemm(4, 8, 16, "int8", out_dtype="int32", gated=True)


@pytest.mark.parametrize("target", ["gfx90a", "gfx950", "gfx1201", "sm_90a"])
@pytest.mark.parametrize("n", [6, 80, 256, 2**19])
def test_the_suggested_entry_takes_the_problem(tmp_path, target, n):
    for number, options in enumerate(
        (
            {"dtype": "bf16", "out_dtype": "f32"},
            {"dtype": "f16", "layout": "rrr"},
            {"dtype": "f16", "layout": "ccc", "b_op": "relu"},
            {"dtype": "f32"},
            {"dtype": "int8", "out_dtype": "int8"},
            {"dtype": "int8", "a_scale": "block", "b_scale": "block"},
        )
    ):
        problem = kerndex.Gemm(64, n, 4096, gated=True, **options)
        entry = op_of(problem).suggest(problem, TARGETS[target])
        path = tmp_path / f"{number}.yaml"
        path.write_text(manifest_text("gemm", [{"targets": target} | entry]))
        assert kerndex.ManifestRegistry(path).select(problem, target).instance.config.gated


def test_a_tile_that_cannot_pair_its_lines_is_refused():
    entry = {"targets": "gfx950", "tile": "128x128x64", "waves": "2x2", "wave_tile": "32x32x16"}
    with pytest.raises(kerndex.ManifestError, match="use direct_loads: false, or gated: false"):
        read_text(manifest_text("gemm", [entry | {"gated": True, "direct_loads": True}]))
