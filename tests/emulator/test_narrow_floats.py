"""The kernels' own conversions, over every value of each narrow type and every tie between two."""

import numpy as np
import pytest

from kerndex.dtypes import DTYPES, rounded
from support.building import library_of

MANIFEST = """\
version: 1
op: gemm
instances:
  - targets: gfx942
    dtypes: [{a: f32, c: [f16, bf16, fp8, fp8_fnuz, int8]}, {a: [f16, bf16, fp8_fnuz], c: f32}]
    block: &block {tile: 64x16x32, waves: 1x1, wave_tile: 16x16x32, vector: 1}
  - {targets: gfx942, dtypes: [{a: f32, c: [bf8, bf8_fnuz]}, {a: bf8_fnuz, c: f32}], block: *block}
  - {targets: gfx950, dtypes: {a: f32, c: [fp8, fp8_fnuz]}, block: *block}
"""


def all_values(name):
    dtype = DTYPES[name].numpy
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def convert(values, dtype, target="emu-gfx942"):
    return library_of(MANIFEST, target).gemm(
        values[:, None], np.ones((1, 1), values.dtype), out_dtype=dtype
    )[:, 0]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", ["f16", "bf16", "fp8_fnuz", "bf8_fnuz"])
def test_widening_is_exact(name):
    values = all_values(name)
    np.testing.assert_array_equal(convert(values, "f32"), values.astype(np.float32))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("name", "target"),
    [
        *(
            (name, "emu-gfx942")
            for name in ("f16", "bf16", "fp8", "fp8_fnuz", "bf8", "bf8_fnuz", "int8")
        ),
        # Each of these targets converts one 8-bit float in hardware, and the other in software.
        *((name, "emu-gfx950") for name in ("fp8", "fp8_fnuz")),
    ],
)
def test_narrowing_rounds_to_nearest_even_and_8_bits_saturate(name, target):
    exact = all_values(name).astype(np.float64)
    exact = np.unique(exact[np.isfinite(exact)])
    ties = ((exact[1:] + exact[:-1]) / 2).astype(np.float32)
    beyond = [241, -449, 3e38, -3e38, 65519.9, 65520, np.inf, -np.inf] + [np.nan] * (name != "int8")
    values = np.concatenate(
        [ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), beyond], dtype=np.float32
    )
    np.testing.assert_array_equal(
        convert(values, name, target).astype(np.float64), rounded(values, name)
    )
