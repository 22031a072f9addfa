# What can be declared, well beyond what ships. Tests take a subset of it.
version: 1
op: layernorm2d
instances:
  - targets: [gfx1100, sm_90a]
    dtypes:
      - {x: f16, x_bias: f32, gamma: bf16, beta: f32, y: bf16, mean: f16, inv_std: bf16}
      - {x: f32, gamma: f16, y: f16}
    save_stats: [false, true]
    x_bias: [false, true]
    fused_add: [none, add, add_and_store]
    welford: [false, true]
    fast_division: [false, true]
    two_pass: [false, true]
    block:
      - {tile: 64x8, waves: 1x1, lanes: 32x1, vector: 2}
      - {tile: 12x384, waves: 2x3, lanes: 2x16, vector: 4, pad_n: false}
      - {tile: 32x24, waves: 1x3, lanes: 32x1, vector: 2, unaligned: true}
  - targets: [gfx942, sm_90a]
    dtypes: {x: bf16, y: [int8, fp8, fp8_fnuz], smooth_scale: f16, y_scale: bf16}
    fused_quant: [none, dynamic, smooth_dynamic]
    two_pass: [false, true]
    block: {tile: 2x1024, waves: 1x2, vector: 4, unaligned: [false, true]}
  - targets: sm_90a
    dtypes: {y: int8}
    two_pass: [false, true]
    block: {tile: 4x128, waves: 1x2, lanes: 4x8, cluster: 1x3, pad_n: [false, true]}
---
version: 1
op: rmsnorm2d
instances:
  - targets: [gfx90a, sm_90a]
    dtypes: [{x: bf16, y: f32, inv_std: f16}, {x: f32, y: int8}]
    save_stats: true
    block:
      - {tile: 6x512, waves: 2x2, vector: 4}
      - {tile: 1x256, waves: 1x1, vector: 1, two_pass: true, pad_n: false, fused_add: add_and_store}
  - targets: [gfx1201, sm_90a]
    dtypes: {x: f16, y: fp8, y_scale: bf16}
    residual_dtype: f32
    fused_add: add_and_store
    quant_options: true
    two_pass: [false, true]
    block: {tile: 2x512, waves: 1x2, lanes: 2x16, pad_n: [false, true]}
