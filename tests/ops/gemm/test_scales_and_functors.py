import pytest
import torch

import kerndex
from kerndex import ArgumentError, Functor, Gemm
from kerndex.manifest import read_manifests
from support.building import library_of, manifest_of
from support.machine import Machine, gpu_target

FP8 = torch.float8_e4m3fn


@pytest.fixture(scope="session")
def emulated():
    """Of what ships for gfx950, the small tiles of the signatures that these tests call."""

    def is_called(c):
        if c.tile.m > 32 or c.dtypes.a != c.dtypes.b or c.dtypes.c == "f16":
            return False
        if c.dtypes.a in ("int8", "fp8"):
            return c.layouts == "rcr" and not (c.shuffled or c.gated)
        return c.dtypes.a == "bf16" and c.layouts == ("rcr" if c.d_tensors else "rrc")

    own = (i for i in read_manifests() if (i.op, i.target) == ("gemm", "gfx950"))
    shipped = [i for i in own if is_called(i.config)]
    return library_of(manifest_of(shipped), "emu-gfx950")


def powers_of_two(machine, *shape):
    return torch.exp2(machine.integers(*shape, dtype=torch.float32))


@pytest.mark.parametrize("dtype", [torch.int8, FP8], ids=str)
@pytest.mark.parametrize("k", [256, 77])
@pytest.mark.parametrize(
    ("a_shape", "b_shape"), [((), ()), ((20, 1), (1, 48)), ((20,), (48,)), ((1,), (1, 48))]
)
def test_scales_by_tensor_row_and_column(machine, dtype, k, a_shape, b_shape):
    a, b = machine.integers(20, k, dtype=dtype), machine.integers(48, k, dtype=dtype).T
    a_scale, b_scale, bias = (
        powers_of_two(machine, *a_shape),
        powers_of_two(machine, *b_shape),
        machine.integers(48),
    )
    exact = a.double() @ b.double() * a_scale.reshape(-1, 1) * b_scale + bias
    for k_batch in (1, 2):
        assert torch.equal(
            machine.lib.gemm(a, b, a_scale=a_scale, b_scale=b_scale, bias=bias, k_batch=k_batch),
            exact.bfloat16(),
        )


@pytest.mark.parametrize(("n", "k"), [(256, 384), (200, 300), (200, 128), (64, 128)])
def test_scales_by_block_apply_inside_the_sum(machine, n, k):
    a, b = machine.integers(20, k, dtype=FP8), machine.integers(n, k, dtype=FP8).T
    a_scale, b_scale = (
        powers_of_two(machine, 20, -(-k // 128)),
        powers_of_two(machine, -(-k // 128), -(-n // 128)),
    )
    wide_a = a.double() * a_scale.repeat_interleave(128, 1)[:, :k]
    wide_b = b.double() * b_scale.repeat_interleave(128, 0).repeat_interleave(128, 1)[:k, :n]
    plan = machine.lib.plan(Gemm(20, n, k, "fp8", a_scale="block", b_scale="block"))
    assert torch.equal(plan(a, b, a_scale=a_scale, b_scale=b_scale), (wide_a @ wide_b).bfloat16())


def test_an_int32_result_keeps_every_bit(machine):
    a = machine.full((4, 2064), 127, torch.int8)
    a[:, 0] = 2
    for k_batch in (1, 4, 16):
        assert (machine.lib.gemm(a, a.T, k_batch=k_batch) == 2063 * 127 * 127 + 4).all()


def test_a_long_fp8_sum_is_kept_in_f32(machine):
    a = machine.full((16, 16384), 2**-4, FP8)
    a[:, :128] = 16
    assert (machine.lib.gemm(a, a.T, out_dtype="f32", k_batch=1) == 128 * 256 + 16256 / 256).all()


def test_the_wrong_fp8_is_refused_by_name(machine):
    if machine.device == "cuda" and gpu_target() == "gfx942":
        pytest.skip("this is its own fp8")
    a = machine.integers(16, 64, dtype=torch.float8_e4m3fnuz)
    with pytest.raises(kerndex.NoInstanceError, match="does not multiply fp8_fnuz"):
        machine.lib.gemm(a, a.T)


@pytest.mark.parametrize(
    ("epilogue", "formula"),
    [
        (None, lambda x, d: x + d),
        ("bias_relu", lambda x, d: (x + d).relu()),
        ("multiply", lambda x, d: x * d),
        (Functor("bilinear", alpha=0.5, beta=-2), lambda x, d: 0.5 * x - 2 * d),
    ],
    ids=["add", "bias_relu", "multiply", "bilinear"],
)
@pytest.mark.parametrize("d_shape", [(20, 48), (48,), (20, 1)])
def test_functors_see_the_whole_sum_and_a_broadcast_d(machine, epilogue, formula, d_shape):
    a, b, d = machine.integers(20, 256), machine.integers(48, 256).T, machine.integers(*d_shape)
    for k_batch in (1, 3):
        c = machine.lib.gemm(a, b, ds=(d,), epilogue=epilogue, k_batch=k_batch)
        assert torch.equal(c, formula(a.double() @ b.double(), d).bfloat16())


def test_functors_on_the_operands():
    manifest = (
        "version: 1\nop: gemm\ninstances:\n  {targets: gfx942, a_op: scale_relu, b_op: scale,"
    )
    manifest += " tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16}"
    machine = Machine(library_of(manifest, "emu-gfx942"), "cpu")
    a, b = machine.integers(20, 72), machine.integers(48, 72).T
    c = machine.lib.gemm(a, b, a_op=Functor("scale_relu", -2), b_op=Functor("scale", 0.25))
    assert torch.equal(c, ((-2 * a.double()).relu() @ b.double() / 4).bfloat16())
    with pytest.raises(kerndex.NoInstanceError, match="a_op is pass_through, not scale_relu"):
        machine.lib.gemm(a, b)


def test_a_column_major_output(machine):
    a, b, out = machine.integers(20, 64), machine.integers(64, 48), machine.full((48, 20), 0).T
    assert torch.equal(machine.lib.gemm(a, b, out=out), (a.double() @ b.double()).bfloat16())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"a_scale": torch.ones(5, 1)}, r"a_scale must .* \[4, 1\] \(by row\)"),
        ({"a_scale": torch.ones(4, 3)}, r"a_scale must .* \[4, 2\] \(by block\)"),
        ({"a_scale": torch.ones(4, 1).int()}, "a_scale must be one of f32, f16, bf16"),
        ({"a_scale": torch.ones(4, 2), "b_scale": torch.ones(1, 8)}, "b_scale must be by block"),
        ({"ds": (torch.ones(4, 7),)}, r"d0 must have shape \[4, 8\]"),
        ({"ds": (None, torch.ones(4, 8))}, "d1 is given without"),
        ({"ds": torch.ones(4, 8)}, "ds must be a tuple"),
        ({"epilogue": "add"}, "needs ds"),
        ({"epilogue": "relu", "activation": "gelu"}, "but activation is gelu"),
        ({"a_op": "add"}, "unknown a_op"),
        ({"epilogue": "mulitply"}, "did you mean multiply"),
    ],
)
def test_a_bad_scale_d_or_functor_is_named(emulated, options, cause):
    a, b = torch.ones(4, 256, dtype=torch.int8), torch.ones(256, 8, dtype=torch.int8)
    with pytest.raises(ArgumentError, match=cause):
        emulated.gemm(a, b, **options)


def test_scales_by_line_may_lead_with_the_batch(machine):
    a, b = (machine.integers(2, lines, 256, dtype=torch.int8) for lines in (4, 8))
    rows, columns = (machine.integers(2, lines, dtype=torch.float32) for lines in (4, 8))
    expected = a.double() @ b.mT.double() * rows[:, :, None] * columns[:, None]
    assert torch.equal(
        machine.lib.gemm(a, b.mT, a_scale=rows, b_scale=columns), expected.bfloat16()
    )
    with pytest.raises(kerndex.ArgumentError, match=r"by row or by block; give it as \[2, 2, 1\]"):
        machine.lib.gemm(a[:, :2], b.mT, a_scale=rows[:, :2])
