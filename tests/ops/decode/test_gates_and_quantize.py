"""act_and_mul and quantize, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from ml_dtypes import bfloat16

import kerndex

FP8, NAN, INF = torch.float8_e4m3fn, float("nan"), float("inf")


def gpt_oss(gate, up):
    gate = gate.clamp(max=7)
    return gate * torch.sigmoid(1.702 * gate) * (up.clamp(-7, 7) + 1)


GATES = {
    "silu": lambda gate, up: F.silu(gate) * up,
    "gelu": lambda gate, up: F.gelu(gate) * up,
    "gelu_pytorch_tanh": lambda gate, up: F.gelu(gate, approximate="tanh") * up,
    "relu2": lambda gate, up: gate.relu() ** 2 * up,
    "quick_gelu": lambda gate, up: gate * torch.sigmoid(1.702 * gate) * up,
    "swiglu_oai": gpt_oss,
}


def bits(tensor):
    return tensor.view(torch.int8)


def by_torch(x, dtype, span):
    """The result, and a scale for each of its elements. Divisions are in f32, on the host."""
    x = x.float().cpu()
    width = span if isinstance(span, int) else x.shape[-1]
    largest = torch.cat([own.abs().amax(-1, True).expand_as(own) for own in x.split(width, -1)], -1)
    largest = largest.max().expand_as(x) if span == "tensor" else largest
    scale = torch.where(largest == 0, 1, largest / (448 if dtype == FP8 else 127))
    return (x / scale if dtype == FP8 else (x / scale).round()).to(dtype), scale


@pytest.mark.parametrize("n", [72, 13])
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("activation", GATES)
def test_each_gate(machine, activation, interleaved, n):
    x = machine.normal(2, 3, 2 * n) * 5
    x[0, 0, 0] = x[0, 1, -1] = NAN
    gate, up = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    y = machine.lib.act_and_mul(x, activation=activation, interleaved=interleaved)
    expected = GATES[activation](gate.double(), up.double()).bfloat16()
    torch.testing.assert_close(y, expected, rtol=2**-7, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize("n", [1096, 131])
@pytest.mark.parametrize("dtype", [FP8, torch.int8])
@pytest.mark.parametrize("span", ["row", "tensor", 128, 32])
def test_quantize_gives_the_bits_of_a_true_division(machine, span, dtype, n):
    x = machine.normal(2, 3, n)
    # With these maxima many quotients are ties.
    x[0, 0, ::16], x[0, 1, ::16], x[1, 0], x[1, 1, 0] = 5.25, 7.9375, 0, -0.0
    y, y_scale = machine.lib.quantize(x, dtype, span=span)
    expected, scale = by_torch(x, dtype, span)
    assert torch.equal(bits(y).cpu(), bits(expected))
    shaped = {"row": scale[..., 0], "tensor": scale[0, 0, :1]}.get(span)
    assert torch.equal(y_scale.cpu(), scale[..., ::span] if shaped is None else shaped)


def test_scales_by_128_are_column_major_unless_they_are_given(machine):
    x = machine.normal(2, 3, 256)
    for _ in range(2):
        scales = machine.lib.quantize(x, "fp8", span=128).y_scale
        assert scales.stride() == (3, 1, 6)
    given = torch.empty(2, 3, 2, device=machine.device)
    assert machine.lib.quantize(x, "fp8", span=128, y_scale_out=given).y_scale is given
    assert torch.equal(given, scales)


class Foreign:
    """A DLPack producer, for which kerndex can allocate only row-major tensors."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    def __array_namespace__(self):
        return torch


def test_other_frameworks_get_the_same_scales(emulated):
    x = np.random.default_rng(0).standard_normal((3, 256)).astype(bfloat16)
    scales = emulated.quantize(x, "int8", span=128).y_scale
    assert scales.flags.f_contiguous
    largest = np.abs(x.astype(np.float32)).reshape(3, 2, 128).max(-1)
    assert np.array_equal(scales, largest / np.float32(127))
    foreign = Foreign(torch.from_numpy(x.astype(np.float32)).bfloat16())
    assert np.array_equal(emulated.quantize(foreign, "int8", span=128).y_scale.numpy(), scales)


def test_a_static_scale_saturates_and_is_given_back(machine):
    x = torch.tensor([[1, -3, 1e6, -INF, INF, NAN, 0, 0.75]], device=machine.device).bfloat16()
    scale = machine.full((), 0.5, torch.float32)
    y, y_scale = machine.lib.quantize(x, "fp8", scale=scale)
    expected = torch.tensor([[2, -6, 448, -448, 448, NAN, 0, 1.5]], device=machine.device)
    torch.testing.assert_close(y.float(), expected, rtol=0, atol=0, equal_nan=True)
    assert y_scale is scale
    for same in (0.5, scale.half(), scale.bfloat16()[None]):
        assert torch.equal(bits(machine.lib.quantize(x, "fp8", scale=same).y), bits(y))


def test_a_nan_reaches_its_own_scale_and_no_other(machine):
    x = machine.normal(2, 256)
    x[1, 130] = NAN
    scales = machine.lib.quantize(x, "int8", span=128).y_scale
    assert scales.isnan().tolist() == [[False, False], [False, True]]


@pytest.mark.parametrize("span", ["row", 128])
def test_a_quantised_gate_is_rounded_once(machine, span):
    # relu's product of two bf16 is exact in f32, and is not in bf16.
    x = machine.normal(5, 2 * 392)
    y, _ = machine.lib.act_and_mul(x, "relu", quant="fp8", span=span)
    expected, _ = by_torch(x[:, :392].float().relu() * x[:, 392:].float(), FP8, span)
    assert torch.equal(y.float().cpu(), expected.float())


@pytest.mark.gpu
@pytest.mark.parametrize("span", ["row", "tensor", 128])
def test_gemm_takes_the_scales_as_they_come(gpu, span):
    x, w = gpu.normal(70, 512), gpu.normal(256, 512).to(FP8)
    a, a_scale = gpu.lib.quantize(x, "fp8", span=span)
    b_scale = gpu.full((4, 2) if span == 128 else (1,), 1, torch.float32)
    c, exact = gpu.lib.gemm(a, w.T, a_scale=a_scale, b_scale=b_scale), x.float() @ w.float().T
    assert (c - exact).norm() < 0.04 * exact.norm()


@pytest.mark.parametrize(
    ("method", "columns", "options", "cause"),
    [
        ("act_and_mul", 15, {}, "x must have shape"),
        ("act_and_mul", 16, {"activation": "swiglu"}, "activation"),
        ("act_and_mul", 16, {"span": 128}, "a span of 128 needs quant"),
        ("act_and_mul", 16, {"scale": 1.0}, "scale needs quant"),
        ("act_and_mul", 16, {"quant": "fp8"}, "quant is fp8, but out is bf16"),
        ("quantize", 8, {"quant": "f16"}, "quant must be one of"),
        ("quantize", 8, {"quant": "int8"}, "out is bf16, but quant is int8"),
        ("quantize", 8, {"span": 64}, "span"),
    ],
)
def test_a_bad_call_names_its_argument_and_writes_nothing(machine, method, columns, options, cause):
    out = machine.full((2, 8), 7)
    with pytest.raises(kerndex.ArgumentError, match=cause):
        getattr(machine.lib, method)(machine.normal(2, columns), out=out, **options)
    assert (out == 7).all()


def test_bad_scales_are_named(machine):
    x, scales = machine.normal(2, 256), machine.full((2,), 1, torch.float32)
    for options, cause in [
        ({"scale": scales}, "scale must have shape"),
        ({"scale": 1.0, "span": 32}, "a static scale has no span of 32"),
        ({"y_scale_out": scales, "span": 128}, "y_scale_out must have shape"),
    ]:
        with pytest.raises(kerndex.ArgumentError, match=cause):
            machine.lib.quantize(x, "fp8", **options)


def test_rows_past_4_gib_are_right(emulated):
    """Only the pages that hold the rows are ever touched."""
    x, out = (np.empty((3, 2**31), bfloat16)[:, :n] for n in (32, 16))
    x[...] = np.arange(96).reshape(3, 32) % 11
    emulated.act_and_mul(x, "relu", out=out)
    assert np.array_equal(out, x[:, :16] * x[:, 16:])
