GEMM_MANIFEST = """\
version: 1
op: gemm
instances:
  - targets: [gfx942, gfx950]
    dtypes: [f16, bf16]
    specialization: [Default, MNKPadding]
    block:
      - {tile: 16x64x64, waves: 1x4, wave_tile: 16x16x16}
      - {tile: 128x128x32, waves: 2x2, wave_tile: 32x32x8}
  - targets: [gfx942, gfx950]
    dtypes: [f16, bf16, f32, {a: bf16, c: f32}]
    layouts: [rcr, rrr, crr, ccr]
    block: {tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16, vector: 1}
  - targets: [gfx942, gfx950]
    dtypes: bf16
    layouts: rrr
    block: {tile: 32x64x32, waves: 1x2, wave_tile: 32x32x8}
"""
