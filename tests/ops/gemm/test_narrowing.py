"""A tile with a min_width narrows to fill the GPU, and `verify` reaches each of its widths."""

import pytest

import kerndex
from kerndex.config import Run
from kerndex.ops import op_named
from kerndex.ops.gemm.tiling import Tiling

GEMM = op_named("gemm")


@pytest.fixture(scope="module")
def narrowing():
    shipped = kerndex.ManifestRegistry().instances("gemm", "sm_90a")
    return [instance.config for instance in shipped if instance.config.narrows]


def tiling(config, problem, compute_units=132):
    return Tiling(config, GEMM.encode(problem), Run(1, compute_units))


@pytest.mark.parametrize(
    ("m", "width", "items", "stages"),
    [(661, 136, 130, 5), (1280, 256, 130, 4), (1281, 136, 260, 5), (1, 72, 26, 7)],
)
def test_the_width_is_the_least_that_adds_no_round(narrowing, m, width, items, stages):
    config = next(c for c in narrowing if (str(c.tile), str(c.cluster)) == ("256x128x64", "1x1"))
    found = tiling(config, kerndex.Gemm(m, 3328, 512, "bf16"))
    assert (found.width, found.items, found.stages) == (width, items, stages)


def test_verify_has_a_case_for_each_width(narrowing):
    assert narrowing
    for config in narrowing:
        cases = [case for case in GEMM.cases(config) if case.compute_units and case.k_batch == 1]
        reached = {tiling(config, case.problem, case.compute_units).width for case in cases}
        assert reached == set(config.widths)
