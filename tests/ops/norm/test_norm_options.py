"""gamma_offset, an f32 residual, and quantising by span or by a static scale."""

import pytest
import torch
from torch.nn import functional

import kerndex
import kerndex.torch
from support.building import library_of
from support.machine import Machine

MANIFEST = """\
version: 1
op: rmsnorm2d
instances:
  - targets: gfx942
    fused_add: optional
    gamma_offset: true
    block:
      - {tile: 1x512, waves: 1x1, residual_dtype: f32}
      - {tile: 1x512, waves: 1x1, dtypes: {y: int8}, quant_options: true}
      - {tile: 2x128, waves: 2x1, dtypes: {y: int8, gamma: any}, quant_options: true, vector: 1,
         two_pass: true, residual_dtype: any}
"""


@pytest.fixture(scope="module")
def emulated():
    return library_of(MANIFEST, "emu-gfx942")


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    torch.manual_seed(0)
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    return Machine(request.getfixturevalue("emulated"), "cpu")


def normalized(x, gamma):
    return functional.rms_norm(x.double(), x.shape[-1:], gamma.double(), 1e-5)


def assert_quantized(found, exact, scales):
    assert (found - (exact / scales).clamp(-128, 127)).abs().max() < 0.501


def test_the_offset_is_added_in_f32(machine):
    x, gamma = machine.full((1, 8), 1), machine.full((8,), 2**-10)
    y = machine.lib.rmsnorm2d(x, gamma, 0.0, gamma_offset=1.0, quant="int8").y_scale
    assert y.item() == pytest.approx((1 + 2**-10) / 127, rel=1e-6)


def test_an_f32_residual_keeps_its_bits(machine):
    x, gamma, residual = machine.normal(3, 264), machine.normal(264), machine.normal(3, 264).float()
    residual += 2**-12
    total = x + residual
    y = machine.lib.rmsnorm2d(x, gamma, residual=residual, residual_out=residual, gamma_offset=1).y
    assert torch.equal(residual, total)
    torch.testing.assert_close(y, normalized(total, gamma.double() + 1).bfloat16())


@pytest.mark.parametrize("span", [128, 32])
@pytest.mark.parametrize("n", [264, 301])
@pytest.mark.parametrize("step", [1, 2], ids=["dense", "in groups"])
def test_spans(machine, span, n, step):
    x, gamma = machine.normal(2 * step, 3, n)[::step], machine.normal(n)
    exact = normalized(x, gamma)
    scales = torch.stack([own.abs().amax(-1) / 127 for own in exact.split(span, -1)], -1)
    for _ in range(2):
        found = machine.lib.rmsnorm2d(x, gamma, quant="int8", span=span)
        torch.testing.assert_close(found.y_scale, scales.float())
        assert found.y_scale.stride() == (3, 1, 6)
        assert_quantized(found.y, exact, scales.repeat_interleave(span, -1)[..., :n])
    given = torch.empty_like(scales, dtype=torch.float)
    machine.lib.rmsnorm2d(x, gamma, quant="int8", span=span, y_scale_out=given)
    assert torch.equal(given, found.y_scale)


def test_a_static_scale_and_the_unquantised_result(machine):
    x, gamma = machine.normal(3, 264), machine.normal(264)
    exact = normalized(x, gamma)

    def call(x, z):
        found = machine.lib.rmsnorm2d(x, gamma, quant="int8", scale=2**-6, unquantized_out=z)
        return found.y, found.y_scale

    for run in (call, call, torch.compile(call, fullgraph=True, backend="aot_eager")):
        y, scale = run(x, z := torch.zeros_like(x))
        assert_quantized(y, exact, scale.item())
        assert scale == 2**-6 and y.max() == 127
        torch.testing.assert_close(z, exact.bfloat16())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"span": 128}, "span needs quant"),
        ({"scale": 0.5}, "scale needs quant"),
        ({"quant": "int8", "span": 64}, "unknown span"),
        ({"quant": "int8", "span": "tensor"}, "a static scale spans the tensor"),
        ({"quant": "int8", "span": 32, "scale": 0.5}, "a static scale spans the tensor"),
        ({"quant": "int8", "scale": torch.ones(3)}, "scale must have shape"),
        ({"quant": "int8", "span": 32, "y_scale_out": torch.ones(3)}, "y_scale_out must have"),
        ({"quant": "int8", "y_scale_out": torch.ones(6)[::2]}, "y_scale_out must be contiguous"),
        ({"gamma_offset": 1.0}, "gamma_offset needs gamma"),
    ],
)
def test_a_senseless_option_is_named(emulated, options, cause):
    with pytest.raises(kerndex.ArgumentError, match=cause):
        emulated.rmsnorm2d(torch.ones(3, 64, dtype=torch.bfloat16), **options)
