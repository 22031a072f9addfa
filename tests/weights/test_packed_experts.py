"""fused_moe on experts from checkpoints, against the formula on their exact weights."""

import pytest
import torch

import kerndex
from support.building import ROOT, library_of
from support.checkpoints import layer

MANIFEST = """
version: 1
op: fused_moe
instances:
  - targets: gfx942
    dtypes: {a: bf16, g: [int4, fp4]}
    gpt_oss: true
    block: {tile: 16x64x128, waves: 1x1, wave_tile: 16x16x128, wave_groups: 2, pipeline: skinny}
  - targets: gfx942
    block: {tile: 16x32x128, waves: 1x2, wave_tile: 16x16x32}
    dtypes: {a: bf16, g: fp8_fnuz}
    scales: [row, block]
  - targets: gfx942
    dtypes: {a: bf16, g: int4}
    block: {tile: 16x32x32, waves: 1x2, wave_tile: 16x16x32, vector: 1}
"""


@pytest.fixture(scope="module")
def emulated():
    return library_of(MANIFEST, "emu-gfx942")


def experts(device, format, hidden, width, *group, count=3, tokens=5, topk=2, **options):
    """A call's arguments, and the exact weights."""
    torch.manual_seed(0)
    call = {
        "x": torch.randn(tokens, hidden).bfloat16().to(device),
        "topk_ids": torch.rand(tokens, count).topk(topk).indices.to(device),
        "topk_weights": torch.rand(tokens, topk).to(device),
    }
    exact, target = {}, "gfx942" if device == "cpu" else None
    for name, shape in (("g", (count, 2 * width, hidden)), ("d", (count, hidden, width))):
        tensors, weights = layer(format, shape, *group, **options)
        tensors = {key: own.to(device) for key, own in tensors.items()}
        call[name] = kerndex.pack_weight(format, **tensors, target=target)
        exact[name] = weights.to(device)
    return call, exact


def assert_close(found, exact):
    assert ((found - exact).norm(dim=1) <= 2**-6 * exact.norm(dim=1)).all()


@pytest.mark.parametrize(
    ("format", "hidden", "width", "options"),
    [
        ("awq", 256, 128, {"group": 128}),
        ("gptq", 192, 96, {"group": 32, "act_order": True}),
        ("compressed-tensors", 136, 72, {"group": 64}),
        ("mxfp4", 96, 160, {}),
        ("fp8", 64, 96, {"group": 0}),
        ("fp8", 256, 256, {"group": None}),
    ],
    ids=str,
)
def test_each_format(machine, format, hidden, width, options):
    call, exact = experts(machine.device, format, hidden, width, **options)
    ids, x = call["topk_ids"], call["x"].double()
    gate, up = torch.einsum("tjnh,th->tjn", exact["g"][ids], x).chunk(2, -1)
    y = torch.nn.functional.silu(gate) * up * call["topk_weights"][..., None]
    assert_close(machine.lib.fused_moe(**call), torch.einsum("tjhi,tji->th", exact["d"][ids], y))


def test_gpt_oss_as_transformers_computes_it(machine):
    from transformers import GptOssConfig
    from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts

    # As with the model's 2880, the last tile of K is half full.
    size = 192
    call, exact = experts(machine.device, "mxfp4", size, size, count=32, topk=4)
    config = GptOssConfig(hidden_size=size, intermediate_size=size, num_local_experts=32)
    config._experts_implementation = "eager"
    theirs = GptOssExperts(config).to(machine.device).requires_grad_(False)
    theirs.gate_up_proj.copy_(exact["g"].mT)
    theirs.down_proj.copy_(exact["d"].mT)
    options = {
        "g_bias": theirs.gate_up_proj_bias.normal_(0, 4),
        "d_bias": theirs.down_proj_bias.normal_(),
        "interleaved": True,
        "activation": "swiglu_oai",
    }
    found = machine.lib.fused_moe(**call, **options)
    assert_close(found, theirs(call["x"].float(), call["topk_ids"], call["topk_weights"]))
    compiled = torch.compile(
        lambda: machine.lib.fused_moe(**call, **options), backend="aot_eager", fullgraph=True
    )
    assert torch.equal(compiled(), found)
    assert torch.equal(machine.lib.fused_moe(**call, **options), found)


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "sm_90a"])
def test_what_ships_for_gpt_oss(target):
    registry = kerndex.ManifestRegistry(ROOT / "instances" / "fused_moe_mixed.yaml")
    options = {"g_bias": "bf16", "d_bias": "bf16", "interleaved": True, "activation": "swiglu_oai"}
    few, many = (
        registry.select(
            kerndex.FusedMoe(
                tokens, 2880, 2880, 32, 4, "bf16", packed="fp4", group_size=32, **options
            ),
            target,
        ).instance.config
        for tokens in (4, 4096)
    )
    assert few.tile.m <= 32 < many.tile.m and min(few.vector.g, many.vector.g) > 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: {"d": t["d"].dequantize()}, "g and d must both be packed"),
        (lambda t: {"g": t["d"], "d": t["g"]}, r"g must be \[E, 2I or I, H\] .* not \[3, 64, 96\]"),
        (lambda t: {"d": experts("cpu", "mxfp4", 64, 96)[0]["d"]}, "g is int4 .* but d is fp4"),
        (lambda t: {"x": t["x"][:, :56]}, r"x is \[5, 56\], but .* K = 64"),
        (lambda t: {"x": t["x"].float()}, "x must be f16 or bf16, not f32"),
        (lambda t: {"d_scale": 2.0}, "leave out d_scale"),
        (
            lambda t: {"g": t["g"].tensors["values"], "d": t["d"].tensors["values"]},
            "must have shape|g must be",
        ),
    ],
)
def test_bad_calls_are_named(emulated, change, message):
    call, _ = experts("cpu", "awq", 64, 96, 32)
    with pytest.raises(kerndex.ArgumentError, match=message):
        emulated.fused_moe(**call | change(call))


def test_a_gate_alone_is_refused_where_its_rows_could_have_an_up_projection():
    options = {"packed": "int4", "group_size": 32, "gate_only": True}
    with pytest.raises(kerndex.ArgumentError, match="a gate alone needs an I over 32"):
        kerndex.FusedMoe(1, 64, 32, 2, 1, "bf16", **options)
    assert kerndex.FusedMoe(1, 64, 33, 2, 1, "bf16", **options).gate_only


def test_an_expert_past_4_gib(emulated):
    call, _ = experts("cpu", "compressed-tensors", 40, 12, 0, count=1, topk=1)
    expected = emulated.fused_moe(**call)
    # 24 rows are not shuffled, so they may lie far apart. The pages between are never touched.
    rows = call["g"].tensors["values"]
    spread = torch.empty(1, 24, 2**26, dtype=torch.int32)[..., : rows.shape[-1]].copy_(rows)
    assert torch.equal(
        emulated.fused_moe(**call | {"g": call["g"].with_tensors({"values": spread})}), expected
    )
