"""The norms on AMD: their instruction counts, and the short cuts behind those."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kerndex
from support.building import CACHE, benchmark, library_of, manifest_of

COUNTS = benchmark("amd_counts")
COUNTS.CACHE = CACHE


def chosen(quant=None):
    return COUNTS.chosen(kerndex.RmsNorm2d(4096, 4096, "bf16", quant=quant), "gfx942")


@pytest.mark.parametrize(("quant", "most"), [(None, 14), ("fp8_fnuz", 20)])
def test_rmsnorm_is_tight_and_waits_for_memory_once(quant, most):
    instance, x = chosen(quant), np.ones((1, 4096), bfloat16)
    found = COUNTS.executed(instance, x, x[0], quant=quant)
    assert 6 < found.instructions / instance.config.values_per_thread <= most
    assert found.narrow_loads == 0
    assert found.drains <= 1


def test_every_nan_of_bf16_stays_a_nan():
    nans = np.concatenate([np.arange(0x7F81, 0x8000), np.arange(0xFF81, 0x10000)])
    gamma = np.ones(512, bfloat16)
    gamma[:254] = nans.astype(np.uint16).view(bfloat16)
    x = np.ones((2, 512), bfloat16)
    x[1, 300] = gamma[126]
    y = library_of(manifest_of([chosen()]), "emu-gfx942").rmsnorm2d(x, gamma).y
    assert np.isnan(y).sum(axis=1).tolist() == [254, 512]
