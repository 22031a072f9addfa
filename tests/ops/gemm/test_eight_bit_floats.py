"""gfx950's MXFP4 and MXFP8 on both sides, bf8 inputs, and 8-bit results with a scale."""

import pytest
import torch

import kerndex
import kerndex.torch
from kerndex import Gemm
from kerndex.manifest import manifest_text, read_text
from kerndex.select.registry import ManifestRegistry
from support.building import library_of, offered_manifest, written

MANIFEST = """\
version: 1
op: gemm
instances:
  - targets: gfx950
    tile: 16x16x128
    waves: 1x1
    wave_tile: 16x16x128
    block:
      - {dtypes: {a: [fp4, fp8], b: fp4, c: f32}}
      - {dtypes: {a: fp8, c: f32}, scales: mx}
      - {dtypes: {a: bf8, c: [f32, fp8]}}
---
version: 1
op: quantize
instances: {targets: gfx950, dtypes: {x: f32, out: fp4}, threads: 64, runs: 1, vector: [1, 8]}
"""
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu


@pytest.fixture
def lib():
    torch.manual_seed(0)
    return library_of(MANIFEST, "emu-gfx950")


def operand(dtype, lines, k=160):
    """Its values as they are stored, the bytes of its scales, and what they stand for."""
    codes, exponents = torch.randint(16, (lines, k)), torch.randint(125, 130, (lines, k // 32))
    pairs = (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8)
    exact = FP4[codes] * 2.0 ** (exponents - 127).repeat_interleave(32, 1)
    return pairs if dtype == "fp4" else FP4[codes].to(E4M3), exponents.to(torch.uint8), exact


@pytest.mark.parametrize("dtype", ["fp4", "fp8"])
def test_an_mxfp4_checkpoint_takes_a_microscaled_input(lib, dtype):
    (x, x_scale, exact_x), (w, w_scale, exact_w) = operand(dtype, 5), operand("fp4", 32)
    weight = kerndex.pack_weight("mxfp4", blocks=w, scales=w_scale, target="gfx950")
    x = x.view(torch.int8) if dtype == "fp4" else x
    for call in (lib.gemm, torch.compile(lib.gemm, backend="eager", fullgraph=True)):
        found = call(x, weight, a_scale=x_scale.view(E8M0), out_dtype="f32")
        assert torch.equal(found, exact_x @ exact_w.T)


def test_quantize_gives_what_gemm_takes(lib):
    (_, _, x), (w, w_scale, exact_w) = operand("fp4", 6), operand("fp4", 16)
    weight = kerndex.pack_weight("mxfp4", blocks=w, scales=w_scale, target="gfx950")

    def layer(x):
        y, y_scale = lib.quantize(x, "fp4")
        return lib.gemm(y, weight, a_scale=y_scale, out_dtype="f32")

    for call in (layer, torch.compile(layer, backend="eager", fullgraph=True)):
        assert torch.equal(call(x.view(2, 3, 160)), (x @ exact_w.T).view(2, 3, 16))


def test_an_fp4_scale_rounds_up_and_a_value_to_nearest_even(lib):
    rows = [[6, 0.25, 0.75, -2.5], [6.01, 5, -1, 3], [0, 0, 0, 0], [torch.inf, 1, 1, 1]]
    y, y_scale = lib.quantize(torch.tensor([*rows, [2.0**-130, 0, 0, 0]]), "fp4")
    codes = torch.stack([y & 15, y >> 4 & 15], -1).view(5, 4).long()
    assert y_scale.view(torch.uint8).ravel().tolist() == [127, 128, 127, 255, 1]
    assert FP4[codes].tolist() == [[6, 0, 1, -2], [3, 2, -0.5, 1.5], *[[0] * 4] * 3]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": torch.ones(2, 63)}, "n cannot be 63"),
        ({"span": 128}, "fp4 has a span of 32, not 128"),
        ({"scale": 1.0}, "a static scale has no span of 32"),
        ({"out": torch.ones(2, 64, dtype=torch.int8)}, r"out must have shape \[2, 32\]"),
        ({"span": 32, "y_scale_out": torch.ones(2, 2)}, "y_scale_out must be e8m0, not f32"),
    ],
)
def test_what_quantize_cannot_do_in_fp4_is_refused(lib, change, cause):
    with pytest.raises(kerndex.ArgumentError, match=cause):
        lib.quantize(**{"x": torch.ones(2, 64), "quant": "fp4"} | change)


def test_mxfp8_on_both_sides_with_leading_dimensions(lib):
    (x, x_scale, exact_x), (w, w_scale, exact_w) = operand("fp8", 6), operand("fp8", 20)
    scales = {"a_scale": x_scale.view(E8M0).view(2, 3, 5), "b_scale": w_scale.view(E8M0).T}
    found = lib.gemm(x.view(2, 3, 160), w.T, out_dtype="f32", **scales)
    assert torch.equal(found, (exact_x @ exact_w.T).view(2, 3, 20))


def e8m0(*shape):
    return torch.ones(shape).to(E8M0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"a_scale": torch.ones(4, 2)}, "with scales by mx, they must be e8m0"),
        ({"a_scale": e8m0(4, 1)}, r"a_scale must have shape .*\[4, 2\] \(by mx\)"),
        ({"a_scale": None}, "needs an a_scale by mx"),
        ({"b_scale": None}, "b must be packed fp4 in groups of 32, or fp8 with such scales"),
        ({"a": torch.ones(4, 64).bfloat16()}, "a must be fp4 or fp8, not bf16"),
        ({"a": torch.ones(4, 72).to(E4M3)[:, :64]}, "each row of a must be contiguous"),
        ({"b": torch.ones(64, 8).to(E4M3)}, "each row of b.T must be contiguous"),
    ],
)
def test_what_is_not_microscaled_on_both_sides_is_refused(lib, change, cause):
    a, w = torch.ones(4, 64).to(E4M3), torch.ones(8, 64).to(E4M3)
    with pytest.raises(kerndex.ArgumentError, match=cause):
        lib.gemm(**{"a": a, "b": w.T, "a_scale": e8m0(4, 2), "b_scale": e8m0(2, 8)} | change)


def test_each_bf8_is_multiplied_as_it_is(lib):
    w = torch.arange(256).to(torch.uint8)[:, None].repeat(1, 16).view(E5M2)
    found = lib.gemm(torch.ones(1, 16).to(E5M2), w.T, out_dtype="f32")
    torch.testing.assert_close(found[0], 16 * w[:, 0].float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("k_batch", [1, 2])
def test_a_result_is_divided_by_its_scale_after_the_activation_and_saturates(lib, k_batch):
    a = torch.tensor([[1.0], [-1.0], [8.0]]).repeat(1, 256).to(E5M2)
    b = (torch.ones(16, 256) / 16).to(E5M2).T
    options = {"bias": torch.full((16,), 8.0), "activation": "relu2", "k_batch": k_batch}
    found = lib.gemm(a, b, out_dtype="fp8", out_scale=4.0, **options)
    assert found.float()[:, 0].tolist() == [24 * 24 / 4, 0, 448]
    with pytest.raises(kerndex.ArgumentError, match="out_scale needs an out_dtype of 8 bits"):
        lib.gemm(a, b, out_dtype="f32", out_scale=4.0)


def test_a_refusal_prints_an_entry_that_fits(tmp_path):
    registry = ManifestRegistry(written(tmp_path / "other.yaml", MANIFEST))
    for problem in (
        Gemm(3, 7, 96, "fp4", a_scale="mx", packed="fp4", group_size=32),
        Gemm(3, 64, 96, "fp8", a_scale="mx", b_scale="mx", shuffled=True, gated=True),
        Gemm(3, 64, 96, "bf8", out_dtype="bf8", out_scale=True),
    ):
        with pytest.raises(kerndex.NoInstanceError) as refusal:
            registry.select(problem, "gfx950")
        offered = written(tmp_path / "offered.yaml", offered_manifest(refusal.value))
        assert ManifestRegistry(offered).select(problem, "gfx950")


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"targets": "gfx942"}, "gfx942 has no scaled matrix instruction"),
        ({"wave_tile": "16x16x32"}, "use wave_tile: 16x16x128 or 32x32x64"),
        ({"dtypes": "bf16", "scales": "mx"}, "use fp4 or fp8 for a and b"),
    ],
)
def test_an_impossible_instance_is_refused_with_what_it_needs(change, advice):
    entry = {"targets": "gfx950", "dtypes": "fp4", "tile": "16x16x128", "waves": "1x1"}
    with pytest.raises(kerndex.ManifestError, match=advice):
        read_text(manifest_text("gemm", [entry | {"wave_tile": "16x16x128"} | change]))
