"""A library that version 1 built still gives right results for every op, from Python and C."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional

import kerndex
from kerndex.manifest import read_manifests
from support import c_interface as c
from support.machine import Machine
from support.samples import VERSION_1, unpack_version_1

TARGET = "emu-gfx942"
HOST = Machine(None, "cpu")


class Call(NamedTuple):
    op: str
    # The same problem as C states it.
    words: str
    # By their names in C. The first `positional` are positional in Python.
    tensors: dict
    positional: int
    options: dict
    expected: torch.Tensor
    tolerance: float = 0


def gemm():
    a, w, bias = HOST.integers(5, 70), HOST.integers(37, 70), HOST.integers(37)
    return Call(
        "gemm",
        "m=5 n=37 k=70 dtype=bf16 bias=bf16 activation=relu k_batch=2",
        {"a": a, "b": w.T, "bias": bias},
        2,
        {"activation": "relu", "k_batch": 2},
        (a.double() @ w.double().T + bias).relu().bfloat16(),
    )


def batched_gemm():
    a, b = HOST.integers(2, 5, 40, dtype=torch.half), HOST.integers(2, 40, 48, dtype=torch.half)
    words = "m=5 n=48 k=40 batch=2 dtype=f16 layout=rrr"
    return Call("gemm", words, {"a": a, "b": b}, 2, {}, (a.double() @ b.double()).half())


def scaled_gemm():
    a, w = HOST.integers(5, 70, dtype=torch.int8), HOST.integers(37, 70, dtype=torch.int8)
    by_row, by_column = (HOST.integers(*shape, dtype=torch.float) for shape in [(5, 1), (1, 37)])
    return Call(
        "gemm",
        "m=5 n=37 k=70 dtype=int8 out_dtype=f16 a_scale=row b_scale=column",
        {"a": a, "b": w.T, "a_scale": by_row, "b_scale": by_column},
        2,
        {"out_dtype": "f16"},
        (a.double() @ w.double().T * by_row * by_column).half(),
    )


def grouped_gemm():
    a, w = HOST.integers(9, 40), HOST.integers(3, 24, 40)
    groups = zip(a.double().split([2, 0, 7]), w.double(), strict=True)
    return Call(
        "grouped_gemm",
        "m=9 n=24 k=40 groups=3 dtype=bf16",
        {"a": a, "b": w.mT, "offsets": torch.tensor([2, 2, 9], dtype=torch.int32)},
        2,
        {},
        torch.cat([rows @ weight.T for rows, weight in groups]).bfloat16(),
    )


def gemm_gemm():
    a, w, b1, bias = (HOST.integers(*shape) for shape in [(5, 24), (40, 24), (40, 36), (40,)])
    hidden = (a.double() @ w.double().T + bias).relu().bfloat16()
    return Call(
        "gemm_gemm",
        "m=5 n=40 k=24 o=36 dtype=bf16 bias=bf16 activation=relu",
        {"a": a, "b0": w.T, "b1": b1, "bias": bias},
        3,
        {"activation": "relu"},
        (hidden.double() @ b1.double()).bfloat16(),
    )


def layernorm2d():
    x, residual, gamma, beta = (HOST.normal(*shape) for shape in [(3, 300)] * 2 + [(300,)] * 2)
    y = functional.layer_norm(x.double() + residual, (300,), gamma.double(), beta.double(), 0.5)
    return Call(
        "layernorm2d",
        "m=3 n=300 dtype=bf16 residual=true eps=0.5",
        {"x": x, "gamma": gamma, "beta": beta, "residual": residual},
        3,
        {"eps": 0.5},
        y.bfloat16(),
        2**-7,
    )


def rmsnorm2d():
    x, gamma = HOST.normal(3, 300), HOST.normal(300)
    y = functional.rms_norm(x.double(), (300,), gamma.double(), 0.5)
    tensors, words = {"x": x, "gamma": gamma}, "m=3 n=300 dtype=bf16 eps=0.5"
    return Call("rmsnorm2d", words, tensors, 2, {"eps": 0.5}, y.bfloat16(), 2**-7)


def fused_moe():
    shapes = [(5, 40), (4, 48, 40), (4, 40, 24)]
    x, g, d = (HOST.normal(*shape, dtype=torch.half) / 2 for shape in shapes)
    weights, ids = torch.rand(5, 4).topk(2)
    gate, up = torch.einsum("tjih,th->tji", g[ids].double(), x.double()).chunk(2, -1)
    hidden = (functional.silu(gate) * up).half().double()
    return Call(
        "fused_moe",
        "tokens=5 hidden=40 intermediate=24 experts=4 topk=2 dtype=f16",
        {"x": x, "g": g, "d": d, "topk_ids": ids.int(), "topk_weights": weights},
        5,
        {},
        torch.einsum("tjhi,tji,tj->th", d[ids].double(), hidden, weights.double()).half(),
        2**-8,
    )


CALLS = [
    gemm,
    batched_gemm,
    scaled_gemm,
    grouped_gemm,
    gemm_gemm,
    layernorm2d,
    rmsnorm2d,
    fused_moe,
]
each_call = pytest.mark.parametrize("draw", CALLS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return unpack_version_1(tmp_path_factory.mktemp("version_1"))


@pytest.fixture(scope="module")
def lib(folder):
    return kerndex.load(folder)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def run(lib, call, tensors, **options):
    items = list(tensors.items())
    first, rest = dict(items[: call.positional]), dict(items[call.positional :])
    result = getattr(lib, call.op)(*first.values(), **rest, **call.options, **options)
    return getattr(result, "y", result)


def assert_right(found, call):
    torch.testing.assert_close(found, call.expected, rtol=call.tolerance, atol=call.tolerance)


def as_numpy(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def test_it_holds_its_manifest_and_each_op_has_a_call(lib):
    declared = read_manifests(VERSION_1 / "library.yaml")
    assert {own.id for own in lib.instances()} == {own.id for own in declared}
    assert {draw().op for draw in CALLS} == {own.op for own in declared}


@each_call
def test_numpy_arrays(lib, draw):
    call = draw()
    found = run(lib, call, {name: as_numpy(tensor) for name, tensor in call.tensors.items()})
    assert found.dtype == as_numpy(call.expected).dtype
    assert_right(torch.from_numpy(found.astype(np.float32)).to(call.expected.dtype), call)


@each_call
def test_repeated_pytorch_calls(lib, draw):
    for _ in range(3):
        call = draw()
        assert_right(run(lib, call, call.tensors), call)
        out = torch.full_like(call.expected, torch.nan)
        run(lib, call, call.tensors, out=out)
        assert_right(out, call)


@each_call
def test_c(folder, draw):
    call = draw()
    plan = c.Plan(c.opened(folder, TARGET), f"{call.op} {call.words}")
    out = torch.full_like(call.expected, torch.nan)
    workspace = torch.empty(plan.chosen.workspace_bytes, dtype=torch.uint8)
    addresses = {name: own.data_ptr() for name, own in (call.tensors | {"out": out}).items()}
    plan.launch(addresses, workspace.data_ptr(), len(workspace))
    assert_right(out, call)


@pytest.mark.parametrize("draw", [gemm, grouped_gemm, gemm_gemm, fused_moe])
@pytest.mark.parametrize("activation", ["relu2", "quick_gelu"])
def test_an_activation_that_it_lacks_is_refused(lib, draw, activation):
    call = draw()._replace(options={"activation": activation})
    with pytest.raises(kerndex.LibraryError, match="older than a feature"):
        run(lib, call, call.tensors)


def test_so_is_such_a_functor_of_an_operand(lib):
    with pytest.raises(kerndex.LibraryError, match="older than a feature"):
        lib.gemm(HOST.integers(5, 70), HOST.integers(37, 70).T, a_op="scale_relu2")


def test_a_list_of_groups(lib):
    a, w = [HOST.integers(3, 8), HOST.integers(5, 40)], [HOST.integers(9, 8), HOST.integers(7, 40)]
    found = lib.grouped_gemm(a, [own.T for own in w])
    for out, rows, weight in zip(found, a, w, strict=True):
        assert torch.equal(out, (rows.double() @ weight.double().T).bfloat16())


def test_a_norm_with_every_output(lib):
    x, residual, x_bias = HOST.integers(3, 300), HOST.integers(3, 300), HOST.integers(300)
    gamma, beta, total = HOST.normal(300), HOST.normal(300), x + x_bias + residual
    options = {"store_residual": True, "save_stats": True, "quant": "int8"}
    found = lib.layernorm2d(x, gamma, beta, x_bias=x_bias, residual=residual, **options)
    y = functional.layer_norm(total.float(), (300,), gamma.float(), beta.float())
    assert torch.equal(found.residual, total)
    torch.testing.assert_close(found.mean, total.float().mean(-1))
    torch.testing.assert_close(found.inv_std, (total.float().var(-1, correction=0) + 1e-5) ** -0.5)
    torch.testing.assert_close(found.y_scale, y.abs().amax(-1) / 127)
    assert (found.y - y / found.y_scale[:, None]).abs().max() < 0.501
