version: 1
op: gemm
instances:
  - targets: [gfx90a, gfx942, gfx950]
    dtypes: {a: bf16, b: bf16, acc: f32, c: bf16}
    layouts: rcr
    specialization: [Default, MNKPadding]
    block:
      - {tile: 16x64x128, waves: 1x4, wave_tile: 16x16x32}
      - {tile: 128x128x64, waves: 2x2, wave_tile: 32x32x16}
  - targets: [gfx1100, gfx1201]
    dtypes: bf16
    block: {tile: 16x64x128, waves: 1x4, wave_tile: 16x16x16}
  - targets: sm_90a
    dtypes: bf16
    block: {tile: 16x64x128, waves: 1x1, wave_tile: 16x64x16}
