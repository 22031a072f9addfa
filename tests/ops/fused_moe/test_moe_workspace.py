"""A large problem takes H in passes that share one set of terms."""

from dataclasses import replace

import pytest

import kerndex
from kerndex import FusedMoe
from kerndex.config import Run
from kerndex.ops import op_named
from kerndex.ops.base import Case
from kerndex.ops.fused_moe.checking import normalize_input
from kerndex.ops.fused_moe.tiling import Tiling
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


@pytest.mark.parametrize(
    ("target", "dtype", "most"), [("gfx942", "fp8_fnuz", 300e6), ("sm_90a", "fp8", 50e6)]
)
def test_deepseeks_workspace_is_small_and_serves_fewer_tokens(target, dtype, most):
    registry = kerndex.ManifestRegistry()
    problem = FusedMoe(4096, 7168, 256, 256, 8, dtype, block_scales=True)
    instance = registry.select(problem, target).instance.id
    sizes = {
        tokens: registry.select(
            replace(problem, tokens=tokens), target, instance=instance
        ).workspace_bytes
        for tokens in range(128, 9000, 128)
    }
    assert [*sizes.values()] == sorted(sizes.values())
    assert sizes[4096] < most


def test_verify_takes_each_wgmma_instance_through_passes_that_discard_their_terms():
    op, shipped = op_named("fused_moe"), kerndex.ManifestRegistry().instances("fused_moe", "sm_90a")
    configs = [own.config for own in shipped if own.config.takes_passes]
    assert configs
    for config in configs:
        (case,) = (own for own in op.cases(config) if own.name == "passes")
        tiling = Tiling(config, op.encode(case.problem), Run(1, case.compute_units))
        assert tiling.terms.columns < case.problem.hidden
        assert tiling.discards_terms
