"""Calls that other libraries' users make, which the shipped manifests must accept."""

from itertools import product

import pytest

import kerndex
from kerndex import FusedMoe, Gemm, GroupedGemm, LayerNorm2d, RmsNorm2d
from kerndex.targets import REAL_TARGETS, TARGETS

HALVES = "f16", "bf16"
BY_BLOCK = {"a_scale": "block", "b_scale": "block"}
SCALED = {"g_scale": True, "d_scale": True}


def problems(eight_bit, odd):
    """With `odd` of 1, the extents allow no vectors."""
    moe = 5, 512 + 16 * odd, 256 + 16 * odd, 8, 2
    for x, y in product(HALVES, eight_bit):
        yield RmsNorm2d(5, 4096 + odd, x, quant=y, gamma="f32")
        yield LayerNorm2d(5, 4096 + odd, x, quant=y, gamma="f32", beta="f32")
    for dtype in (*HALVES, *eight_bit):
        scales = SCALED | {"a_scale": True} if dtype in eight_bit else {}
        yield FusedMoe(*moe, dtype, gate_only=True, shuffled=True, **scales)
    for fp8 in eight_bit[1:]:
        yield Gemm(5, 512 + odd, 512 + odd, fp8, out_dtype="f16", **BY_BLOCK)
        for out in HALVES:
            yield GroupedGemm(50, 512 + odd, 512 + odd, fp8, out_dtype=out, groups=4, **BY_BLOCK)
        yield FusedMoe(*moe, fp8, shuffled=True, block_scales=True, a_scale=True, **SCALED)
        yield FusedMoe(5, 512 + odd, 256 + odd, 8, 2, "bf16", fp8, fp8, **SCALED)


@pytest.fixture(scope="module")
def registry():
    return kerndex.ManifestRegistry()


@pytest.mark.parametrize("target", REAL_TARGETS)
def test_they_are_accepted_wherever_the_target_has_the_type(registry, target):
    eight_bit = ["int8", *(own for own in TARGETS[target].instructions if own.startswith("fp8"))]
    for problem in (*problems(eight_bit, 0), *problems(eight_bit, 1)):
        assert registry.select(problem, target)
