import pytest

from support.building import library_of
from support.models import tiny_model

MANIFEST = """\
version: 1
op: gemm
instances:
  - {targets: gfx942, gated: [false, true], tile: 16x64x128, waves: 1x4, wave_tile: 16x16x32}
  - {targets: gfx942, dtypes: {a: bf16, b: int4}, tile: 16x64x128, waves: 1x4, wave_tile: 16x16x32}
  - {targets: gfx942, dtypes: fp8_fnuz, scales: block,
     tile: 16x64x128, waves: 1x4, wave_tile: 16x16x128}
---
version: 1
op: rmsnorm2d
instances:
  - &norm {targets: gfx942, fused_add: optional, tile: 1x1024, waves: 1x1}
  - {<<: *norm, dtypes: {x: bf16, y: fp8_fnuz}, quant_options: true}
---
version: 1
op: fused_moe
instances:
  - &experts {targets: gfx942, tile: 16x64x128, waves: 1x4, wave_tile: 16x16x64}
  - {<<: *experts, dtypes: {a: bf16, g: int4}}
  - {<<: *experts, dtypes: fp8_fnuz, scales: block}
---
version: 1
op: attention
instances: [{targets: gfx942, head_dim: 64, tile: 16x32, waves: 1x1}]
---
{version: 1, op: norm_rope_append, instances: [{targets: gfx942, dtypes: bf16, threads: 64}]}
---
{version: 1, op: topk_routing, instances: [{targets: gfx942, dtypes: bf16, experts: 64}]}
---
{version: 1, op: quantize, instances: [{targets: gfx942, dtypes: {x: bf16, out: fp8_fnuz}}]}
---
version: 1
op: act_and_mul
instances: [{targets: gfx942, dtypes: [bf16, {x: bf16, out: fp8_fnuz}]}]
"""
MODELS = [("llama",), ("qwen3",), ("qwen3_moe",), ("qwen3_moe", "awq"), ("qwen3_moe", "fp8")]


@pytest.fixture(scope="session")
def emulated():
    return library_of(MANIFEST, "emu-gfx942")


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Gives the folder of a tiny model of a kind and format, and the model in transformers."""
    made = {}

    def make(*kind):
        if kind not in made:
            folder = tmp_path_factory.mktemp("-".join(kind))
            made[kind] = folder, tiny_model(folder, *kind)
        return made[kind]

    return make


@pytest.fixture(params=MODELS, ids="-".join)
def each_checkpoint(request, checkpoint):
    return checkpoint(*request.param)
