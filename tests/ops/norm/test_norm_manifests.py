import pytest

import kerndex
from kerndex.build.amd_listing import Kernel, listing
from kerndex.manifest import manifest_text, read_text
from kerndex.targets import REAL_TARGETS, TARGETS
from support import c_interface as c
from support.building import CACHE, folder_of, library_of, offered_manifest, written
from support.machine_code import instruction_bytes

BASE = {"dtypes": {"x": "bf16", "y": "int8"}, "tile": "2x1024", "waves": "1x2"}
EVERYTHING = {"x_bias": True, "save_stats": True, "fused_quant": "smooth_dynamic"}
TRAITS = {
    "pad_n": [False],
    "save_stats": [True, "optional"],
    "fast_division": [True],
    "welford": [True],
    "two_pass": [True],
    "x_bias": [True, "optional"],
    "fused_add": ["add", "add_and_store", "optional"],
    "fused_quant": ["none", "smooth_dynamic", "optional_smooth"],
    "unaligned": [True],
    "vector": [4],
    "tile": ["4x1024", "2x2048"],
    "waves": ["2x1"],
}
STORED_TYPES = ("x", "x_bias", "gamma", "beta", "mean", "inv_std", "smooth_scale", "y_scale")


@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
def test_each_trait_and_type_changes_the_instruction_bytes(target, request):
    base = BASE | {"targets": target}
    traits = TRAITS | {"lanes": [f"2x{TARGETS[target].wave_size // 2}"]}
    types = dict.fromkeys(STORED_TYPES[:4], "bf16") | {"y": "int8"}
    changes = [{}, {"y": "fp8"}, {"y": "fp8_fnuz"}, *({name: "f16"} for name in STORED_TYPES)]
    if target == "sm_90a" and not request.config.getoption("--all"):
        # nvcc is slow, so it gets only what has code of its own there.
        traits = {"unaligned": [True], "fast_division": [True], "cluster": ["1x2"]}
        base, changes = base | {"tile": "1x1024"}, [{"y": "fp8"}]
    entries = [base, *(base | {name: values} for name, values in traits.items())]
    entries.append(base | EVERYTHING | {"dtypes": [types | change for change in changes]})
    instances = library_of(manifest_text("layernorm2d", entries), target).instances()
    assert len(instances) == 1 + sum(map(len, traits.values())) + len(changes)
    assert len({instruction_bytes(instance) for instance in instances}) == len(instances)


@pytest.mark.parametrize(
    ("lanes", "waves", "shuffles", "barriers"),
    [
        ("64x1", "2x1", False, False),
        ("4x16", "2x1", True, False),
        ("64x1", "1x2", False, True),
        ("4x16", "1x2", True, True),
    ],
)
def test_reductions_are_compiled_in_only_where_the_shape_needs_them(
    lanes, waves, shuffles, barriers
):
    entry = {"targets": "gfx942", "tile": "128x256", "waves": waves, "lanes": lanes}
    entry |= {"tile": "128x16"} if lanes == "64x1" else {}
    (instance,) = read_text(manifest_text("rmsnorm2d", [entry]), "m.yaml")
    kernel = Kernel(listing(instance, CACHE), instance.id)
    assert any("_dpp" in line for line in kernel.instructions) == shuffles
    assert not any(line.startswith("ds_bpermute") for line in kernel.instructions)
    assert bool(kernel.barriers) == barriers == (instance.config.shared_bytes > 0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tile": "2x1000"}, "use a tile such as 2x1024"),
        ({"tile": "1x65536"}, "use 1x16384 or less, with two_pass: true"),
        ({"lanes": "1x32"}, "use 1x64"),
        ({"cluster": "1x2"}, "gfx942 has no clusters"),
        ({"dtypes": {"compute": "f16"}}, "use compute: f32"),
        ({"dtypes": "bf16", "fused_quant": "dynamic"}, "needs an 8-bit y"),
        ({"dtypes": "f32", "vector": 8}, "use one of"),
        ({"dtypes": {"mean": "f32"}}, "unknown key 'mean'"),
        ({"welford": True}, "unknown key 'welford'"),
        ({"x_bias": "maybe"}, "true, false or optional"),
        ({"block_size": 64}, "use block_size: 128"),
    ],
    ids=str,
)
def test_an_impossible_instance_is_refused_with_a_legal_value(change, cause):
    with pytest.raises(kerndex.ManifestError, match=cause):
        read_text(manifest_text("rmsnorm2d", [BASE | {"targets": "gfx942"} | change]))


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        (
            kerndex.LayerNorm2d(4, 2048, "bf16", quant="int8"),
            "N = 2048 is more than the 1024 columns",
        ),
        (
            kerndex.LayerNorm2d(4, 1001, "bf16", quant="int8"),
            "N = 1001 is not a multiple of the vector width",
        ),
        (kerndex.LayerNorm2d(4, 64, "bf16", quant="int8", ldy=68), "the row stride of out, 68"),
        (
            kerndex.LayerNorm2d(4, 64, "bf16", quant="int8", residual=True),
            "the problem has residual",
        ),
        (
            kerndex.LayerNorm2d(4, 64, "bf16", quant="fp8", smooth_scale="f16", save_stats=True),
            "y is fp8, not int8",
        ),
        (
            kerndex.LayerNorm2d(4, 64, "f32", out_dtype="int8", storage={"gamma": {"inc": 2}}),
            "x is f32, not bf16",
        ),
    ],
    ids=repr,
)
def test_a_refusal_gives_the_rule_and_a_manifest_that_fits(tmp_path, problem, cause):
    manifest = manifest_text("layernorm2d", [BASE | {"targets": "gfx942"}])
    with pytest.raises(kerndex.NoInstanceError, match=cause) as raised:
        kerndex.ManifestRegistry(written(tmp_path / "m.yaml", manifest)).select(problem)
    offer = offered_manifest(raised.value)
    assert kerndex.ManifestRegistry(written(tmp_path / "m.yaml", offer)).select(problem)


@pytest.mark.parametrize("target", REAL_TARGETS)
def test_what_ships_takes_any_n_in_vectors(target):
    shipped = kerndex.ManifestRegistry()
    quants = [None, *({"int8", "fp8", "fp8_fnuz"} & TARGETS[target].instructions.keys())]
    for kind, n in ((kerndex.LayerNorm2d, 2**20), (kerndex.RmsNorm2d, 4099)):
        for dtype in ("f16", "bf16", "f32"):
            for quant in quants:
                problem = kind(
                    4096,
                    n,
                    dtype,
                    x_bias=True,
                    residual=True,
                    quant=quant,
                    smooth_scale=bool(quant),
                )
                assert shipped.select(problem, target).instance.params["vector"] > 1


def test_c_too_can_ask_for_a_plain_cast_to_8_bits():
    entry = BASE | {"targets": "gfx942", "fused_quant": "none"}
    folder = folder_of(manifest_text("rmsnorm2d", [entry]), "emu-gfx942")
    choice = kerndex.load(folder).select(kerndex.RmsNorm2d(4, 64, "bf16", out_dtype="int8"))
    plan = c.Plan(c.opened(folder, "emu-gfx942"), "rmsnorm2d m=4 n=64 dtype=bf16 out_dtype=int8")
    assert plan.chosen == c.Chosen.of(choice)
