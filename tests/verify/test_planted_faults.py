"""Verification can fail: each fault planted in a copy of the kernels is caught."""

import numpy as np
import pytest

from kerndex.ops.base import Expected
from kerndex.verify.comparison import first_wrong_row
from support.building import CACHE, written
from support.mutants import Checkout

MANIFEST = """\
version: 1
op: gemm
instances: {targets: gfx942, tile: 64x64x32, waves: 2x2, wave_tile: 32x32x8}
"""
FAULTS = {
    "a missing barrier": (
        "pipeline/portable_loop.h",
        "      block_barrier();\n      const auto following",
        "      const auto following",
        "rows are wrong",
    ),
    "shared memory read unwritten": (
        "tile/operand_tile.h",
        "exists) continue;\n      Pack<T, kVector> runs",
        "exists || thread_ == 9) continue;\n      Pack<T, kVector> runs",
        "is nan",
    ),
    "a dropped K tail": (
        "pipeline/schedule.h",
        "ceil_div(k, depth)",
        "k / depth",
        "rows are wrong",
    ),
    "a wrong lane layout": (
        "tile/mma.h",
        "i / 4 * 8 + lane / M * 4",
        "i / 4 * 4 + lane / M * 16",
        "rows are wrong",
    ),
    "a store past the last row": (
        "gemm/epilogue.h",
        "row < args.m",
        "row <= args.m",
        "beside out were overwritten",
    ),
    "truncation to bf16": (
        "tile/minifloat.h",
        "bits + 0x7fff + (bits >> 16 & 1)",
        "bits",
        "rows are wrong",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails_verification(tmp_path, fault):
    file, old, new, symptom = FAULTS[fault]
    checkout = Checkout(tmp_path)
    checkout.edit(f"templates/{file}", old, new)
    manifest = written(tmp_path / "m.yaml", MANIFEST)
    built = checkout.kerndex("build", manifest, "--target", "emu-gfx942", "--cache", CACHE)
    assert built.returncode == 0, built.stderr
    verified = checkout.kerndex("verify")
    assert verified.returncode == 1
    assert symptom in verified.stdout


def test_one_bad_row_among_many_is_found():
    exact = np.random.default_rng(0).standard_normal((1024, 64))
    found = exact.astype(np.float16)
    assert first_wrong_row(found, Expected(exact, 1e-6), "f16") is None
    found[700] = 0
    assert first_wrong_row(found, Expected(exact, 1e-6), "f16").startswith(
        "1 of 1024 rows are wrong; [700, 0]"
    )
