"""Small attention instances, which the tests of calls share."""

TARGET = "emu-gfx942"
ATTENTION_MANIFEST = """\
version: 1
op: attention
instances:
  - targets: gfx942
    dtypes: bf16
    block:
      - {head_dim: 64, tile: 16x16, waves: 1x1, mask: true}
      - {head_dim: 576, tile: 16x16, waves: 1x4, shared_kv: true}
  - targets: gfx942
    dtypes: {q: bf16, kv: fp8}
    block: {head_dim: 32, tile: 16x16, waves: 1x1, vector: 1}
---
{version: 1, op: merge_attention, instances: [{targets: gfx942, dtypes: bf16}]}
"""
