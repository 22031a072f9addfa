"""gfx90a's f16 and bf16 MFMA flush subnormal numbers to zero, and checking allows for just that."""

import numpy as np
import pytest

import kerndex
from kerndex import Functor, FusedMoe, Gemm, GemmGemm
from kerndex.dtypes import DTYPES
from kerndex.ops.base import Case
from kerndex.tune import tune
from kerndex.verify import check_case, verify
from support.building import folder_of, library_of
from support.tuning import copied

FLUSHING, KEEPING = "emu-gfx90a", "emu-gfx942"
MANIFEST = """\
version: 1
op: gemm
instances:
  targets: [gfx90a, gfx942]
  block:
    - {dtypes: {a: [f16, bf16, f32], c: f32}, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16}
    - {dtypes: {a: f16, c: f32}, a_op: scale, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16}
---
version: 1
op: gemm_gemm
instances: {targets: [gfx90a, gfx942], dtypes: f16, tile: 32x32x32, tile_o: 32, waves: 1x1,
            wave_tile: 32x32x8}
---
version: 1
op: fused_moe
instances: {targets: [gfx90a, gfx942], dtypes: f16, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x32}
"""
# With inputs of 2^-8, each computes a subnormal operand for its last product.
COMPUTED_OPERANDS = [
    Gemm(8, 8, 8, "f16", out_dtype="f32", a_op=Functor("scale", 2**-8)),
    GemmGemm(8, 64, 8, 8, "f16"),
    FusedMoe(4, 16, 64, 2, 2, "f16"),
]


@pytest.fixture(scope="module")
def lib():
    return library_of(MANIFEST, FLUSHING, KEEPING)


@pytest.mark.parametrize(
    ("dtype", "a", "b", "is_flushed"),
    [
        ("f16", 2.0**-15, 4, True),
        ("f16", 4, -(2.0**-24), True),
        ("f16", 2.0**-14, 2.0**-14, False),
        ("bf16", 2.0**-127, 4, True),
        ("bf16", 2.0**-100, 2.0**-40, True),
        ("bf16", 2.0**-126, 1, False),
        ("f32", 2.0**-127, 2.0**-10, False),
    ],
)
def test_only_gfx90a_flushes(lib, dtype, a, b, is_flushed):
    operands = [np.full((8, 8), value, DTYPES[dtype].numpy) for value in (a, b)]
    for target, expected in [(KEEPING, 8 * a * b), (FLUSHING, 0 if is_flushed else 8 * a * b)]:
        found = lib.gemm(operands[0], operands[1].T, out_dtype="f32", target=target)
        assert (found == expected).all(), target


def test_verify_passes(lib):
    verdicts = list(verify(lib, lib.instances(target=FLUSHING, dtype="f16")))
    assert [verdict.failures for verdict in verdicts] == [[]] * 4


@pytest.mark.parametrize("problem", COMPUTED_OPERANDS, ids=repr)
def test_flushing_is_allowed_on_gfx90a_alone(lib, problem, monkeypatch):
    def adjust(name, values):
        if name != "topk_ids":
            values[...] = {"b0": 2**-10, "g": 2**-6}.get(name, 2**-8 if name in "ax" else 1)

    def faults(target):
        return check_case(
            lib, lib.select(problem, target).instance, Case("", problem, adjust=adjust)
        )

    assert faults(FLUSHING) == faults(KEEPING) == []
    monkeypatch.setattr("kerndex.pipeline.subnormals._FLUSHED", {})
    assert "is 0, not" in faults(FLUSHING)[0]


def test_tuning_finds_nothing_wrong(tmp_path):
    folder = copied(folder_of(MANIFEST, FLUSHING, KEEPING), tmp_path)
    problems = [
        Gemm(40, 40, 64, "f16", out_dtype="f32", a_op=Functor("scale", 2**-14)),
        FusedMoe(16, 256, 64, 2, 2, "f16"),
    ]
    tune(folder, problems, target=FLUSHING)
    lib = kerndex.load(folder)
    assert [lib.select(problem, FLUSHING).source for problem in problems] == ["tuned"] * 2
