version: 1
op: gemm
instances:
  - targets: gfx942
    dtypes: [bf16, {a: int8, c: f16}]
    layouts: [rcr, rrr]
    block:
      - {tile: 32x32x64, waves: 2x2, wave_tile: 16x16x32, vector: 1}
    exclude: {layouts: rrr, dtypes: {a: int8}}
  - {targets: gfx950, dtypes: f16, specialization: Default, tile: 64x64x32, waves: 2x2,
     wave_tile: 32x32x8, wave_groups: 2, vector: {c: 4}, a_op: relu, epilogue: bilinear,
     ds: {d0: {dtype: f32, layout: r}}, block_size: 512, allow_spills: true}
  - {targets: sm_90a, tile: 128x128x64, waves: 2x1, wave_tile: 64x128x16, pipeline: wgmma,
     stages: 4, cluster: 2x1, repack: true}
---
version: 1
op: grouped_gemm
instances: {targets: gfx942, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16, vector: 1}
---
version: 1
op: gemm_gemm
instances: {targets: gfx942, tile: 32x32x32, tile_o: 32, waves: 1x1, wave_tile: 32x32x8, vector: 1}
---
version: 1
op: layernorm2d
instances: {targets: gfx942, dtypes: {y: int8}, tile: 1x256, waves: 1x1, vector: 1, two_pass: true}
---
version: 1
op: rmsnorm2d
instances: {targets: gfx942, tile: 1x256, waves: 1x1, vector: 1, two_pass: true}
---
version: 1
op: fused_moe
instances: {targets: gfx942, dtypes: f16, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x32, vector: 1}
