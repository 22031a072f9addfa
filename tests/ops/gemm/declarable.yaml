# What can be declared, well beyond what ships. Tests take a subset of it.
version: 1
op: gemm
instances:
  # A wave tile across blocks of B's scales; and stages that leave those no room.
  - targets: sm_90a
    dtypes: {a: fp8, c: bf16}
    scales: block
    block:
      - {tile: 64x48x128, waves: 1x1, wave_tile: 64x48x32}
      - {tile: 48x64x256, waves: 1x1, wave_tile: 48x64x32, stages: 8}
  # Tiles that promote their sums, and narrow.
  - targets: sm_90a
    dtypes: {a: [fp8, bf8], c: bf16}
    block:
      - {tile: 64x64x256, waves: 1x1, wave_tile: 64x64x32, min_width: 32, gated: true, wave_groups: 2}
      - {tile: 24x64x256, waves: 1x1, wave_tile: 24x64x32, min_width: 8}
  - targets: [gfx90a, gfx942, gfx950]
    dtypes: [f16, {a: bf16, c: f32}, f32]
    layouts: &layouts [rcr, rrr, crr, ccr]
    specialization: &specializations
      [Default, MPadding, NPadding, KPadding, MNPadding, MKPadding, NKPadding, MNKPadding]
    block:
      - {tile: 64x32x32, waves: 2x1, wave_tile: 32x32x8, stages: 1, vector: 2}
      - {tile: 48x32x48, waves: 1x2, wave_tile: 16x16x16, wave_groups: 2, vector: {a: 4, b: 1}}
      - {tile: 32x96x16, waves: 2x3, wave_tile: 16x16x16, epilogue: none}
  - targets: [gfx1100, gfx1201]
    dtypes: [bf16, {a: f16, c: f32}]
    layouts: [rcr, crr, rrc]
    specialization: [Default, MNKPadding]
    block:
      - {tile: 32x64x64, waves: 2x2, wave_tile: 16x16x32, wave_groups: 2}
      - {tile: 32x32x16, waves: 1x1, wave_tile: 16x16x16, stages: 1}
  - targets: [gfx90a, gfx942, gfx950, gfx1100, gfx1201]
    dtypes: [int8, {a: int8, c: int8}]
    layouts: [rcr, crr]
    block: {tile: 32x32x64, waves: 2x2, wave_tile: 16x16x64}
  - targets: [gfx90a, gfx942, gfx950]
    dtypes: {a: int8, c: bf16}
    block: {tile: 32x64x64, waves: 1x2, wave_tile: 32x32x32, vector: {a: 2, b: 1}}
  - targets: [gfx942, gfx950, gfx1201]
    dtypes: [fp8, fp8_fnuz, {a: f16, c: [fp8, fp8_fnuz]}]
    block: {tile: 32x32x64, waves: 2x2, wave_tile: 16x16x32}
    exclude:
      - {targets: gfx942, dtypes: fp8}
      - {targets: [gfx950, gfx1201], dtypes: fp8_fnuz}
  - targets: gfx950
    dtypes: [f16, bf16, fp8]
    block: {tile: 32x64x32, waves: 1x2, wave_tile: 32x32x16}
  - targets: gfx950
    dtypes: [bf16, f32]
    specialization: [Default, MNKPadding]
    direct_loads: true
    block:
      - {tile: 32x32x48, waves: 1x1, wave_tile: 16x16x16}
      - {tile: 64x64x16, waves: 2x1, wave_tile: 32x32x8}
  - targets: [gfx942, gfx1100, gfx1201]
    dtypes: [f16, f32]
    specialization: [Default, MNKPadding]
    pipeline: skinny
    block: {tile: 32x64x32, waves: 2x2, wave_tile: 16x16x16, wave_groups: 3, stages: 3}
    exclude: [{targets: gfx942, dtypes: f16}, {targets: [gfx1100, gfx1201], dtypes: f32}]
  # FMA as outer products.
  - targets: [gfx1100, sm_90a]
    block:
      - {dtypes: f32, tile: 32x64x8, waves: 2x2, wave_tile: 4x8x1, layouts: crr}
      - {dtypes: {a: bf16, b: f32}, tile: 48x32x16, waves: 3x1, wave_tile: 4x8x1, vector: 1}
  - {targets: gfx950, shuffled: true, direct_loads: true, tile: 32x32x64, waves: 1x2, wave_tile: 16x16x32}
  - {targets: sm_90a, shuffled: true, tile: 32x32x64, waves: 2x2, wave_tile: 16x8x32, wave_groups: 2}

  # The portable loop over mma.sync, so that its logic meets real hardware.
  - targets: sm_90a
    dtypes: [bf16, {a: f16, c: [fp8, int8]}, int8, fp8]
    layouts: [rcr, crr]
    block:
      - {tile: 64x64x64, waves: 2x2, wave_tile: 16x8x32, specialization: Default}
      - {tile: 32x64x32, waves: 1x2, wave_tile: 16x8x32, wave_groups: 2}
      - {tile: 32x32x32, waves: 2x2, wave_tile: 16x8x32, stages: 1, vector: 1}
  - targets: sm_90a
    specialization: *specializations
    block: {tile: 64x64x64, waves: 1x1, wave_tile: 64x64x16, stages: 2}
  - targets: sm_90a
    dtypes: {a: f16, c: f32}
    layouts: [rrr, ccr]
    block:
      - {tile: 128x128x128, waves: 1x2, wave_tile: 128x64x16, cluster: 1x2, epilogue: none}
      - {tile: 64x128x64, waves: 1x1, wave_tile: 64x64x16, cluster: 2x1, wave_groups: 2, vector: {c: 2}}
  - targets: sm_90a
    layouts: rcc
    block: {tile: 24x128x64, waves: 1x1, wave_tile: 24x64x16, wave_groups: 2, repack: true}
  - targets: sm_90a
    block:
      - {tile: 32x64x128, waves: 1x1, wave_tile: 32x64x16, min_width: 8, cluster: [1x1, 2x4]}
      - {tile: 48x128x64, waves: 1x1, wave_tile: 48x64x16, min_width: 24, vector: {c: [2, 8]}}
      - {tile: 64x48x64, waves: 1x1, wave_tile: 64x48x16, min_width: 8, cluster: 2x2, repack: true,
         dtypes: {c: f32}}

  # Scales, functors and Ds.
  - targets: [gfx942, gfx1201]
    dtypes: {a: int8, c: [f16, int32]}
    scales: [none, block]
    block: {tile: 32x64x128, waves: 2x2, wave_tile: 16x16x32, wave_groups: [1, 2]}
  - targets: [gfx942, gfx1100]
    layouts: [rcr, crc]
    scales: row_column
    ds: &two_ds {d0: f16, d1: {dtype: int8, layout: c}}
    epilogue: &functors [add, multiply, bilinear]
    a_op: scale_gelu
    b_op: relu
    block: {tile: 32x64x32, waves: 2x2, wave_tile: 16x16x16}
  - targets: sm_90a
    ds: *two_ds
    epilogue: *functors
    block:
      - {tile: 64x64x64, waves: 1x1, wave_tile: 64x64x16, repack: true, a_op: silu, b_op: scale}
      - {tile: 16x64x64, waves: 1x1, wave_tile: 16x64x16, scales: row_column}
  - targets: sm_90a
    dtypes: {a: int8, c: f32}
    scales: block
    epilogue: scale
    block:
      - {tile: 64x256x256, waves: 1x2, wave_tile: 64x64x32}
      - {tile: 32x32x128, waves: 2x2, wave_tile: 16x8x32}

  # Two types, and packed weights.
  - targets: [gfx942, gfx1100]
    specialization: Default
    block:
      - {dtypes: {a: f16, b: fp8}, packed: true, tile: 16x48x64, waves: 1x3, wave_tile: 16x16x16}
      - {dtypes: {a: bf8_fnuz, b: int8, c: bf8}, layouts: crr, tile: 32x32x32, waves: 1x1, wave_tile: 16x16x16}
  - {targets: gfx942, dtypes: {a: f16, b: int8}, shuffled: true, tile: 16x16x32, waves: 1x1, wave_tile: 16x16x16}
  - {targets: gfx950, dtypes: {a: fp4, b: fp8}, gated: true, shuffled: true, tile: 32x32x64, waves: 1x1, wave_tile: 32x32x64}
  - targets: sm_90a
    block:
      - {dtypes: {a: f16, b: fp4}, tile: 16x16x128, waves: 1x1, wave_tile: 16x8x128, wave_groups: 2, pipeline: skinny}
      - {dtypes: {a: f16, b: fp4}, gated: true, tile: 8x64x128, waves: 1x1, wave_tile: 8x64x16}

  # Gated.
  - targets: gfx942
    gated: true
    block:
      - {tile: 16x16x128, waves: 1x1, wave_tile: 16x16x32, wave_groups: 2, pipeline: skinny, shuffled: true}
      - {tile: 64x64x32, waves: 2x2, wave_tile: 32x32x16, scales: row_column, b_op: relu}
      - {tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16, vector: 1, layouts: rrc}
  - targets: [gfx942, gfx1100]
    gated: true
    dtypes: {a: int8, c: f16}
    scales: block
    block: {tile: 32x64x128, waves: 2x2, wave_tile: 16x16x32}
  - targets: sm_90a
    gated: true
    scales: row_column
    block:
      - {tile: 64x192x64, waves: 1x2, wave_tile: 64x96x16, dtypes: {c: f32}, cluster: 2x2}
      - {tile: 64x96x64, waves: 1x1, wave_tile: 64x96x16, min_width: 16, vector: {c: 1}, layouts: ccc}
      - {tile: 48x128x64, waves: 1x1, wave_tile: 48x64x16, min_width: 24, cluster: 2x1}
