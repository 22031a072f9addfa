"""Before gfx950, AMD rounds to bf16 in integer arithmetic, and looks for NaN once a run."""

import numpy as np
import pytest

from kerndex.dtypes import DTYPES
from support.building import library_of

MANIFEST = """\
version: 1
op: gemm
instances: {targets: gfx942, dtypes: bf16, tile: 16x32x32, waves: 1x2, wave_tile: 16x16x32}
"""
BF16 = DTYPES["bf16"].numpy
# Two ties, the neighbours of one, an overflow, a subnormal and the infinities.
NUMBERS = (
    0x3F808000,
    0x3F818000,
    0x3F807FFF,
    0xBF808001,
    0x7F7FFFFF,
    0x18000,
    0x7F800000,
    0xFF800000,
)


@pytest.mark.parametrize("nan", [0x7FFFFFFF, 0xFFFF8000, 0x7F800001])
def test_a_nan_anywhere_in_a_run_is_kept_and_spares_its_neighbours(nan):
    runs = np.tile(np.array(NUMBERS, np.uint32), (17, 1))
    runs[8:16, 6:] = 0
    for place in range(16):
        runs[place, place % 8] = nan
    bias = runs.ravel().view(np.float32)
    a, w = np.zeros((1, 8), BF16), np.zeros((len(bias), 8), BF16)
    found = library_of(MANIFEST, "emu-gfx942").gemm(a, w.T, bias=bias)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(
            found[0].astype(np.float32), bias.astype(BF16).astype(np.float32)
        )
