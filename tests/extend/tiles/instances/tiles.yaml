version: 1
op: shifted_product
instances:
  - {targets: gfx942, dtypes: f32, threads: 64, operand: [int8, fp8_fnuz]}
  - {targets: gfx950, dtypes: f32, threads: 64, operand: fp8}
  - {targets: gfx1100, dtypes: f32, threads: 32, operand: int8}
  - {targets: [gfx1201, sm_90a], dtypes: f32, threads: 32, operand: [f32, fp8], allow_spills: true}
  - {targets: sm_90a, dtypes: f32, threads: 32, operand: int8}
---
version: 1
op: tile_attention
instances:
  - {targets: [gfx942, gfx950], dtypes: bf16, threads: 64}
  - {targets: gfx942, dtypes: f32, threads: 64}
  - {targets: [gfx1100, gfx1201, sm_90a], dtypes: f16, threads: 32}
