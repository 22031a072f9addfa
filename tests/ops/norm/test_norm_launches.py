"""How a norm is launched on Hopper: the rows that it prefetches, and the room that it asks for."""

import pytest

import kerndex
from kerndex.config import Run
from kerndex.ops import op_of

UNITS = 132
# An SM's shared memory, and what CUDA takes of it for each block.
POOL, RESERVED = 228 * 1024, 1024


@pytest.fixture(scope="module")
def settings_of():
    shipped = kerndex.ManifestRegistry().instances(op="rmsnorm2d", target="sm_90a", dtype="bf16")

    def settings(tile, m, n, **options):
        problem = kerndex.RmsNorm2d(m, n, "bf16", **options)
        config = next(own.config for own in shipped if str(own.config.tile) == tile)
        op = op_of(problem)
        return op.arrange(config, op.encode(problem), Run(1, UNITS))[1]

    return settings


@pytest.mark.parametrize(("tile", "n"), [("4x1024", 1024), ("1x8192", 7168), ("1x16384", 131072)])
def test_at_most_five_megabytes_are_prefetched(settings_of, tile, n):
    ahead = settings_of(tile, 32768, n, residual=True, store_residual=True).rows_ahead
    assert 2e6 < ahead * n * 4 < 5e6


@pytest.mark.parametrize(("m", "share"), [(2116, 5), (2329, 5), (2644, 6), (3696, 7)])
def test_over_half_a_wave_keeps_each_sm_to_its_share(settings_of, m, share):
    assert POOL // (settings_of("4x1024", m, 1024).shared_bytes + RESERVED) == share


@pytest.mark.parametrize("m", [1, 2112, 3700, 100000])
def test_other_grids_ask_for_nothing_more(settings_of, m):
    assert settings_of("4x1024", m, 1024).shared_bytes == 0
