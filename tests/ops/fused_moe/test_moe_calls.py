"""lib.fused_moe as users call it, against the formula written out in PyTorch."""

import pytest
import torch

import kerndex
from support.building import folder_of
from support.machine import Machine

MANIFEST = """
version: 1
op: fused_moe
instances:
  - targets: gfx942
    dtypes: bf16
    block:
      - {tile: 16x64x64, waves: 1x4, wave_tile: 16x16x32}
      - {tile: 16x128x64, waves: 1x4, wave_tile: 16x16x32, pipeline: on_chip}
      - {tile: 16x128x64, waves: 1x4, wave_tile: 16x16x32, pipeline: on_chip, atomic: true}
      - {tile: 16x64x64, waves: 1x4, wave_tile: 16x16x32, shuffled: true}
      - {tile: 16x64x64, waves: 1x4, wave_tile: 16x16x32, gate_only: true}
  - targets: gfx942
    dtypes: int8
    y_span: [row, block]
    block: {tile: 16x64x128, waves: 1x4, wave_tile: 16x16x32}
  - targets: gfx942
    dtypes: fp8_fnuz
    scales: block
    block: {tile: 16x64x128, waves: 1x4, wave_tile: 16x16x32}
"""
ACTIVATIONS = {
    "silu": torch.nn.functional.silu,
    "gelu": torch.nn.functional.gelu,
    "relu2": lambda x: x.relu() ** 2,
}


@pytest.fixture(scope="module")
def emulated():
    return kerndex.load(folder_of(MANIFEST, "emu-gfx942"))


def layer(machine: Machine, tokens=9, hidden=64, width=96, experts=4, topk=2, projections=2):
    torch.manual_seed(0)
    return {
        "x": machine.normal(tokens, hidden),
        "g": machine.normal(experts, projections * width, hidden) / hidden**0.5,
        "d": machine.normal(experts, hidden, width) / width**0.5,
        "topk_ids": torch.rand(tokens, experts, device=machine.device).topk(topk).indices,
        "topk_weights": torch.rand(tokens, topk, device=machine.device),
    }


def formula(x, g, d, topk_ids, topk_weights, activation="silu", smooth=None, narrow=None):
    out = torch.zeros(x.shape, dtype=torch.float64, device=x.device)
    for e in set(topk_ids.unique().tolist()) & set(range(len(g))):
        tokens, slots = (topk_ids == e).nonzero(as_tuple=True)
        gate, *up = (x[tokens].double() @ g[e].double().T).split(d.shape[2], dim=1)
        u = (
            ACTIVATIONS[activation](gate)
            * (up[0] if up else 1)
            * (1 if smooth is None else smooth[e])
        )
        y = narrow(u) if narrow else u.to(x.dtype).double()
        out.index_add_(0, tokens, y @ d[e].double().T * topk_weights[tokens, slots, None])
    return out


def assert_close(found, exact, share=2**-8):
    assert ((found - exact).norm(dim=1) <= share * exact.norm(dim=1)).all()


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("projections", [1, 2])
def test_gates_and_activations(machine, activation, projections):
    t = layer(machine, projections=projections)
    assert_close(
        machine.lib.fused_moe(**t, activation=activation), formula(**t, activation=activation)
    )


def test_the_routers_weights_may_multiply_the_input(machine):
    t = layer(machine)
    exact = sum(
        formula(
            **t
            | {
                "x": t["x"].double() * t["topk_weights"][:, [slot]],
                "topk_ids": t["topk_ids"][:, [slot]],
                "topk_weights": torch.ones_like(t["topk_weights"]),
            },
            narrow=lambda u: u.bfloat16().double(),
        )
        for slot in range(2)
    )
    assert_close(machine.lib.fused_moe(**t, apply_router_weight_on_input=True), exact)


def accepting(machine, problem):
    return [choice.instance for choice in machine.lib.explain(problem).ranking]


def test_tokens_with_no_expert_give_zeros_though_they_hold_nan(machine):
    t = layer(machine, tokens=4)
    t["topk_ids"] = torch.tensor([[0, 1], [-1, -1], [2, -1], [-1, -1]], device=machine.device)
    t["x"][1::2] = t["topk_weights"][1::2] = t["topk_weights"][2, 1] = torch.nan
    instances = accepting(machine, kerndex.FusedMoe(4, 64, 96, 4, 2, "bf16", atomic=True))
    assert {instance.config.on_chip for instance in instances} == {False, True}
    for instance in instances:
        out = machine.lib.fused_moe(**t, atomic=True, instance=instance.id)
        assert not out[1::2].any()
        assert_close(out, formula(**t))


@pytest.mark.parametrize(("hidden", "width"), [(64, 192), (3072, 384)])
def test_widths_that_other_libraries_refuse(machine, hidden, width):
    t = layer(machine, 5, hidden, width)
    assert_close(machine.lib.fused_moe(**t), formula(**t))


def test_an_id_past_32_bits_is_not_taken_for_a_small_one(machine):
    t = layer(machine)
    t["topk_ids"][:, 0] += 2**32
    assert_close(machine.lib.fused_moe(**t), formula(**t))


def test_512_experts(machine):
    t = layer(machine, tokens=20, hidden=16, width=16, experts=512, topk=8)
    assert_close(machine.lib.fused_moe(**t), formula(**t), 2**-7)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.int64])
def test_the_ranks_of_an_expert_mask_sum_to_the_whole(machine, dtype):
    t = layer(machine, experts=5, topk=3)
    owner = torch.tensor([0, 1, 1, 0, 1], device=machine.device)
    ranks = [
        machine.lib.fused_moe(
            **t | {name: t[name][mask] for name in "gd"}, expert_mask=mask.to(dtype)
        )
        for mask in (owner == 0, owner == 1, owner == 2)
    ]
    assert_close(sum(rank.double() for rank in ranks), formula(**t), 2**-7)


def test_a_mask_that_keeps_more_experts_than_there_are_weights_reads_none_past_them(machine):
    t = layer(machine)
    t["g"][2:] = torch.nan
    t |= {name: t[name][:2] for name in "gd"}
    assert_close(
        machine.lib.fused_moe(**t, expert_mask=machine.full((4,), 1, torch.int32)), formula(**t)
    )


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_an_expert_map_gives_each_global_id_its_place(machine, dtype):
    t = layer(machine)
    ranks = [
        machine.lib.fused_moe(
            **t | {name: t[name][held] for name in "gd"},
            expert_map=torch.tensor(places, dtype=dtype, device=machine.device),
        )
        for held, places in (([2, 3], [-1, -1, 0, 1]), ([1, 0], [1, 0, -1, 2**31 - 1]))
    ]
    assert_close(sum(rank.double() for rank in ranks), formula(**t), 2**-7)


@pytest.mark.parametrize("places", [[-1, -1, 0, 1], [0, 1, 2, 3]])
@pytest.mark.parametrize("atomic", [False, True])
def test_a_map_given_as_a_mask_gives_nothing_plausible(machine, places, atomic):
    t = layer(machine)
    mask = torch.tensor(places, dtype=torch.int32, device=machine.device)
    t |= {name: t[name][mask >= 0] for name in "gd"}
    assert machine.lib.fused_moe(**t, expert_mask=mask, atomic=atomic).isnan().all()


def test_shuffled_weights(machine):
    t = layer(machine)
    shuffled = t | {name: kerndex.shuffle_weights(t[name]) for name in "gd"}
    assert torch.equal(shuffled["g"][1].flatten()[8:16], t["g"][1, 1, :8])
    assert_close(machine.lib.fused_moe(**shuffled, shuffled=True), formula(**t))


def quantizer(dtype, span):
    def narrow(u):
        pieces, most = [], 127 if dtype == torch.int8 else torch.finfo(dtype).max
        for piece in u.split(span, dim=1):
            p = piece.abs().amax(dim=1, keepdim=True) / most
            pieces.append(
                p * ((piece / p).round() if dtype == torch.int8 else (piece / p).to(dtype).double())
            )
        return torch.cat(pieces, dim=1)

    return narrow


@pytest.mark.parametrize(("y_span", "span", "width"), [("row", 2304, 2304), ("block", 128, 320)])
def test_int8_with_all_four_scales(machine, y_span, span, width):
    t = layer(machine, width=width)
    scales = {name: t[name].float().abs().amax(dim=-1) / 127 for name in "xgd"}
    narrow = {name: (t[name] / scales[name][..., None]).round().to(torch.int8) for name in "xgd"}
    smooth = torch.rand(4, width, device=machine.device) + 0.5
    out = machine.lib.fused_moe(
        **t | narrow,
        a_scale=scales["x"][:, None],
        g_scale=scales["g"],
        d_scale=scales["d"],
        y_smooth_scale=smooth,
        y_span=y_span,
    )
    wide = {name: narrow[name].double() * scales[name][..., None] for name in "xgd"}
    assert out.dtype == torch.bfloat16
    assert_close(out, formula(**t | wide, smooth=smooth, narrow=quantizer(torch.int8, span)))


def test_one_scale_for_each_expert_or_for_all(machine):
    t = layer(machine, hidden=144)
    t |= {name: machine.integers(*t[name].shape, dtype=torch.int8) for name in "xgd"}
    each, one = torch.rand(4, device=machine.device) / 8, machine.full((), 0.25, torch.float32)
    spread = {
        "a_scale": one.expand(9).clone(),
        "g_scale": each[:, None].repeat(1, 192),
        "d_scale": each[:, None].repeat(1, 144),
    }
    brief = machine.lib.fused_moe(**t, a_scale=one, g_scale=each, d_scale=each[:, None, None])
    assert torch.equal(brief, machine.lib.fused_moe(**t, **spread))
    spread = {name: torch.rand_like(scale) for name, scale in spread.items()}
    longer = {name: scale.unsqueeze(1) for name, scale in spread.items()}
    assert torch.equal(machine.lib.fused_moe(**t, **longer), machine.lib.fused_moe(**t, **spread))


def test_block_scaled_fp8(machine):
    fp8 = (
        torch.float8_e4m3fn
        if machine.lib.instances("fused_moe", dtype="fp8")
        else torch.float8_e4m3fnuz
    )
    t = layer(machine, hidden=256, width=256)
    t |= {name: machine.normal(*t[name].shape, dtype=fp8) for name in "xgd"}
    shapes = {"x": (9, 2), "g": (4, 4, 2), "d": (4, 2, 2)}
    scales = {name: torch.rand(shape, device=machine.device) / 4 for name, shape in shapes.items()}
    wide = {name: scale.repeat_interleave(128, -1) for name, scale in scales.items()}
    wide = {
        name: t[name].double() * (scale if name == "x" else scale.repeat_interleave(128, 1))
        for name, scale in wide.items()
    }
    out = machine.lib.fused_moe(**t, a_scale=scales["x"], g_scale=scales["g"], d_scale=scales["d"])
    assert_close(out, formula(**t | wide, narrow=quantizer(fp8, 128)), 2**-6)


@pytest.mark.parametrize(
    ("width", "g_scale", "options"),
    [(96, (4, 1, 1), {}), (32, (4, 64, 1), {}), (32, (4, 1, 1), {"y_span": "row"})],
    ids=["g is two blocks", "g is scaled by row", "y is scaled by row"],
)
def test_a_scale_an_expert_is_one_block_only_if_the_rest_agrees(machine, width, g_scale, options):
    t = layer(machine, width=width)
    scales = {"g": machine.normal(*g_scale), "d": machine.normal(4, 1, 1)}
    out = machine.lib.fused_moe(**t, g_scale=scales["g"], d_scale=scales["d"], **options)
    scaled = {name: t[name].double() * scale for name, scale in scales.items()}
    assert_close(out, formula(**t | scaled), 2**-7)


def test_a_token_gives_the_same_bits_wherever_it_stands(machine):
    t = layer(machine, tokens=70, topk=4)
    backwards = t | {name: t[name].flip(0) for name in ("x", "topk_ids", "topk_weights")}
    assert torch.equal(machine.lib.fused_moe(**backwards).flip(0), machine.lib.fused_moe(**t))


def test_atomics_only_on_request(machine):
    for atomic in (False, True):
        instances = accepting(machine, kerndex.FusedMoe(9, 64, 96, 4, 2, "bf16", atomic=atomic))
        assert any(instance.config.atomic for instance in instances) == atomic


def test_the_result_may_replace_x(machine):
    t = layer(machine)
    exact = formula(**t)
    assert machine.lib.fused_moe(**t, out=t["x"]) is t["x"]
    assert_close(t["x"], exact)


@pytest.mark.parametrize("empty", [{"tokens": 0}, {"topk": 0}, {"experts": 0, "topk": 0}])
def test_empty_problems(machine, empty):
    t = layer(machine, **empty)
    assert not machine.lib.fused_moe(**t, out=torch.full_like(t["x"], 7)).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: {"g": t["g"][:, :100]}, r"g must .* \[4, 192, 64\] or \[4, 96, 64\]"),
        (lambda t: {"d": t["d"].mT}, "d has intermediate = 64"),
        (lambda t: {"x": t["x"][0, 0]}, r"x must be \[..., hidden\]"),
        (lambda t: {"topk_ids": t["topk_weights"]}, "topk_ids must be one of int32, int64"),
        (lambda t: {"topk_weights": t["topk_weights"][1:]}, "topk_weights must have shape"),
        (lambda t: {"g": t["g"].half()}, "with bf16 x, g must be that, or 8 bits"),
        (lambda t: {"g_scale": torch.ones(4, 96)}, r"\[4, 192\] or \[4, 2, 1\] \(with block_"),
        (lambda t: {"y_smooth_scale": torch.ones(96)}, r"must have shape \[4, 96\], not"),
        (lambda t: {"expert_mask": torch.ones(3, dtype=torch.bool)}, "g holds 4 experts"),
        (lambda t: {"shuffled": True, "g": t["g"].mT.contiguous().mT}, "must be dense"),
    ],
)
def test_bad_calls_are_named(emulated, change, message):
    t = layer(Machine(emulated, "cpu"))
    with pytest.raises(kerndex.ArgumentError, match=message):
        emulated.fused_moe(**t | change(t))


@pytest.mark.gpu
@pytest.mark.parametrize("size", [1.0, 1e-25, 1e-41, 1e25, 0.0])
def test_y_has_the_same_bits_whichever_kernel_narrows_it(gpu, size):
    """`size` is that of y before it is scaled. At 1e-41 its scales are subnormal."""
    problem = kerndex.FusedMoe(150, 256, 320, 4, 2, "fp8", block_scales=True)
    instances = [own for own in accepting(gpu, problem) if getattr(own.config, "is_wgmma", False)]
    if not instances:
        pytest.skip("only wgmma narrows y in the first product's epilogue")
    assert {own.config.fuses_quantize for own in instances} == {False, True}
    t = layer(gpu, tokens=150, hidden=256, width=320)
    t |= {name: gpu.normal(*t[name].shape, dtype=torch.float8_e4m3fn) for name in "xgd"}
    shapes = {"a_scale": (150, 2), "g_scale": (4, 5, 2), "d_scale": (4, 2, 3)}
    t |= {name: torch.rand(shape, device=gpu.device) / 2 for name, shape in shapes.items()}
    t["y_smooth_scale"] = torch.full((4, 320), size, device=gpu.device)
    t["d_scale"] *= 1e20 if size < 1 else 1
    first, *others = (gpu.lib.fused_moe(**t, instance=own.id) for own in instances)
    assert first.isfinite().all() and first.any() == (size > 0)
    assert all(torch.equal(first, own) for own in others)


@pytest.mark.gpu
def test_a_captured_call_follows_new_routing(gpu):
    t = layer(gpu, tokens=600, hidden=256, width=256, experts=16, topk=4)
    plan = gpu.lib.plan(kerndex.FusedMoe(600, 256, 256, 16, 4, "bf16", index_dtype="int64"))
    out, workspace = torch.empty_like(t["x"]), gpu.full((plan.workspace_bytes,), 0, torch.uint8)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        plan(*t.values(), out=out, workspace=workspace)
    for low, high in [(0, 16), (3, 4), (-9, 0), (-4, 30)] * 5:
        t["topk_ids"].random_(low, high)
        workspace.fill_(0xFF)
        graph.replay()
        assert torch.equal(out, gpu.lib.fused_moe(**t))
        assert_close(out, formula(**t))


@pytest.mark.gpu
def test_65536_tokens_over_512_experts_with_weights_past_4_gb(gpu):
    t = layer(gpu, tokens=65536, hidden=2048, width=1088, experts=512, topk=8)
    assert t["g"].numel() * 2 > 2**32
    exact = formula(**t)
    for instance in accepting(gpu, kerndex.FusedMoe(65536, 2048, 1088, 512, 8, "bf16")):
        if not instance.config.on_chip:
            assert_close(gpu.lib.fused_moe(**t, instance=instance.id), exact)


@pytest.mark.gpu
@pytest.mark.parametrize("offset", [0, 16])
def test_passes_keep_the_bits_and_the_bytes_around_the_workspace(gpu, offset):
    t = layer(gpu, tokens=2051, hidden=2120, width=128, experts=32, topk=8)
    problem = kerndex.FusedMoe(2051, 2120, 128, 32, 8, "bf16", index_dtype="int64")
    passes = gpu.lib.plan(problem)
    whole = gpu.lib.plan(problem, instance=passes.instance.id, compute_units=4096)
    if passes.workspace_bytes >= whole.workspace_bytes:
        pytest.skip("this GPU takes the problem in one pass")
    expected, start = whole(**t), 128 + offset
    memory = gpu.full((passes.workspace_bytes + 512,), 7, torch.uint8)
    workspace = memory[start : start + passes.workspace_bytes]
    for _ in range(20):
        assert torch.equal(passes(**t, workspace=workspace), expected)
    workspace.fill_(7)
    assert (memory == 7).all()


@pytest.mark.gpu
def test_a_cluster_ends_though_one_of_its_blocks_has_no_rows(gpu):
    """With a short I, the weights of several tiles are loaded before the first rows are."""
    t = layer(gpu, tokens=512, hidden=7168, width=64, experts=256, topk=8)
    problem = kerndex.FusedMoe(512, 7168, 64, 256, 8, "bf16", index_dtype="int64")
    clusters = [own for own in accepting(gpu, problem) if own.config.cluster.m > 1]
    if not clusters:
        pytest.skip("only wgmma has clusters")
    expected = formula(**t)
    for instance in clusters:
        for _ in range(200):
            out = gpu.lib.fused_moe(**t, instance=instance.id)
        assert_close(out, expected)
