import gc

import pytest
import torch

import kerndex
from kerndex import ArgumentError, GroupedGemm
from kerndex.verify import verify
from support.building import library_of, offered_manifest, written
from support.machine import Machine, gpu_target, product

NAN = float("nan")
MANIFEST = """\
version: 1
op: grouped_gemm
instances:
  - {targets: gfx942, dtypes: {a: int8, c: bf16}, tile: 32x32x64, waves: 2x2, wave_tile: 16x16x32}
  - targets: gfx942
    layouts: [rcr, rrr]
    block: {tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16, vector: [1, 8]}
  - targets: [gfx942, sm_90a]
    layouts: rrr
    ds: {d0: bf16, d1: f32}
    epilogue: multiply
    block: {tile: 32x32x32, waves: 2x2, wave_tile: %s, vector: 1}
"""
CLUSTERED = """\
version: 1
op: grouped_gemm
instances:
  - targets: sm_90a
    layouts: %s
    block: {tile: 64x64x64, waves: 1x1, wave_tile: 64x64x16, cluster: %s, wave_groups: %d}
"""


@pytest.fixture(scope="session")
def emulated():
    return library_of(MANIFEST.replace(", sm_90a", "") % "16x16x16", "emu-gfx942")


def operands(machine, shapes):
    return [machine.integers(m, k) for m, _, k in shapes], [
        machine.integers(n, k).T for _, n, k in shapes
    ]


def assert_products(results, a, b):
    assert len(results) == len(a)
    for result, left, right in zip(results, a, b, strict=True):
        assert torch.equal(result, product(left, right))


@pytest.mark.parametrize("gap", [1, 8])
@pytest.mark.parametrize("k_batch", [1, 2, 4])
def test_groups_keep_the_gaps_of_their_outputs(machine, k_batch, gap):
    shapes = [(16, 32, 128), (48, 64, 192)]
    a, b = operands(machine, shapes)
    buffers = [machine.full((m, n + gap), NAN) for m, n, _ in shapes]
    out = [buffer[:, :-gap] for buffer in buffers]
    machine.lib.grouped_gemm(a, b, out=out, k_batch=k_batch)
    assert_products(out, a, b)
    assert all(buffer[:, -gap:].isnan().all() for buffer in buffers)


@pytest.mark.parametrize(
    "shapes",
    [
        [(4, 8, 16), (4, 8, 0), (4, 8, 5)],
        [(3, 8, 16), (0, 8, 16), (5, 8, 16)],
        [(0, 8, 16)] * 3,
        [(2, 0, 8)],
        [],
    ],
    ids=str,
)
def test_empty_groups_succeed(machine, shapes):
    a, b = operands(machine, shapes)
    assert_products(machine.lib.grouped_gemm(a, b), a, b)


def test_1024_groups_in_both_forms(machine):
    counts = torch.arange(1024) % 4
    a, b = machine.integers(int(counts.sum()), 16), machine.integers(1024, 16, 8)
    pieces = list(a.split(counts.tolist()))
    listed = machine.lib.grouped_gemm(pieces, list(b))
    assert_products(listed, pieces, b)
    ends = counts.cumsum(0).int().to(machine.device)
    assert torch.equal(machine.lib.grouped_gemm(a, b, offsets=ends), torch.cat(listed))


def test_wild_offsets_stay_in_bounds(machine):
    a, b, buffer = machine.integers(40, 32), machine.integers(5, 32, 16), machine.full((120, 16), 7)
    for ends, rows in (
        ([30, 10, -4, 2**31 - 1, 35], [30, 0, 0, 10, 0]),
        ([0, 5, 5, 9, 20], [0, 5, 0, 4, 11]),
    ):
        offsets = torch.tensor(ends, dtype=torch.int32, device=machine.device)
        out = machine.lib.grouped_gemm(a, b, offsets=offsets, out=buffer.fill_(7)[40:80])
        assert_products(out[: sum(rows)].split(rows), a[: sum(rows)].split(rows), b)
        assert (buffer[:40] == 7).all() and (buffer[40 + sum(rows) :] == 7).all()


def test_a_plan_changes_k_batch_and_the_activation_sees_the_whole_sum(machine):
    shapes = [(5, 24, 512), (17, 8, 256)]
    (a, b), bias = operands(machine, shapes), [machine.integers(n) for _, n, _ in shapes]
    plan = machine.lib.plan(
        GroupedGemm([5, 17], [24, 8], [512, 256], "bf16", bias=True, activation="relu"), k_batch=1
    )
    instance, sizes = plan.instance, []
    for k_batch in (1, 2, 4):
        plan.set_k_batch(k_batch)
        sizes.append(plan.workspace_bytes)
        for result, left, right, own in zip(plan(a, b, bias), a, b, bias, strict=True):
            assert torch.equal(result, (left.double() @ right.double() + own).relu().bfloat16())
    assert plan.instance == instance and sizes == sorted(set(sizes))
    with pytest.raises(ArgumentError, match="the plan is for"):
        plan(a[::-1], b[::-1], bias[::-1])


def test_each_group_has_its_own_ds(machine):
    on_gpu = machine.device == "cuda"
    if on_gpu and gpu_target() != "sm_90a":
        pytest.skip("this manifest is for Hopper")
    hopper = MANIFEST.replace("gfx942, sm", "sm") % "16x8x16"
    machine = Machine(library_of(hopper, "sm_90a"), "cuda") if on_gpu else machine
    a, b = [machine.integers(m, 40) for m in (3, 50)], [machine.integers(40, n) for n in (9, 33)]
    ds = [
        (machine.integers(m, n), machine.integers(n, dtype=torch.float32))
        for m, n in ((3, 9), (50, 33))
    ]
    results = machine.lib.grouped_gemm(a, b, ds=ds, epilogue="multiply_relu", k_batch=2)
    for result, left, right, (d0, d1) in zip(results, a, b, ds, strict=True):
        assert torch.equal(result, (left.double() @ right.double() * d0 * d1).relu().bfloat16())


def test_b_scale_may_lead_with_the_groups(machine):
    a, b = (machine.integers(*shape, dtype=torch.int8) for shape in ((5, 32), (2, 16, 32)))
    ends = torch.tensor([2, 5], dtype=torch.int32, device=machine.device)
    scale = machine.integers(2, 16, dtype=torch.float32)
    expected = [
        a[rows].double() @ b[g].T.double() * scale[g] for g, rows in enumerate(([0, 1], [2, 3, 4]))
    ]
    found = machine.lib.grouped_gemm(a, b.mT, offsets=ends, b_scale=scale)
    assert torch.equal(found, torch.cat(expected).bfloat16())


def test_a_bad_call_is_named(machine):
    call, (a, b) = machine.lib.grouped_gemm, operands(machine, [(4, 8, 16)] * 2)
    ends = torch.tensor([2, 4], dtype=torch.int32, device=machine.device)
    same = machine.full((4, 8), 0)
    for arguments, options, cause in (
        ((a, b[:1]), {}, r"there is no b\[1\]"),
        ((a, [b[0], b[1][:8]]), {}, "group 1: .* a has k = 16"),
        (([a[0], a[1].half()], [b[0], b[1].half()]), {}, "share their types"),
        ((a[0], b[0]), {}, "a must be a list"),
        ((a, b), {"out": [same, same]}, r"out\[1\] overlaps out\[0\]"),
        ((a[0], torch.stack(b)), {"offsets": ends.long()}, "offsets must be int32"),
        ((a, b), {"offsets": ends}, "with offsets, .* none a list"),
    ):
        with pytest.raises(ArgumentError, match=cause):
            call(*arguments, **options)


def test_c_and_python_choose_alike_and_name_the_group_at_fault(emulated):
    ragged = GroupedGemm([8, 8, 8], 32, [64, 61, 128], "bf16")
    explanation = emulated.explain(ragged)
    assert emulated.select(ragged) == explanation.ranking[0]
    assert "in group 1, K = 61 is not a multiple" in explanation


@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
@pytest.mark.parametrize(
    "problem",
    [
        GroupedGemm([8, 9], [32, 7], 64, "f16"),
        GroupedGemm(100, 64, 64, "f16", groups=4, layout="crr"),
    ],
    ids=["lists", "offsets"],
)
def test_the_offered_manifest_fits(tmp_path, target, problem):
    manifest = MANIFEST.replace("[gfx942, sm_90a]", "sm_90a") % "16x8x16"
    with pytest.raises(kerndex.NoInstanceError) as raised:
        kerndex.ManifestRegistry(written(tmp_path / "m.yaml", manifest)).select(problem, target)
    offer = offered_manifest(raised.value)
    assert kerndex.ManifestRegistry(written(tmp_path / "m.yaml", offer)).select(problem)


@pytest.mark.gpu
def test_a_captured_call_outlives_its_lists(gpu):
    a, b = operands(gpu, [(16, 32, 128), (48, 64, 192)] * 20)
    out, workspace = (
        [gpu.full((len(x), y.shape[1]), NAN) for x, y in zip(a, b, strict=True)],
        gpu.full((1 << 22,), 0, torch.uint8),
    )
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        before = torch.cuda.memory_stats()["allocation.all.allocated"]
        gpu.lib.grouped_gemm(list(a), list(b), out=list(out), workspace=workspace, k_batch=2)
        assert torch.cuda.memory_stats()["allocation.all.allocated"] == before
    gc.collect()
    for _ in range(3):
        gpu.lib.grouped_gemm(*operands(gpu, [(8, 8, 64)] * 50), workspace=workspace)
        workspace.fill_(0xFF)
        a[1].copy_(gpu.integers(48, 192))
        graph.replay()
        assert_products(out, a, b)


@pytest.mark.gpu
def test_a_captured_call_follows_new_offsets(gpu):
    a, b = gpu.integers(1000, 256), gpu.integers(8, 512, 256).mT
    ends, graph = torch.zeros(8, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = gpu.lib.grouped_gemm(a, b, offsets=ends)
    for rows in ([125] * 8, [0, 0, 999, 0, 0, 0, 1, 0], [1, 2, 3, 4, 5, 6, 7, 972]):
        ends.copy_(torch.tensor(rows).cumsum(0))
        graph.replay()
        assert_products(out.split(rows), a.split(rows), b)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("cluster", "layouts", "wave_groups"),
    [("4x1", "rrr", 1), ("1x4", "rcr", 2), ("2x2", "rrr", 2), ("4x2", "rcr", 1)],
)
def test_wide_clusters_serve_groups_of_any_size(cluster, layouts, wave_groups):
    if gpu_target() != "sm_90a":
        pytest.skip("clusters are Hopper's")
    gpu = Machine(library_of(CLUSTERED % (layouts, cluster, wave_groups), "sm_90a"), "cuda")
    (verdict,) = verify(gpu.lib, gpu.lib.instances())
    assert verdict.failures == []
    rows = [0, 1, 700, 64, 257, 0, 129, 31] * 4
    a, b = gpu.integers(sum(rows), 328), gpu.integers(len(rows), 328, 584)
    b = b if layouts == "rrr" else b.mT.contiguous().mT
    pieces, ends = list(a.split(rows)), torch.tensor(rows, device="cuda").cumsum(0).int()
    for k_batch in (1, 2):
        assert_products(gpu.lib.grouped_gemm(pieces, list(b), k_batch=k_batch), pieces, b)
        dealt = gpu.lib.grouped_gemm(a, b, offsets=ends, k_batch=k_batch)
        assert_products(dealt.split(rows), pieces, b)
