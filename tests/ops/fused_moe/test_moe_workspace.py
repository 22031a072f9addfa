"""On AMD, a large problem takes H in passes that share one set of terms."""

from dataclasses import replace

import pytest

import kerndex
from kerndex import FusedMoe
from kerndex.ops.base import Case
from kerndex.ops.fused_moe.checking import normalize_input
from kerndex.verify.runner import check_case
from support.building import library_of

MANIFEST = """
version: 1
op: fused_moe
instances:
  - {targets: gfx942, dtypes: int8, shuffled: true, tile: 64x64x64, waves: 1x1, wave_tile: 32x32x32}
  - {targets: gfx942, dtypes: fp8_fnuz, scales: block, tile: 64x64x128, waves: 1x1,
     wave_tile: 32x32x32}
"""
SHAPE = {"tokens": 128, "hidden": 304, "intermediate": 16, "experts": 2, "topk": 6}


@pytest.mark.parametrize(
    "problem",
    [
        FusedMoe(**SHAPE, dtype="int8", shuffled=True, a_scale="f32", g_scale="f32", d_scale="f16"),
        FusedMoe(**SHAPE, dtype="fp8_fnuz", block_scales=True),
    ],
    ids=["shuffled", "block scales"],
)
def test_passes_are_right_in_less_workspace(problem):
    lib = library_of(MANIFEST, "emu-gfx942")
    passes, whole = (lib.plan(problem, compute_units=units) for units in (1, 304))
    assert passes.workspace_bytes < whole.workspace_bytes
    case = Case(
        "passes", problem, compute_units=1, adjust=lambda *given: normalize_input(problem, *given)
    )
    assert check_case(lib, lib.select(problem).instance, case) == []


def test_deepseeks_workspace_is_under_300_mb_and_serves_fewer_tokens():
    registry = kerndex.ManifestRegistry()
    problem = FusedMoe(4096, 7168, 256, 256, 8, "fp8_fnuz", block_scales=True)
    instance = registry.select(problem, "gfx942").instance.id
    sizes = [
        registry.select(
            replace(problem, tokens=tokens), "gfx942", instance=instance
        ).workspace_bytes
        for tokens in range(256, 4097, 256)
    ]
    assert sizes == sorted(sizes)
    assert sizes[-1] < 300e6
