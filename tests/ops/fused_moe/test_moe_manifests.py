"""fused_moe's keys: what is refused, that each reaches the kernel, and what is chosen."""

import pytest

import kerndex
from kerndex.build.sources import kernel_source
from kerndex.manifest import manifest_text, read_manifests
from kerndex.ops import op_named
from kerndex.targets import REAL_TARGETS, TARGETS
from support.building import written

PORTABLE = {"targets": "gfx942", "tile": "32x128x64", "waves": "1x4", "wave_tile": "16x16x32"}
WGMMA = {"targets": "sm_90a", "tile": "32x256x64", "waves": "1x2", "wave_tile": "16x64x16"}
UNSWAPPED = WGMMA | {"dtypes": "fp8", "scales": "block", "tile": "128x256x128"}
UNSWAPPED |= {"waves": "2x1", "wave_tile": "64x128x32"}
INT8 = PORTABLE | {"dtypes": "int8", "tile": "32x128x128"}
INT4 = PORTABLE | {"dtypes": {"g": "int4"}}


def declared(tmp_path, entry):
    (instance,) = read_manifests(written(tmp_path / "m.yaml", manifest_text("fused_moe", [entry])))
    return instance


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (PORTABLE | {"down_wave_tile": "16x16x8"}, "in the down projection, gfx942 has no 16x16x8"),
        (PORTABLE | {"down_tile": "16x128x64"}, "use down_tile: 32x128x64"),
        (PORTABLE | {"dtypes": {"a": "int8", "g": "bf16"}}, "use g: int8"),
        (PORTABLE | {"dtypes": {"a": "int8", "acc": "f32"}}, "use acc: int32"),
        (PORTABLE | {"dtypes": "fp8"}, "gfx942 does not multiply fp8"),
        (PORTABLE | {"y_span": "block"}, "use y_span: row"),
        (PORTABLE | {"scales": "block"}, "use the tile 32x128x128"),
        (PORTABLE | {"cluster": "2x1"}, "use cluster: 1x1"),
        (PORTABLE | {"block_size": 128}, "use block_size: 256"),
        (PORTABLE | {"pipeline": "on_chip", "down_waves": "1x2"}, "use down_waves: 1x4"),
        (INT8 | {"pipeline": "on_chip"}, "give tile an N of 256"),
        (INT8 | {"pipeline": "on_chip", "tile": "64x256x128"}, "or pipeline: two_stage"),
        (INT4 | {"pipeline": "on_chip"}, "use a pipeline other than on_chip"),
        (WGMMA | {"dtypes": {"g": "fp8"}}, "use a tile whose K is a multiple of 128"),
        (INT4 | {"packed": False, "shuffled": True}, "use packed: true, and shuffled: false"),
        (INT4 | {"pipeline": "skinny"}, "a wave_tile whose K is 128"),
        (WGMMA | {"shuffled": True}, "use pipeline: two_stage"),
        (WGMMA | {"wave_tile": "64x128x16"}, "use wave_tile: 16x64x16"),
        (WGMMA | {"tile": "32x128x64"}, "must be a multiple of 256"),
        (WGMMA | {"tile": "32x192x64", "waves": "1x1"}, "must be a multiple of 128"),
        (WGMMA | {"tile": "16x384x64", "waves": "1x3"}, "2 is the most"),
        (WGMMA | {"dtypes": {"g": "int4"}, "tile": "16x256x64", "waves": "1x4"}, "3 is the most"),
        (UNSWAPPED | {"tile": "64x256x128"}, "use tile: 128x256x128"),
        (UNSWAPPED | {"atomic": True}, "use atomic: false"),
        (UNSWAPPED | {"scales": "row"}, "use wave_tile: 16x64x32"),
        (WGMMA | {"vector": 1}, "TMA reads"),
    ],
)
def test_an_impossible_instance_is_refused_with_what_would_do(tmp_path, entry, message):
    with pytest.raises(kerndex.ManifestError, match=rf"m\.yaml:\d+: .*{message}"):
        declared(tmp_path, entry)


SMALL = ("a_scale", "g_scale", "d_scale", "y_smooth_scale", "topk_weight")
CHANGES = [
    *((PORTABLE, {"dtypes": {name: "f16"}}) for name in ("a", "o", *SMALL)),
    *((PORTABLE, {"dtypes": {name: "int8"}}) for name in "gd"),
    *((PORTABLE, {"vector": {name: 2}}) for name in "agdo"),
    *((PORTABLE, {name: True}) for name in ("gate_only", "shuffled", "atomic")),
    *((PORTABLE, {name: False}) for name in ("pad_h", "pad_i")),
    *(
        (base, {prefix + name: value})
        for prefix in ("", "down_")
        for base, name, value in (
            (PORTABLE, "tile", "32x64x64"),
            (PORTABLE, "waves", "2x2"),
            (PORTABLE, "wave_tile", "32x32x8"),
            (PORTABLE, "stages", 1),
            (WGMMA | {"waves": "1x1"}, "wave_groups", 2),
        )
    ),
    (PORTABLE, {"dtypes": {"index": "int64"}}),
    (PORTABLE, {"activation": "gelu"}),
    (PORTABLE, {"pipeline": "on_chip"}),
    (PORTABLE, {"gpt_oss": True}),
    (PORTABLE | {"dtypes": {"a": "bf16", "g": "int8"}}, {"packed": True}),
    (INT4, {"dtypes": {"g": "fp4"}}),
    (PORTABLE, {"transposed": True}),
    (INT8, {"scales": "block"}),
    (INT8, {"y_span": "block"}),
    (WGMMA, {"cluster": "2x1"}),
]


def test_the_changes_cover_every_key():
    changed = {name for _, change in CHANGES for name in change}
    assert changed == op_named("fused_moe").keys.keys() - {"block_size"}


@pytest.mark.parametrize(("base", "change"), CHANGES, ids=str)
def test_each_key_changes_the_id_and_the_source(tmp_path, base, change):
    before, after = (declared(tmp_path, entry) for entry in (base, base | change))
    first, second = (
        kernel_source(instance, TARGETS[instance.target]).replace(instance.id, "")
        for instance in (before, after)
    )
    assert before.id != after.id
    assert first != second


@pytest.fixture(scope="module")
def registry():
    return kerndex.ManifestRegistry()


@pytest.mark.parametrize("target", REAL_TARGETS)
def test_every_type_ships_for_any_shape(registry, target):
    for dtype in TARGETS[target].instructions:
        for hidden, width in ((64, 192), (3072, 384), (67, 33)):
            problem = kerndex.FusedMoe(5, hidden, width, 4, 2, dtype)
            assert registry.select(problem, target).instance.dtype == dtype


def test_the_registry_chooses_between_the_pipelines(registry):
    def pipeline(*shape):
        return registry.select(kerndex.FusedMoe(*shape, "bf16"), "gfx942").instance.config.pipeline

    assert pipeline(4096, 4096, 14336, 8, 2) == "two_stage"
    assert pipeline(1024, 1024, 128, 256, 8) == "on_chip"


@pytest.mark.parametrize("target", ["gfx942", "gfx1100", "sm_90a"])
@pytest.mark.parametrize(
    "problem",
    [
        kerndex.FusedMoe(7, 256, 128, 4, 2, "int8", block_scales=True, gate_only=True),
        kerndex.FusedMoe(7, 66, 35, 4, 2, "f16", g_dtype="int8", out_dtype="f32"),
        kerndex.FusedMoe(7, 64, 64, 4, 2, "int8", y_span="block", shuffled=True),
        kerndex.FusedMoe(7, 66, 36, 4, 2, "f16", packed="int8", group_size=64, d_order=True),
    ],
    ids=repr,
)
def test_the_suggested_entry_takes_the_problem(tmp_path, problem, target):
    entry = {"targets": target} | op_named("fused_moe").suggest(problem, TARGETS[target])
    instance = declared(tmp_path, entry)
    assert kerndex.ManifestRegistry(tmp_path).select(problem, target).instance == instance


def test_one_token_of_gpt_oss_gives_most_sms_a_tile_of_each_product(registry):
    problem = kerndex.FusedMoe(1, 2880, 2880, 32, 4, "bf16", packed="fp4", group_size=32)
    choice = registry.select(problem, "sm_90a")
    up, down = (4 * -(-2880 // own.columns) for own in choice.instance.config.products)
    assert 120 <= up <= 132 and 120 <= down * choice.k_batch <= 132
    whole = registry.select(problem, "sm_90a", instance=choice.instance.id, k_batch=1)
    assert choice.workspace_bytes - whole.workspace_bytes >= 4 * 2880 * 4


def test_split_k_needs_a_tile_of_k_for_each_slice(registry):
    problem = kerndex.FusedMoe(1, 256, 256, 8, 2, "bf16", packed="fp4", group_size=32)
    assert registry.select(problem, "sm_90a", k_batch=2).k_batch == 2
    with pytest.raises(kerndex.NoInstanceError, match="k_batch is 3, past 2"):
        registry.select(problem, "sm_90a", k_batch=3)
