"""A packed weight in the place of a tensor: in calls, plans and compiled functions."""

from functools import partial

import pytest
import torch

import kerndex
from support.building import library_of
from support.checkpoints import layer
from support.machine import Machine

MANIFEST = """
version: 1
op: gemm
instances:
  - targets: gfx942
    dtypes: fp8_fnuz
    scales: [row_column, block]
    block: &block {tile: 32x32x128, waves: 2x2, wave_tile: 16x16x32}
  - {targets: gfx942, dtypes: {a: bf16, b: [int4, fp4, int8]}, packed: true, block: *block}
  - {targets: gfx942, dtypes: {a: bf16, b: fp8_fnuz}, scales: [row_column, block], block: *block}
---
version: 1
op: grouped_gemm
instances:
  - targets: gfx942
    dtypes: fp8_fnuz
    scales: row_column
    block: &block {tile: 32x32x128, waves: 2x2, wave_tile: 16x16x32}
  - {targets: gfx942, dtypes: {a: bf16, b: int4}, block: *block}
"""


@pytest.fixture(scope="module")
def emulated():
    return library_of(MANIFEST, "emu-gfx942")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def packed(machine, format, shape, *group, more=(), **options):
    tensors, exact = layer(format, shape, *group, **options)
    tensors = {name: own.to(machine.device) for name, own in (tensors | dict(more)).items()}
    target = "gfx942" if machine.device == "cpu" else None
    return kerndex.pack_weight(format, **tensors, target=target), exact.to(machine.device)


def assert_close(found, exact):
    assert ((found - exact).norm(dim=-1) <= 2**-7 * exact.norm(dim=-1)).all()


def fp8_input(machine, weight, *shape):
    dtype = torch.float8_e4m3fn if weight.dtype == "fp8" else torch.float8_e4m3fnuz
    return machine.normal(*shape, dtype=dtype)


@pytest.mark.parametrize(
    ("format", "shape", "options"),
    [
        ("awq", (48, 256), {"group": 128}),
        ("gptq", (32, 192), {"group": 32, "act_order": True}),
        ("gptq_v2", (16, 128), {"group": 64, "bits": 8, "symmetric": True}),
        ("compressed-tensors", (24, 104), {"group": 64}),
        ("mxfp4", (32, 96), {}),
        ("fp8", (24, 64), {"group": 0}),
        ("fp8", (256, 384), {"group": None}),
    ],
    ids=str,
)
def test_each_format_beside_a_16_bit_input(machine, format, shape, options):
    weight, exact = packed(machine, format, shape, **options)
    x, bias = machine.normal(2, 3, shape[1]), machine.normal(shape[0])
    for _ in range(2):
        assert_close(machine.lib.gemm(x, weight, bias=bias), x.double() @ exact.T + bias)


def test_fp8_block_scales_of_a_square_weight_are_the_right_way_round(machine):
    weight, exact = packed(machine, "fp8", (256, 256), None)
    x, a_scale = fp8_input(machine, weight, 5, 256), torch.rand(5, 2, device=machine.device)
    wide = x.double() * a_scale.repeat_interleave(128, 1)
    assert_close(machine.lib.gemm(x, weight, a_scale=a_scale), wide @ exact.T)


def test_input_scale_is_that_of_an_eight_bit_input_that_has_none(machine):
    weight, exact = packed(machine, "fp8", (48, 128), 0, more={"input_scale": torch.tensor(0.25)})
    x = fp8_input(machine, weight, 5, 128)
    scale = 0.25 if weight.dtype == "fp8" else 0.5
    assert_close(machine.lib.gemm(x, weight), scale * x.double() @ exact.T)
    assert_close(machine.lib.gemm(x, weight, a_scale=3.0), 3 * x.double() @ exact.T)


@pytest.mark.parametrize("format", ["fp8", "awq"])
def test_groups_by_list_and_by_offsets(machine, format):
    weights, exact = zip(*(packed(machine, format, (n, 128), 0) for n in (16, 48)), strict=True)
    draw = machine.normal if format == "awq" else partial(fp8_input, machine, weights[0])
    xs = [draw(m, 128) for m in (3, 5)]
    for found, x, own in zip(machine.lib.grouped_gemm(xs, list(weights)), xs, exact, strict=True):
        assert_close(found, x.double() @ own.T)
    weight, exact = packed(machine, format, (2, 16, 128), 0)
    offsets = torch.tensor([3, 5], dtype=torch.int32, device=machine.device)
    expected = torch.cat([xs[1][:3].double() @ exact[0].T, xs[1][3:].double() @ exact[1].T])
    assert_close(machine.lib.grouped_gemm(xs[1], weight, offsets=offsets), expected)


def test_repeated_planned_and_compiled_calls_give_the_same_bits(machine):
    weight, _ = packed(machine, "fp8", (48, 128), 0)
    x, lib = fp8_input(machine, weight, 5, 128), machine.lib
    first = lib.gemm(x, weight)
    plan = lib.plan(kerndex.Gemm(5, 48, 128, weight.dtype, b_scale="column"))
    compiled = torch.compile(
        lambda x, tensors: lib.gemm(x, weight.with_tensors(tensors)),
        backend="aot_eager",
        fullgraph=True,
    )
    for _ in range(3):
        for found in (lib.gemm(x, weight), plan(x, weight), compiled(x, weight.tensors)):
            assert torch.equal(found, first)


def test_bad_uses_are_named(emulated):
    tensors, _ = layer("fp8", (48, 128), 0)
    weight, other = (kerndex.pack_weight("fp8", **tensors, target=x) for x in ("gfx942", "gfx950"))
    x = torch.ones(5, 128).to(torch.float8_e4m3fn)
    plan = emulated.plan(kerndex.Gemm(5, 48, 128, "fp8_fnuz", b_scale="column"))
    compiled = torch.compile(lambda x: emulated.gemm(x, other), backend="aot_eager", fullgraph=True)
    unsorted, _ = packed(Machine(emulated, "cpu"), "gptq", (16, 128), 32, act_order=True)
    elsewhere = "packed for gfx950, but the call runs on emu-gfx942"
    for call, message in [
        (lambda: emulated.gemm(x, other), elsewhere),
        (lambda: emulated.gemm(x, other, target="EMU-gfx942"), elsewhere),
        (lambda: plan(x, other), elsewhere),
        (lambda: compiled(x), elsewhere),
        (lambda: emulated.grouped_gemm([x, x], [weight, other]), "and one for gfx950"),
        (lambda: emulated.grouped_gemm([x, x], [weight, x.T]), "for all of its groups"),
        (lambda: emulated.grouped_gemm([x.bfloat16()], [unsorted]), "b has an unsorted g_idx"),
        (lambda: emulated.gemm(x[:, :112], weight), r"a is \[5, 112\], but .* K = 128"),
        (lambda: emulated.gemm(x, weight, b_scale=2.0), "leave out b_scale"),
        (lambda: emulated.gemm(weight, x.T), "a of gemm cannot be a packed weight"),
    ]:
        with pytest.raises(kerndex.ArgumentError, match=message):
            call()
