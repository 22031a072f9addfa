"""Operands of two types, and packed weights whose rows these tests lay out by themselves."""

import json
import shutil

import ml_dtypes
import numpy as np
import pytest
import torch

import kerndex
import kerndex.torch
from kerndex import Gemm
from kerndex.manifest import manifest_text, read_text
from kerndex.pipeline.packing import row_words, unpacked
from kerndex.problems import problem_to_json
from kerndex.select.registry import ManifestRegistry
from kerndex.targets import REAL_TARGETS
from support.building import ROOT, folder_of, library_of, offered_manifest, run_kerndex, written
from support.machine import Machine

MANIFEST = """\
version: 1
op: gemm
instances:
  - targets: gfx942
    dtypes: [{a: [f16, bf16], b: int4}, {a: bf16, b: [fp4, fp8, int8]}]
    block: {tile: 16x16x128, waves: 1x1, wave_tile: 16x16x128, wave_groups: 2, pipeline: skinny}
  - targets: gfx942
    dtypes: {a: int8, b: f16}
    block: {tile: 16x16x32, waves: 1x1, wave_tile: 16x16x32}
---
version: 1
op: grouped_gemm
instances:
  {targets: gfx942, dtypes: {a: bf16, b: int4}, tile: 16x16x32, waves: 1x1, wave_tile: 16x16x32}
"""
FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    return Machine(library_of(MANIFEST, "emu-gfx942"), "cpu")


def int4_rows(codes, scales, zeros):
    """As docs/gemm.md describes them, one weight at a time."""
    n, k = codes.shape
    words = -(-k // 32) * 4
    rows = np.zeros((n, words + -(-scales.shape[1] // 4) * 4), np.uint32)
    for at in range(k):
        p, w, h = at % 32 // 8, at % 8 // 2, at % 2
        rows[:, at // 32 * 4 + w] |= codes[:, at].astype(np.uint32) << 4 * (p + 4 * h)
    bits = scales.astype(np.float32).view(np.uint32) | zeros.astype(np.uint32)
    rows[:, words : words + scales.shape[1]] = bits
    return torch.from_numpy(rows.view(np.int32))


def int4_layer(n, k, group, seed=0):
    """Rows with f16 scales, and the weights that they hold."""
    random, groups = np.random.default_rng(seed), -(-k // group)
    codes, zeros = random.integers(0, 16, (n, k)), random.integers(0, 17, (n, groups))
    scales = random.uniform(0.001, 2, (n, groups)).astype(np.float16)
    of = np.arange(k) // group
    return int4_rows(codes, scales, zeros), torch.from_numpy((codes - zeros[:, of]) * scales[:, of])


def weights_seen(machine, dtype, k, b, **options):
    """[N, K], as the kernel multiplies them."""
    eye = torch.eye(k, dtype=dtype, device=machine.device)
    return machine.lib.gemm(eye, b.to(machine.device), **options).T.cpu()


def test_each_group_has_its_own_scale(machine):
    rows = int4_rows(np.full((8, 64), 9), np.tile([1.0, 2.0], (8, 1)), np.full((8, 2), 8))
    x, b = machine.full((1, 64), 1), rows.to(machine.device).T
    assert machine.lib.gemm(x, b, packed="int4", group_size=32).tolist() == [[96] * 8]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("group", [32, 128])
def test_an_int4_weight_is_rounded_once_to_nearest_even(machine, dtype, group):
    rows, exact = int4_layer(32, 168, group)
    options = {"packed": "int4", "group_size": group}
    assert np.array_equal(unpacked(rows.numpy(), 168, "int4", group), exact)
    assert torch.equal(weights_seen(machine, dtype, 168, rows.T, **options), exact.to(dtype))
    shuffled = kerndex.shuffle_weights(rows).T
    seen = weights_seen(machine, dtype, 168, shuffled, shuffled=True, **options)
    assert torch.equal(seen, exact.to(dtype))


def test_each_fp4_code_under_scales_from_the_least_to_nan(machine):
    exponents = np.array([3, 100, 126, 127, 128, 129, 250, 252] * 2, np.uint8)
    exponents[-1], codes = 255, np.arange(32) % 16
    blocks = np.tile(codes[::2] | codes[1::2] << 4, (16, 1)).astype(np.uint8)
    target = machine.lib.runnable_targets()[0]
    b = kerndex.pack_weight("mxfp4", blocks=blocks, scales=exponents[:, None], target=target)
    seen = weights_seen(machine, torch.bfloat16, 32, b).double()
    assert np.array_equal(seen[:-1], FP4[codes] * 2.0 ** (exponents[:-1, None] - 127.0))
    assert seen[-1].isnan().all()


def test_the_bits_of_fp4_lie_as_the_docs_say():
    codes = np.random.default_rng(0).integers(0, 16, 32)
    places = [(6, 7, 8, 15), (3, 4, 5, 12), (0, 1, 2, 9), (13, 14, 10, 11)]
    scattered = np.zeros(4, np.uint32)
    for k, code in enumerate(codes.tolist()):
        for bit, place in enumerate(places[k // 8]):
            scattered[k % 8 // 2] |= (code >> bit & 1) << place + 16 * (k % 2)
    blocks = (codes[::2] | codes[1::2] << 4).astype(np.uint8)[None]
    for target, expected in (("sm_90a", scattered), ("gfx950", blocks.view(np.uint32)[0])):
        scales = np.ones((1, 1), np.uint8)
        weight = kerndex.pack_weight("mxfp4", blocks=blocks, scales=scales, target=target)
        assert np.array_equal(weight.tensors["values"].view(np.uint32)[0, :4], expected)


def test_hopper_ships_wgmma_for_narrow_weights():
    registry = ManifestRegistry(ROOT / "instances" / "gemm_mixed.yaml")
    int4 = {"packed": "int4", "group_size": 128, "shuffled": True}
    kinds = (int4, int4 | {"gated": True}, int4 | {"packed": "fp4"}, {"b_dtype": "fp8"})
    for options in kinds:
        few, many = (
            registry.select(Gemm(m, 28672, 4096, "bf16", **options), "sm_90a").instance.config
            for m in (1, 2048)
        )
        assert few.is_wgmma and many.is_wgmma and few.tile.m <= 16 and many.tile.m >= 128
    # Rows that are not shuffled cannot come by bulk copies.
    odd = Gemm(1, 28680, 4096, "bf16", packed="int4", group_size=128)
    assert not registry.select(odd, "sm_90a").instance.config.is_wgmma


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn])
def test_each_8_bit_weight_is_widened_exactly(machine, dtype):
    w = torch.arange(256).to(torch.uint8)[:, None].repeat(1, 16).view(dtype)
    seen = weights_seen(machine, torch.bfloat16, 16, w.T)
    torch.testing.assert_close(seen, w.bfloat16(), rtol=0, atol=0, equal_nan=True)


@pytest.fixture
def lib():
    return library_of(MANIFEST, "emu-gfx942")


def test_the_narrow_operand_may_be_a(lib):
    a, w = torch.randint(-128, 128, (5, 40), dtype=torch.int8), torch.eye(40, dtype=torch.float16)
    found = lib.gemm(a, w.T, a_scale=0.5)
    assert found.dtype == torch.float16 and torch.equal(found, a.half() / 2)


def test_k_order_names_the_column_of_a_for_each_weight(machine):
    rows, exact = int4_layer(8, 64, 32)
    order = torch.randperm(64).int()
    # An index out of range takes no column.
    taken, order[0] = order[1:].long(), 64
    options = {"packed": "int4", "group_size": 32, "k_order": order.to(machine.device)}
    expected = torch.zeros(8, 64, dtype=torch.bfloat16)
    expected[:, taken] = exact[:, 1:].bfloat16()
    assert torch.equal(weights_seen(machine, torch.bfloat16, 64, rows.T, **options), expected)


def test_groups_take_packed_weights(lib):
    layers = [int4_layer(24, 64, 32, seed) for seed in range(2)]
    x, options = torch.eye(64, dtype=torch.bfloat16), {"packed": "int4", "group_size": 32}
    expected = torch.cat([layers[0][1].T[:20], layers[1][1].T[20:]]).bfloat16()
    b, ends = torch.stack([rows for rows, _ in layers]).mT, torch.tensor([20, 64]).int()
    assert torch.equal(lib.grouped_gemm(x, b, offsets=ends, **options), expected)
    assert torch.equal(torch.cat(lib.grouped_gemm([x[:20], x[20:]], list(b), **options)), expected)


def test_a_traced_call_keeps_its_packing(lib):
    rows, exact = int4_layer(8, 64, 32)
    x = torch.eye(64, dtype=torch.bfloat16).view(4, 16, 64)
    traced = torch.compile(lib.gemm, backend="eager", fullgraph=True)
    found = traced(x, rows.T, packed="int4", group_size=32)
    assert torch.equal(found, exact.T.bfloat16().view(4, 16, 8))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"group_size": 48}, "group_size must be 32, 64, 128 or 0, not 48"),
        ({"group_size": 32}, r"b must have shape \[40, 8\], not \[36, 8\]"),
        ({"packed": "int8"}, r"b must have shape \[68, 8\], not \[36, 8\]"),
        ({"packed": "int3"}, "packed"),
        ({"a": np.ones((1, 256), np.float32)}, "a must be f16 or bf16, not f32"),
        ({"b": np.ones((8, 36), np.float32).T}, "b must be int32, not f32"),
        ({"b": np.ones((8, 36), ml_dtypes.int4).T}, "b must be one of .*, not int4"),
        ({"b": np.ones((36, 8), np.int32)}, "row of b.T must be contiguous"),
        ({"b": np.ones((8, 37), np.int32)[:, :36].T}, "start at a multiple of 16 bytes"),
        ({"b_op": "relu"}, "no a_op or b_op"),
        ({"k_order": np.zeros(255, np.int32)}, r"k_order must have shape \[256\]"),
    ],
)
def test_what_cannot_be_packed_weights_is_refused(lib, change, cause):
    rows = np.ones((8, row_words(256, "int4", 128)), np.int32)
    call = {"a": np.ones((1, 256), np.float16), "b": rows.T, "packed": "int4", "group_size": 128}
    with pytest.raises(kerndex.ArgumentError, match=cause):
        lib.gemm(**call | change)


@pytest.mark.parametrize("target", REAL_TARGETS)
def test_a_refusal_prints_an_entry_that_fits(tmp_path, target):
    other = manifest_text("gemm", [{"targets": target} | entry_for(target)])
    registry = ManifestRegistry(written(tmp_path / "other.yaml", other))
    for problem in (
        Gemm(3, 2880, 2880, "bf16", packed="fp4", group_size=32, shuffled=True, gated=True),
        Gemm(3, 7, 33, "f16", "ccr", packed="int4", k_order=True, b_scale="column"),
        Gemm(3, 64, 64, "f16", packed="fp8", group_size=64),
        Gemm(3, 64, 512, "bf16", b_dtype="fp8", b_scale="block"),
        Gemm(3, 64, 64, "int8", "rrr", b_dtype="f16"),
        Gemm(3, 64, 64, "int8", b_dtype="fp8"),
        Gemm(3, 64, 64, "f32", b_dtype="bf16"),
    ):
        with pytest.raises(kerndex.NoInstanceError) as refusal:
            registry.select(problem, target)
        offered = written(tmp_path / "offered.yaml", offered_manifest(refusal.value))
        assert ManifestRegistry(offered).select(problem, target)


def entry_for(target):
    wave_tile = {"sm_90a": "16x8x16", "gfx1250": "16x16x32"}.get(target, "16x16x16")
    return {"tile": "32x32x32", "waves": "1x1", "wave_tile": wave_tile}


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"dtypes": {"a": "f32", "b": "int4"}}, "use a: f16 or bf16"),
        ({"dtypes": {"a": "f16", "b": "bf16"}}, "use b: f16"),
        ({"packed": False}, "use packed: true"),
        ({"layouts": "rrr"}, "use layouts: rcr"),
        ({"vector": 8}, "use vector: {b: 32}"),
        ({"shuffled": True}, "takes rows in either order"),
        ({"pipeline": "skinny"}, "a wave_tile whose K is 128"),
        ({"dtypes": {"a": "f16", "b": "int8"}, "vector": {"b": 16}}, "a vector of 8 or less for b"),
    ],
)
def test_an_impossible_instance_is_refused_with_what_it_needs(change, advice):
    entry = {"targets": "gfx942", "dtypes": {"a": "f16", "b": "int4"}} | entry_for("gfx942")
    with pytest.raises(kerndex.ManifestError) as refusal:
        read_text(manifest_text("gemm", [entry | change]))
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    "problem",
    [
        Gemm(33, 112, 200, "bf16", packed="fp4", group_size=32, shuffled=True),
        Gemm(3, 56, 200, "f16", packed="int4", group_size=64, k_order=True, activation="gelu"),
    ],
)
def test_tuning_checks_a_packed_problem_by_its_small_one(tmp_path, problem):
    folder = shutil.copytree(folder_of(MANIFEST, "emu-gfx942"), tmp_path / "build")
    workload = written(
        tmp_path / "w.jsonl",
        json.dumps({"kerndex_workload": 1, "count": 1, "problem": problem_to_json(problem)}),
    )
    done = run_kerndex("tune", workload, "--library", folder)
    assert done.returncode == 0, done.stdout + done.stderr
    assert kerndex.load(folder).select(problem).source == "tuned"
