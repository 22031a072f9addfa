version: 1
op: act_and_mul
instances:
  - {targets: gfx942, dtypes: {x: f32, out: fp8_fnuz}, threads: 64, vector: 16, runs: 3}
  - {targets: [gfx1201, sm_90a], dtypes: {x: bf16, out: f32}, threads: 32, vector: 16, runs: 3}
---
version: 1
op: quantize
instances:
  - {targets: [gfx1201, sm_90a], dtypes: {x: f16, out: fp8}, threads: 1024, vector: 16, runs: 1}
---
version: 1
op: rope
instances:
  - {targets: [gfx942, sm_90a], dtypes: f16, threads: 192, vector: 16, runs: 3}
---
version: 1
op: cache_append
instances:
  - {targets: [gfx942, sm_90a], dtypes: {k: f32, k_cache: bf16}, threads: 192, vector: 16, runs: 3}
---
version: 1
op: norm_rope_append
instances:
  - {targets: [gfx942, sm_90a], dtypes: {q: f32, k_cache: int8}, threads: 192, vector: 16, runs: 2}
---
version: 1
op: topk_routing
instances:
  - {targets: [gfx942, sm_90a], dtypes: f32, threads: 192, experts: [5, 160]}
