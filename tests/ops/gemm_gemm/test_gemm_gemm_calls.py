import pytest
import torch
import torch.nn.functional as F

import kerndex
from kerndex.manifest import read_manifests
from support.building import library_of, manifest_of
from support.machine import Machine

NAN, INF = float("nan"), float("inf")
ACTIVATIONS = {
    "relu": F.relu,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "gelu_new": lambda x: F.gelu(x, approximate="tanh"),
    "relu2": lambda x: x.relu() ** 2,
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
}


@pytest.fixture(scope="session", params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    """The shipped gemm_gemm."""
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    shipped = [i for i in read_manifests() if i.op == "gemm_gemm" and i.target == "gfx942"]
    # The fallbacks, and one tuned tile.
    shipped = [
        i for i in shipped if i.config.vector.a == 1 or (i.dtype, i.config.tile.m) == ("bf16", 64)
    ]
    return Machine(library_of(manifest_of(shipped), "emu-gfx942"), "cpu")


def by_torch(a, b0, b1, bias=0, activation=lambda x: x):
    s = activation(a.double() @ b0.double() + bias).to(a.dtype)
    return (s.double() @ b1.double()).to(a.dtype)


def operands(machine, m, n, k, o, batch=(), dtype=torch.bfloat16):
    return [machine.integers(*batch, *shape, dtype=dtype) for shape in ((m, k), (k, n), (n, o))]


def column_major(matrix):
    return matrix.mT.contiguous().mT


def test_the_bias_runs_along_n(machine):
    bias = torch.arange(16, device=machine.device).bfloat16()
    a, b0, b1 = machine.full((4, 8), 0), machine.normal(8, 16), machine.full((16, 8), 1)
    c = machine.lib.gemm_gemm(a, b0, b1, bias=bias)
    assert c.shape == (4, 8)
    assert (c == 120).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("layout", ["rr", "rc", "cr", "cc"])
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (37, 51, 13, 7), (72, 136, 40, 264)], ids=str)
def test_any_shape_and_layout_is_exact_on_whole_numbers(machine, dtype, layout, shape):
    a, *bs = operands(machine, *shape, batch=(2,), dtype=dtype)
    b0, b1 = (column_major(b) if letter == "c" else b for b, letter in zip(bs, layout, strict=True))
    bias = machine.integers(shape[1], dtype=dtype)
    found = machine.lib.gemm_gemm(a, b0, b1, bias=bias, activation="relu")
    assert torch.equal(found, by_torch(a, b0, b1, bias, F.relu))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_comes_between_the_products(machine, activation):
    a, b0 = (machine.normal(*shape, dtype=torch.float16) / 2 for shape in ((24, 16), (16, 40)))
    bias, b1 = machine.normal(40, dtype=torch.float32), -torch.eye(40).to(a)
    found = machine.lib.gemm_gemm(a, b0, b1, bias=bias, activation=activation)
    exact = by_torch(a, b0, b1, bias, ACTIVATIONS[activation])
    torch.testing.assert_close(found, exact, rtol=2**-10, atol=2e-6)


@pytest.mark.parametrize(("bias", "rounded"), [(1 + 3 / 512, 1 + 1 / 128), (1 + 1 / 256, 1.0)])
def test_the_intermediate_rounds_to_nearest_even(machine, bias, rounded):
    a, b0, b1 = machine.full((8, 8), 0), machine.full((8, 8), 0), machine.full((8, 8), 1)
    biases = machine.full((8,), 1, torch.float32)
    biases[0], b1[1] = bias, -7
    assert (machine.lib.gemm_gemm(a, b0, b1, bias=biases) == rounded - 1).all()


@pytest.mark.parametrize("n", [8, 13, 136])
def test_padded_columns_of_the_intermediate_are_zeroed(machine, n):
    # A padded column would hold -inf * 0, a NaN that survives ReLU and a zero in B1.
    a, b0, b1 = machine.full((8, 8), -INF), machine.full((8, n), 1), machine.full((n, 8), 1)
    assert (machine.lib.gemm_gemm(a, b0, b1, activation="relu") == 0).all()


def test_a_nan_survives_relu_and_stays_in_its_row(machine):
    a, b0, b1 = operands(machine, 16, 24, 32, 40)
    a[3, 5] = NAN
    found = machine.lib.gemm_gemm(a, b0, b1, activation="relu")
    assert torch.equal(found.isnan(), a[:, 5:6].isnan().expand(16, 40))


def test_gaps_are_neither_read_nor_written(machine):
    dense = operands(machine, 20, 24, 16, 40)
    views = [F.pad(x, (0, 8, 0, 3), value=NAN)[:-3, :-8] for x in dense]
    whole = machine.full((23, 48), 7)
    machine.lib.gemm_gemm(*views, out=whole[:20, :40])
    assert torch.equal(whole, F.pad(by_torch(*dense), (0, 8, 0, 3), value=7))


def test_a_and_c_may_be_column_major(machine):
    a, b0, b1 = operands(machine, 16, 24, 32, 40)
    out = column_major(machine.full((16, 40), NAN))
    assert machine.lib.gemm_gemm(column_major(a), b0, b1, out=out) is out
    assert torch.equal(out, by_torch(a, b0, b1))


def test_a_batch_may_share_b0_and_b1(machine):
    a, b0, b1 = operands(machine, 16, 24, 32, 40, batch=(3,))
    assert torch.equal(machine.lib.gemm_gemm(a, b0[1], b1), by_torch(a, b0[1], b1))
    assert torch.equal(machine.lib.gemm_gemm(a, b0, b1[2]), by_torch(a, b0, b1[2]))


@pytest.mark.parametrize("empty", range(5))
def test_any_extent_may_be_zero(machine, empty):
    batch, *shape = (0 if axis == empty else 8 for axis in range(5))
    a, b0, b1 = operands(machine, *shape, batch=(batch,))
    bias = machine.integers(shape[1])
    out = machine.full((batch, shape[0], shape[3]), NAN)
    machine.lib.gemm_gemm(a, b0, b1, bias=bias, out=out)
    assert torch.equal(out, by_torch(a, b0, b1, bias))


@pytest.mark.parametrize("stride", [(2**31 + 8, 8, 1), (8, 2**31 + 8, 1)], ids=["batch", "row"])
def test_offsets_past_32_bits(machine, stride):
    a, b0, b1 = operands(machine, 2, 16, 8, 8, batch=(2,))
    memory = torch.empty(2**31 + 256, dtype=a.dtype, device=machine.device)
    far_a, far_c = (memory.as_strided((2, 2, 8), stride, first) for first in (0, 64))
    found = machine.lib.gemm_gemm(far_a.copy_(a), b0, b1)
    assert torch.equal(found, by_torch(a, b0, b1))
    assert torch.equal(machine.lib.gemm_gemm(a, b0, b1, out=far_c), found)


def test_a_plan_needs_no_workspace(machine):
    a, b0, b1 = operands(machine, 16, 24, 32, 40)
    plan = machine.lib.plan(kerndex.GemmGemm(16, 24, 32, 40, "bf16", "rrrr"))
    assert plan.workspace_bytes == 0
    assert torch.equal(plan(a, b0, b1, out=machine.full((16, 40), NAN)), by_torch(a, b0, b1))


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("a", (32,), "a must be"),
        ("b0", (31, 24), "a has k = 32"),
        ("b0", (2, 32, 24), r"b0 must have shape \[32, 24\]"),
        ("b1", (25, 40), "b0 has n = 24"),
        ("bias", (40,), "bias must have shape"),
        ("out", (16, 24), "out must have shape"),
    ],
)
def test_a_wrong_shape_is_named(machine, name, shape, message):
    tensors = dict(zip(("a", "b0", "b1"), operands(machine, 16, 24, 32, 40), strict=True))
    with pytest.raises(kerndex.ArgumentError, match=message):
        machine.lib.gemm_gemm(**tensors | {name: machine.integers(*shape)})
