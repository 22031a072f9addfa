# What kerndex 0.2.0 built into library.tar.xz, for emu-gfx942: the ops and features that version_1
# lacks. The archive also has a tuning file, with a made-up time for each problem of recording.jsonl.
# The host compiler was zig cc -target x86_64-linux-gnu.2.17, so that it loads on old systems too.
version: 1
op: gemm
instances:
  - targets: gfx942
    tile: 32x32x32
    waves: 2x2
    wave_tile: 16x16x16
    block: [{dtypes: {a: bf16, b: int4}}, {gated: true, vector: 1}]
---
version: 1
op: fused_moe
instances: {targets: gfx942, dtypes: {a: f16, g: int4}, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x32}
---
version: 1
op: rmsnorm2d
instances: {targets: gfx942, tile: 1x256, waves: 1x1, vector: 1, two_pass: true, gamma_offset: true}
---
version: 1
op: attention
instances: {targets: gfx942, dtypes: bf16, head_dim: 32, tile: 16x16, waves: 1x1}
---
{version: 1, op: merge_attention, instances: {targets: gfx942, dtypes: bf16}}
---
{version: 1, op: act_and_mul, instances: {targets: gfx942, dtypes: bf16, threads: 64}}
---
{version: 1, op: quantize, instances: {targets: gfx942, dtypes: {x: bf16, out: int8}, threads: 64}}
---
{version: 1, op: rope, instances: {targets: gfx942, dtypes: bf16, threads: 64}}
---
{version: 1, op: cache_append, instances: {targets: gfx942, dtypes: bf16, threads: 64}}
---
{version: 1, op: norm_rope_append, instances: {targets: gfx942, dtypes: bf16, threads: 64}}
---
{version: 1, op: topk_routing, instances: {targets: gfx942, dtypes: f32, threads: 64, experts: 256}}
