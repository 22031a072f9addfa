version: 1
op: scatter
instances:
  - {targets: [gfx942, sm_90a], dtypes: [f32, {x: bf16, slots: int32, weight: f16}], threads: 64}
---
version: 1
op: halves
instances:
  - {targets: [gfx942, sm_90a], dtypes: [f32, {x: f32, out: bf16}], threads: 64}
