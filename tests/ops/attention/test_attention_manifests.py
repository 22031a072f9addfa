"""What a manifest may declare of attention. Nothing is compiled."""

import pytest

import kerndex
from kerndex.build.sources import kernel_source
from kerndex.manifest import manifest_text, read_text
from kerndex.targets import TARGETS
from support.building import written
from support.random_attention import FLAGS

ENTRY = {"targets": "gfx942", "dtypes": "bf16", "head_dim": 128, "tile": "16x32", "waves": "1x2"}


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
