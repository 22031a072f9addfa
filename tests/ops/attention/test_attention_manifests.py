"""What a manifest may declare of attention. Nothing is compiled."""

import pytest

import kerndex
from kerndex.build.sources import kernel_source
from kerndex.manifest import manifest_text, read_text
from kerndex.targets import TARGETS
from support.building import ROOT, written
from support.random_attention import FLAGS

ENTRY = {"targets": "gfx942", "dtypes": "bf16", "head_dim": 128, "tile": "16x32", "waves": "1x2"}

WGMMA = {"targets": "sm_90a", "pipeline": "wgmma", "tile": "128x64", "waves": "2x1"}
SKINNY = {"targets": "sm_90a", "pipeline": "skinny", "tile": "8x64", "waves": "1x4"}
FP8_CACHE = {"dtypes": {"q": "bf16", "kv": "fp8"}}


def text_of(**changes):
    return manifest_text("attention", [ENTRY | changes])


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"head_dim": 80, "v_dim": 128}, {"head_dim": 96}),
        ({"v_dim": 96}, {"v_dim": 128}),
        ({"tile": "24x48"}, {"tile": "32x64"}),
        ({"waves": "1x3"}, {"waves": "1x4"}),
        ({"tile": "16x64", "stages": 2}, {"stages": 1}),
        ({"vector": 4}, {"vector": 8}),
        ({"fp8_query": True}, {"fp8_query": False}),
        ({"pad_seqlen": False, "paged": True}, {"pad_seqlen": True}),
        ({"v_dim": 256, "shared_kv": True}, {"shared_kv": False}),
        ({"stages": 3}, {"stages": 2}),
        (WGMMA | {"tile": "64x72"}, {"tile": "128x80"}),
        (WGMMA | {"head_dim": 96, "v_dim": 128}, {"head_dim": 128}),
        (WGMMA | {"stages": 1}, {"stages": 2}),
        (WGMMA | {"stages": 8}, {"stages": 2}),
        (WGMMA | {"waves": "2x2"}, {"waves": "2x1"}),
        (WGMMA | {"vector": 1}, {"vector": 8}),
        (WGMMA | {"tile": "64x32", "waves": "1x1", "v_dim": 512}, {"waves": "1x2"}),
        (WGMMA | FP8_CACHE | {"tile": "128x48"}, {"tile": "128x64"}),
        (WGMMA | FP8_CACHE | {"head_dim": 64, "v_dim": 128}, {"head_dim": 128}),
        (WGMMA | FP8_CACHE | {"fp8_query": True}, {"fp8_query": False}),
        (SKINNY | {"tile": "16x64"}, {"tile": "8x64"}),
        (SKINNY | {"waves": "2x2"}, {"waves": "1x4"}),
        (SKINNY | {"head_dim": 96, "v_dim": 128}, {"head_dim": 128}),
        (SKINNY | {"stages": 8}, {"stages": 1}),
        (SKINNY | {"dtypes": {"q": "bf16", "kv": "fp8"}, "stages": 1}, {"stages": 2}),
        (SKINNY | {"tile": "16x64", "mask": True}, {"pipeline": "portable"}),
    ],
    ids=str,
)
def test_a_fault_names_a_value_that_is_legal(changes, advice):
    ((key, value),) = advice.items()
    with pytest.raises(kerndex.ManifestError, match=f"use {key}: {str(value).lower()}"):
        read_text(text_of(**changes))
    assert read_text(text_of(**changes | advice))


def test_each_trait_changes_the_kernel():
    def source(**changes):
        (instance,) = read_text(text_of(**changes))
        return kernel_source(instance, TARGETS["gfx942"]).replace(instance.id, "")

    changes = [{name: False} for name in FLAGS if name != "pack_gqa"]
    changes += [{}, {"mask": True}, {"shared_kv": True}, {"stages": 2}, {"vector": 1}]
    assert len({source(**own) for own in changes}) == len(changes)


def test_the_workspace_grows_with_the_queries_alone(tmp_path):
    registry = kerndex.ManifestRegistry(written(tmp_path / "m.yaml", text_of()))

    def workspace(queries, keys):
        problem = kerndex.Attention(2, queries, keys, 8, 128, "bf16", kv_heads=2, form="paged")
        return registry.select(problem, "gfx942", k_batch=4).workspace_bytes

    assert workspace(64, 2**20) == workspace(64, 256) == workspace(128, 256) // 2


@pytest.mark.parametrize(
    ("changes", "decode", "prefill"),
    [
        ({}, "skinny", "wgmma"),
        ({"form": "packed", "window": (127, 0), "sinks": "f32"}, "skinny", "wgmma"),
        ({"form": "paged", "page_size": 48, "return_lse": True}, "skinny", "wgmma"),
        ({"form": "paged", "kv_dtype": "fp8"}, "skinny", "wgmma"),
        ({"form": "paged", "page_size": 8}, "portable", "portable"),
        ({"mask": "bool"}, "portable", "portable"),
        ({"storage": {"k": {"batch": 0}}}, "skinny", "portable"),
    ],
    ids=str,
)
def test_hopper_leaves_to_the_portable_pipeline_only_what_its_own_refuse(changes, decode, prefill):
    registry = kerndex.ManifestRegistry(ROOT / "instances" / "attention.yaml")
    for queries, pipeline in ((1, decode), (2048, prefill)):
        problem = kerndex.Attention(32, queries, 4096, 32, 128, "bf16", kv_heads=8, **changes)
        assert registry.select(problem, "sm_90a").instance.config.pipeline == pipeline


@pytest.mark.parametrize(("batch", "keys", "is_skinny"), [(1, 2048, True), (64, 32768, False)])
def test_hopper_balances_a_decode_unless_its_sequences_must_be_short(batch, keys, is_skinny):
    registry = kerndex.ManifestRegistry(ROOT / "instances" / "attention.yaml")
    problem = kerndex.Attention(batch, 1, keys, 32, 128, "bf16", kv_heads=8, form="paged")
    choice = registry.select(problem, "sm_90a")
    assert choice.instance.config.is_skinny == is_skinny and choice.k_batch > 1


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("head_dim", [64, 128, 192, 256])
@pytest.mark.parametrize("softcap", [None, 30])
def test_hopper_has_a_wgmma_prefill_for_each_tuned_head(dtype, head_dim, softcap):
    registry = kerndex.ManifestRegistry(ROOT / "instances" / "attention.yaml")
    problem = kerndex.Attention(4, 4096, 4096, 32, head_dim, dtype, causal=True, softcap=softcap)
    config = registry.select(problem, "sm_90a").instance.config
    assert config.is_wgmma and config.softcap == bool(softcap)
