# What kerndex 7668b7d built into library.tar.xz, which also holds that version's C headers.
# The host compiler was zig cc -target x86_64-linux-gnu.2.17, so that it loads on old systems too.
version: 1
op: gemm
instances:
  - {targets: gfx942, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16, vector: 1}
  - {targets: gfx942, dtypes: f16, layouts: rrr, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16}
  - {targets: gfx942, dtypes: {a: int8, c: f16}, tile: 32x32x64, waves: 2x2, wave_tile: 16x16x32,
     vector: 1}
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
instances:
  - {targets: gfx942, dtypes: [bf16, {y: int8}], tile: 1x256, waves: 1x1, vector: 1, two_pass: true,
     fused_add: optional, x_bias: optional, save_stats: optional}
---
version: 1
op: rmsnorm2d
instances: {targets: gfx942, tile: 1x256, waves: 1x1, vector: 1, two_pass: true, fused_add: optional}
---
version: 1
op: fused_moe
instances: {targets: gfx942, dtypes: f16, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x32, vector: 1}
