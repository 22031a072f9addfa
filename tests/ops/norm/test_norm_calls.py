import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import kerndex
from kerndex.manifest import read_manifests
from support.building import library_of, manifest_of
from support.machine import Machine

NAN = float("nan")
OPS = ["layernorm2d", "rmsnorm2d"]


def is_needed(c):
    """For each type one that takes any row; for bf16 also the fallback, and one-pass ones."""
    types = c.dtypes
    if types.x == types.gamma == "bf16" and types.y in ("bf16", "int8"):
        return c.two_pass or c.tile.m == 4
    return types.x == types.gamma == types.y and c.two_pass and c.unaligned


@pytest.fixture(scope="session", params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    """The shipped norms."""
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    shipped = [i for i in read_manifests() if i.op in OPS and i.target == "gfx942"]
    return Machine(
        library_of(manifest_of(i for i in shipped if is_needed(i.config)), "emu-gfx942"), "cpu"
    )


def by_torch(op, s, gamma=None, beta=None, eps=1e-5):
    s, gamma, beta = (None if tensor is None else tensor.double() for tensor in (s, gamma, beta))
    if op == "rmsnorm2d":
        return F.rms_norm(s, s.shape[-1:], gamma, eps)
    return F.layer_norm(s, s.shape[-1:], gamma, beta, eps)


def assert_close(found, exact):
    torch.testing.assert_close(
        found.double(), exact, rtol=max(torch.finfo(found.dtype).eps, 1e-5), atol=2e-5
    )


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("n", [1, 7, 768, 4099, 16392, 131073, 2**20])
def test_any_n_matches_pytorch(machine, op, dtype, n):
    x, gamma, beta = (machine.normal(*shape, dtype=dtype) for shape in ((3, n), (n,), (n,)))
    weights = (gamma, beta) if op == "layernorm2d" else (gamma,)
    result = getattr(machine.lib, op)(x, *weights, eps=1e-3)
    assert_close(result.y, by_torch(op, x, *weights, eps=1e-3))
    assert result[1:] == (None,) * 4


@pytest.mark.parametrize(("residual", "stored"), [(3 / 512, 1.0078125), (1 / 256, 1.0)])
def test_the_stored_sum_rounds_to_nearest_even(machine, residual, stored):
    x = machine.full((2, 64), 1)
    result = machine.lib.layernorm2d(
        x, residual=machine.full((2, 64), residual), store_residual=True, save_stats=True
    )
    assert (result.residual == stored).all()
    assert (result.mean == 1 + residual).all(), "statistics use the unrounded sum"


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("n", [768, 4099, 140000])
def test_a_row_of_zeros_is_quantised_to_zeros_with_scale_1(machine, op, n):
    x = machine.normal(3, n)
    x[1] = 0
    beta = {"beta": machine.full((n,), 0)} if op == "layernorm2d" else {}
    result = getattr(machine.lib, op)(x, machine.normal(n), quant="int8", **beta)
    assert (result.y[1] == 0).all()
    assert result.y_scale[1] == 1
    assert result.y.int().abs().amax(-1).tolist() == [127, 0, 127]


def test_a_constant_row_is_exactly_beta(machine):
    beta = machine.normal(771)
    assert torch.equal(machine.lib.layernorm2d(machine.full((2, 771), 3.14), None, beta).y[1], beta)


def test_a_nan_reaches_its_own_rows_scale_only(machine):
    x = machine.normal(3, 100)
    x[1, 50] = NAN
    assert machine.lib.rmsnorm2d(x, quant="int8").y_scale.isnan().tolist() == [False, True, False]


def test_every_fusion_at_once_over_leading_dimensions(machine):
    x, residual = machine.normal(2, 2, 5, 1000)
    gamma, beta, bias = machine.normal(3, 1000)
    smooth = machine.normal(1000, dtype=torch.float32)
    s = x.float() + bias.float() + residual.float()
    u = by_torch("layernorm2d", s, gamma, beta) * smooth
    for _ in range(2):
        r = machine.lib.layernorm2d(
            x,
            gamma,
            beta,
            x_bias=bias,
            residual=residual,
            store_residual=True,
            quant="int8",
            smooth_scale=smooth,
            save_stats=True,
        )
        assert torch.equal(r.residual, s.bfloat16())
        assert_close(r.mean, s.double().mean(-1))
        assert_close(r.inv_std, (s.double().var(-1, correction=0) + 1e-5).rsqrt())
        assert_close(r.y_scale, u.abs().amax(-1) / 127)
        assert (r.y - u / r.y_scale[..., None]).abs().max() < 0.501


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("n", [1024, 1001, 150001])
def test_the_residual_and_x_update_in_place(machine, op, n):
    x, residual = machine.normal(2, 3, n)
    for _ in range(2):
        s = x.float() + residual.float()
        result = getattr(machine.lib, op)(x, residual=residual, out=x, residual_out=residual)
        assert result.y is x and result.residual is residual
        assert torch.equal(residual, s.bfloat16())
        assert_close(x, by_torch(op, s))


@given(st.data())
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
def check_any_view(machine, data):
    def view(*shape):
        step, start = (
            data.draw(st.sampled_from([1, 1, 1, 2])),
            data.draw(st.sampled_from([0, 3, 8])),
        )
        buffer = machine.full(
            (*(extent + 1 for extent in shape[:-1]), start + shape[-1] * step + 8), NAN
        )
        inner = buffer[(*map(slice, shape[:-1]), slice(start, start + shape[-1] * step, step))]
        return buffer, inner.copy_(machine.normal(*shape))

    shape = [
        data.draw(st.sampled_from(extents))
        for extents in ([1, 2], [0, 1, 5], [1, 8, 13, 256, 1031])
    ]
    (_, x), (_, gamma), (buffer, out) = view(*shape), view(shape[-1]), view(*shape)
    machine.lib.rmsnorm2d(x, gamma, out=out)
    assert_close(out, by_torch("rmsnorm2d", x, gamma))
    assert buffer.isnan().sum() == buffer.numel() - out.numel()


def test_any_view_is_right_and_its_gaps_are_kept(machine):
    check_any_view(machine)


def test_a_plan_writes_the_tensors_it_is_given(machine):
    plan = machine.lib.plan(kerndex.LayerNorm2d(4, 64, "bf16", eps=0.5, save_stats=True, ldx=128))
    x, gamma, beta = machine.normal(4, 128)[:, :64], machine.normal(64), machine.normal(64)
    out, mean = machine.full((4, 64), NAN), machine.full((4,), NAN, torch.float32)
    assert plan.instance == machine.lib.select(plan.problem).instance
    assert plan(x, gamma, beta, out=out, mean_out=mean).mean is mean
    assert_close(out, by_torch("layernorm2d", x, gamma, beta, eps=0.5))


def test_a_repeated_plan_gives_all_its_results_and_keeps_none(machine):
    plan = machine.lib.plan(kerndex.LayerNorm2d(4, 64, "bf16", save_stats=True))
    x, gamma, beta, out = (machine.normal(*shape) for shape in ((4, 64), (64,), (64,), (4, 64)))
    mean, inv_std = machine.full((2, 4), NAN, torch.float32)
    counts = [sys.getrefcount(own) for own in (x, out, mean)]
    for _ in range(3):
        result = plan(x, gamma, beta, out=out, mean_out=mean, inv_std_out=inv_std)
        assert result.mean is mean
        assert result.inv_std is inv_std
    del result
    assert [sys.getrefcount(own) for own in (x, out, mean)] == counts


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("gamma", lambda m: m.normal(63), r"gamma must have shape \[64\], not \[63\]"),
        ("beta", lambda m: m.integers(64, dtype=torch.int8), "beta must be one of"),
        ("x_bias", lambda m: m.normal(4, 64), "x_bias must have shape"),
        ("residual", lambda m: m.normal(5, 64), "residual must have shape"),
        ("residual", lambda m: m.integers(4, 64, dtype=torch.int8), "residual must be one of"),
        ("residual", lambda m: torch.empty(4, 64, device="meta"), "residual: .*meta"),
        ("residual_out", lambda m: m.normal(4, 64), "residual_out needs a residual"),
        ("smooth_scale", lambda m: m.normal(64), "smooth_scale needs quant"),
        (
            "mean_out",
            lambda m: m.normal(8, dtype=torch.float32)[::2],
            "mean_out must be contiguous",
        ),
        ("y_scale_out", lambda m: m.normal(4, dtype=torch.float32), "y_scale_out is given"),
        ("quant", lambda m: "int8", "quant is int8, but out is bf16"),
        ("quant", lambda m: "f16", "quant must be one of"),
        ("eps", lambda m: -1.0, "eps must be"),
        ("eps", lambda m: "small", "eps must be"),
    ],
)
def test_a_mismatch_is_named_before_anything_is_written(machine, name, make, cause):
    out = machine.full((4, 64), 7)
    with pytest.raises(kerndex.ArgumentError, match=cause):
        machine.lib.layernorm2d(machine.normal(4, 64), out=out, **{name: make(machine)})
    assert (out == 7).all()


def test_three_leading_strides_are_refused(machine):
    with pytest.raises(kerndex.ArgumentError, match="merge into 2 or fewer"):
        machine.lib.rmsnorm2d(machine.normal(3, 3, 3, 8)[:2, :2, :2])


@pytest.mark.gpu
def test_a_weight_left_on_the_host_is_named(gpu):
    with pytest.raises(kerndex.ArgumentError, match=r"x is on .* GPU 0, but gamma is on the host"):
        gpu.lib.rmsnorm2d(gpu.normal(4, 64), torch.ones(64, dtype=torch.bfloat16))


@pytest.mark.gpu
@pytest.mark.parametrize("n", [4096, 32771])
def test_rows_past_4_gib_are_right(gpu, n):
    x = torch.randn(2**31 // n + 9, n, device="cuda", dtype=torch.bfloat16)
    y = gpu.lib.layernorm2d(x).y
    for rows in (slice(-20, None), slice(None, None, 997)):
        assert_close(y[rows], by_torch("layernorm2d", x[rows]))
