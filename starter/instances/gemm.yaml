# nn.Linear's GEMM in bf16. `kerndex explain` prints an entry for any problem that these refuse.
version: 1
op: gemm
instances:
  - targets: [gfx90a, gfx942, gfx950]
    dtypes: bf16
    block:
      - {tile: 128x128x32, waves: 2x2, wave_tile: 32x32x8}
      - {tile: 16x64x64, waves: 1x4, wave_tile: 16x16x16}
  - targets: [gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201]
    dtypes: bf16
    block: {tile: 64x64x32, waves: 2x2, wave_tile: 16x16x16}
  - targets: gfx1250
    dtypes: bf16
    block: {tile: 128x128x64, waves: 2x2, wave_tile: 16x16x32}
  - targets: sm_90a
    dtypes: bf16
    block: {tile: 128x128x64, waves: 2x1, wave_tile: 64x128x16}

  # For any extents, strides and addresses.
  - &amd
    targets: [gfx90a, gfx942, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250]
    dtypes: bf16
    block: {tile: 32x32x32, waves: 2x2, wave_tile: 16x16x32, vector: 1}
  - targets: sm_90a
    dtypes: bf16
    block: {tile: 32x32x32, waves: 2x2, wave_tile: 16x8x16, vector: 1}

  # With the epilogue of kernels.py, which needs --project.
  # - {<<: *amd, epilogue: gate, ds: {d0: bf16}}
