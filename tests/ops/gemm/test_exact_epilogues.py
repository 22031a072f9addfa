"""Epilogues that must lose nothing: int32 results, and terms that BLAS leaves out."""

import numpy as np
import pytest
import torch

from kerndex import Functor, Gemm
from kerndex.ops import op_named
from support.building import library_of
from support.machine import Machine, gpu_target

MANIFEST = """\
version: 1
op: gemm
instances:
  - targets: [gfx942, sm_90a]
    dtypes: int8
    block: &blocks
      - {tile: 32x32x64, waves: 2x2, wave_tile: 16x16x32}
      - {tile: 32x32x64, waves: 2x2, wave_tile: 16x8x32}
      - {tile: 64x64x128, waves: 1x1, wave_tile: 64x64x32}
    exclude: &others
      - {targets: gfx942, wave_tile: [16x8x32, 64x64x32]}
      - {targets: sm_90a, wave_tile: 16x16x32}
  - {targets: [gfx942, sm_90a], dtypes: int8, ds: {d0: int32}, epilogue: bilinear, block: *blocks,
     exclude: *others}
  - {targets: [gfx942, sm_90a], dtypes: {a: int8, c: f32}, ds: {d0: f32}, epilogue: bilinear,
     block: *blocks, exclude: *others}
"""
# 2049 x 127 x 127, which is odd and past 2 ** 25, where a float has only multiples of 4.
SUM = 33048321


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def machine(request):
    if request.param == "cuda" and gpu_target() not in ("gfx942", "sm_90a"):
        pytest.skip("the manifest has no instances for this GPU")
    target = "emu-gfx942" if request.param == "cpu" else gpu_target()
    return Machine(library_of(MANIFEST, target), request.param)


def every_result(machine, out_dtype="int32", **options):
    """The first two columns, from each instance that fits, with K whole and split in two ways."""
    a = machine.full((8, 2064), 127, torch.int8)
    a[:, 2049:] = 0
    b = a.clone()
    b[1] *= -1
    wanted = (out_dtype, "ds" in options)
    return {
        tuple(
            machine.lib.gemm(
                a, b.T, out_dtype=out_dtype, instance=own.id, k_batch=k_batch, **options
            )[7, :2].tolist()
        )
        for own in machine.lib.instances()
        if (own.params["dtypes"]["c"], bool(own.params["ds"])) == wanted
        for k_batch in (1, 3, 11)
    }


@pytest.mark.parametrize("activation", ["relu", "silu", "gelu", "gelu_tanh", "quick_gelu"])
def test_an_activation_keeps_every_bit_of_an_int32(machine, activation):
    assert every_result(machine, activation=activation) == {(SUM, 0)}


def test_relu2_squares_an_int32_exactly(machine):
    bias = machine.full((8,), -33008320, torch.float32)
    assert every_result(machine, bias=bias, activation="relu2") == {(40001**2, 0)}


def test_a_bias_and_scales_keep_every_bit_of_an_int32(machine):
    def each(value):
        return machine.full((8,), value, torch.float32)

    assert every_result(machine, bias=each(2)) == {(SUM + 2, 2 - SUM)}
    assert every_result(machine, a_scale=each(3), b_scale=each(5)) == {(15 * SUM, -15 * SUM)}
    assert every_result(machine, a_scale=each(100)) == {(2**31 - 1, -(2**31))}


def test_an_int32_d_is_added_exactly(machine):
    d = machine.full((8, 8), 2**30 + 1, torch.int32)
    found = every_result(machine, ds=(d,), epilogue=Functor("bilinear", 3, -1))
    assert found == {(3 * SUM - 2**30 - 1, -3 * SUM - 2**30 - 1)}


def test_beta_0_leaves_d_out(machine):
    for junk in (float("nan"), float("inf")):
        d = machine.full((8, 8), junk, torch.float32)
        found = every_result(machine, "f32", ds=(d,), epilogue=Functor("bilinear", 2, 0))
        assert found == {(float(np.float32(2 * SUM)), -float(np.float32(2 * SUM)))}


def test_alpha_0_leaves_the_product_out(machine):
    d, nan = machine.full((8, 8), 3, torch.float32), machine.full((8,), np.nan, torch.float32)
    found = every_result(machine, "f32", ds=(d,), a_scale=nan, epilogue=Functor("bilinear", 0, 2))
    assert found == {(6, 6)}


def test_the_reference_agrees():
    def expected(problem, **inputs):
        return op_named("gemm").reference(problem, inputs)["out"]

    one, nan = np.ones((1, 1, 1)), np.full((1, 1, 1), np.nan)
    for scalars, a, d in ((2, 0), one, nan), ((0, 2), nan, one):
        problem = Gemm(1, 1, 1, "f32", ds=["f32"], epilogue=Functor("bilinear", *scalars))
        found = expected(problem, a=a, b=one, d0=d)
        assert found.value == 2 and np.isfinite(found.tolerance)
    assert expected(Gemm(1, 1, 1, "int8", activation="relu"), a=one, b=one).tolerance == 0
