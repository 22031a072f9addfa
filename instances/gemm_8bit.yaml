# yaml-language-server: $schema=../docs/manifest.schema.json
#
# GEMMs whose A and B have 8 bits or fewer.
version: 1
op: gemm
instances:
  # 8-bit inputs, with scales by tensor, row and column, or by block.
  - targets: &older_cdna [gfx90a, gfx942]
    dtypes: {a: [int8, fp8_fnuz], c: bf16}
    block:
      - {tile: 16x64x512, waves: 1x4, wave_tile: 16x16x64}
      - {tile: 32x64x512, waves: 2x2, wave_tile: 16x16x64}
      - {tile: 64x64x256, waves: 2x2, wave_tile: 32x32x32}
      - {tile: 64x128x256, waves: 2x2, wave_tile: 32x32x32}
      - {tile: 256x256x64, waves: 2x2, wave_tile: 32x32x32}
    exclude: &lacks_the_type
      - {targets: [gfx90a, gfx942, gfx1100, gfx1101, gfx1102, gfx1151], dtypes: {a: fp8}}
      - {targets: [gfx90a, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, sm_90a], dtypes: {a: fp8_fnuz}}
  - targets: *older_cdna
    dtypes: &any_output [int8, {a: [int8, fp8, fp8_fnuz], c: [f16, bf16, f32]}]
    block: {tile: 128x128x128, waves: 2x2, wave_tile: 32x32x32}
    exclude: *lacks_the_type
  - targets: gfx950
    dtypes: {a: [int8, fp8], c: bf16}
    direct_loads: true
    block:
      - {tile: 16x32x128, waves: 1x2, wave_tile: 16x16x128}
      - {tile: 16x64x512, waves: 1x4, wave_tile: 16x16x128}
      - {tile: 32x64x512, waves: 2x2, wave_tile: 16x16x128}
      - {tile: 32x128x256, waves: 1x4, wave_tile: 32x32x64}
      - {tile: 64x64x512, waves: 2x2, wave_tile: 32x32x64}
      - {tile: 64x128x256, waves: 2x2, wave_tile: 32x32x64}
      - {tile: 128x64x256, waves: 2x2, wave_tile: 32x32x64}
      - {tile: 128x160x128, waves: 4x1, wave_tile: 32x32x64}
      - {tile: 224x256x128, waves: 1x4, wave_tile: 32x32x64}
      - {tile: 256x160x128, waves: 4x1, wave_tile: 32x32x64}
      - {tile: 256x224x128, waves: 4x1, wave_tile: 32x32x64}
      - {tile: 256x256x128, waves: 2x2, wave_tile: 32x32x64}
  - targets: gfx950
    dtypes: *any_output
    block: {tile: 128x128x128, waves: 2x2, wave_tile: 32x32x64, direct_loads: true}
    exclude: *lacks_the_type
  - targets: &rdna [gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201]
    dtypes: *any_output
    block: {tile: 64x128x64, waves: 2x2, wave_tile: 16x16x32}
    exclude: *lacks_the_type
  - targets: &amd [gfx90a, gfx942, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201]
    dtypes: *any_output
    layouts: [rcr, rrr]
    block: {tile: 32x32x64, waves: 2x2, wave_tile: 16x16x32, vector: 1}
    exclude: *lacks_the_type
  - targets: [gfx942, gfx950]
    dtypes: &fp8s {a: [fp8, fp8_fnuz], c: bf16}
    scales: block
    block:
      - {tile: 16x64x128, waves: 1x4, wave_tile: 16x16x128}
      - {tile: 16x128x128, waves: 1x4, wave_tile: 16x16x128}
      - {tile: 32x64x128, waves: 2x2, wave_tile: 16x16x128}
      - {tile: 32x128x128, waves: 2x2, wave_tile: 16x16x128}
      - {tile: 64x64x128, waves: 4x1, wave_tile: 16x16x128}
      - {tile: 64x128x128, waves: 4x1, wave_tile: 16x16x128}
      - {tile: 128x128x128, waves: 4x2, wave_tile: 16x16x128}
    exclude: *lacks_the_type
  - targets: gfx950
    dtypes: {a: fp8, c: bf16}
    scales: block
    block:
      - {tile: 128x128x128, waves: 2x2, wave_tile: 32x32x64, direct_loads: true}
      # For decoding at a large N, where narrower tiles would spend half their loads on A.
      - {tile: 16x32x128, waves: 1x1, wave_tile: 16x16x128, wave_groups: 4, stages: 4, pipeline: skinny}
  - targets: &cdna [gfx90a, gfx942, gfx950]
    dtypes: {a: [int8, fp8, fp8_fnuz], c: bf16}
    block: {tile: 16x16x256, waves: 1x1, wave_tile: 16x16x128, wave_groups: 8, pipeline: skinny}
    exclude: *lacks_the_type
  - targets: [gfx942, gfx950]
    dtypes: *fp8s
    scales: block
    block: {tile: 16x16x128, waves: 1x1, wave_tile: 16x16x128, wave_groups: 8, stages: 4, pipeline: skinny}
    exclude: *lacks_the_type
  - targets: [gfx1200, gfx1201]
    dtypes: {a: fp8, c: bf16}
    scales: block
    block:
      - {tile: 16x64x128, waves: 1x4, wave_tile: 16x16x64}
      - {tile: 64x128x128, waves: 2x4, wave_tile: 16x16x32}
  - targets: *amd
    dtypes: *fp8s
    scales: block
    block: {tile: 32x64x128, waves: 2x4, wave_tile: 16x16x32, vector: 1}
    exclude: *lacks_the_type
  - targets: sm_90a
    dtypes: {a: int8, c: bf16}
    block:
      - {tile: 16x64x256, waves: 1x1, wave_tile: 16x64x32}
      - {tile: 64x64x256, waves: 1x1, wave_tile: 64x64x32}
  - targets: sm_90a
    dtypes: [int8, {a: int8, c: bf16}]
    block: {tile: 128x256x128, waves: 2x1, wave_tile: 64x256x32, cluster: 2x1}
  # With two or more slabs of K in a tile, one slab's sums are promoted while the next is multiplied.
  - targets: sm_90a
    dtypes: {a: fp8, c: bf16}
    scales: [row_column, block]
    block:
      - {tile: 16x64x256, waves: 1x1, wave_tile: 16x64x32}
      - {tile: 64x32x512, waves: 1x1, wave_tile: 64x32x32}
      - {tile: 64x64x256, waves: 1x1, wave_tile: 64x64x32}
      - {tile: 128x64x256, waves: 2x1, wave_tile: 64x64x32}
      - {tile: 128x96x256, waves: 2x1, wave_tile: 64x96x32}
      - {tile: 128x128x256, waves: 2x1, wave_tile: 64x128x32}
      - {tile: 128x160x128, waves: 2x1, wave_tile: 64x160x32, cluster: 2x1}
      - {tile: 128x192x128, waves: 2x1, wave_tile: 64x192x32, cluster: 2x1}
  - targets: sm_90a
    dtypes: {a: fp8, c: bf16}
    block:
      - {tile: 128x256x128, waves: 2x1, wave_tile: 64x128x32, cluster: 2x1, scales: block}
      - {tile: 256x128x128, waves: 2x1, wave_tile: 64x128x32, cluster: 1x2}
      - {tile: 128x224x128, waves: 2x1, wave_tile: 64x112x32, cluster: 2x1}
      - {tile: 128x192x128, waves: 2x1, wave_tile: 64x192x32, min_width: 56}
      - {tile: 128x128x256, waves: 1x2, wave_tile: 128x64x32, min_width: 56, cluster: [1x1, 1x2]}
  - targets: sm_90a
    dtypes: &hopper_outputs [int8, {a: [int8, fp8], c: [f16, bf16, f32]}]
    block: &eight_bit_general
      - {tile: 128x128x128, waves: 2x1, wave_tile: 64x128x32}
      - {tile: 128x128x128, waves: 2x1, wave_tile: 64x128x32, repack: true, vector: {c: 1}}
  - targets: sm_90a
    dtypes: {a: fp8, c: bf16}
    scales: block
    block: *eight_bit_general
  # wgmma takes 8-bit operands only along K.
  - targets: sm_90a
    dtypes: *hopper_outputs
    layouts: rrr
    block: {tile: 32x32x32, waves: 2x2, wave_tile: 16x8x32, vector: 1}

  # Weights from shuffle_weights, on CDNA: a skinny instance, a large tile and a fallback.
  - targets: *cdna
    dtypes: {a: [int8, fp8, fp8_fnuz], c: bf16}
    shuffled: true
    block:
      - {tile: 16x16x256, waves: 1x1, wave_tile: 16x16x128, wave_groups: 8, pipeline: skinny}
      - {tile: 128x128x128, waves: 2x2, wave_tile: 32x32x64}
      - {tile: 32x32x64, waves: 2x2, wave_tile: 16x16x32, vector: 1}
    exclude: *lacks_the_type
  - targets: [gfx942, gfx950]
    dtypes: *fp8s
    scales: block
    shuffled: true
    block:
      - {tile: 16x16x128, waves: 1x1, wave_tile: 16x16x128, wave_groups: 8, stages: 4, pipeline: skinny}
      - {tile: 128x128x128, waves: 4x2, wave_tile: 16x16x128}
      - {tile: 32x64x128, waves: 2x4, wave_tile: 16x16x32, vector: 1}
    exclude: *lacks_the_type

  # Block-scaled fp8 to f16.
  - targets: [gfx942, gfx950]
    dtypes: &fp8s_to_f16 {a: [fp8, fp8_fnuz], c: f16}
    scales: block
    block: {tile: 64x128x128, waves: 4x1, wave_tile: 16x16x128}
    exclude: *lacks_the_type
  - targets: *amd
    dtypes: *fp8s_to_f16
    scales: block
    block: {tile: 32x64x128, waves: 2x4, wave_tile: 16x16x32, vector: 1}
    exclude: *lacks_the_type
  - targets: sm_90a
    dtypes: {a: fp8, c: f16}
    scales: block
    block: *eight_bit_general

  # bf8 inputs, and fp8 results.
  - targets: gfx942
    dtypes: [bf8_fnuz, {a: fp8_fnuz, c: fp8_fnuz}]
    block: &byte_tiles
      - {tile: 128x128x128, waves: 2x2, wave_tile: 32x32x64}
      - &byte_fallback {tile: 32x32x64, waves: 2x2, wave_tile: 16x16x32, vector: 1}
  - {targets: gfx950, dtypes: &ocp [bf8, {a: fp8, c: fp8}], block: *byte_tiles}
  - {targets: [gfx1200, gfx1201], dtypes: *ocp, block: *byte_fallback}
  - {targets: sm_90a, dtypes: bf8, block: *eight_bit_general}
  - targets: sm_90a
    dtypes: {a: fp8, c: fp8}
    block:
      - {tile: 64x128x64, waves: 2x4, wave_tile: 16x8x32}
      - {tile: 32x32x32, waves: 2x2, wave_tile: 16x8x32, vector: 1}

  # MXFP4 and MXFP8 on both sides.
  - targets: gfx950
    dtypes: fp4
    block:
      - {tile: 16x64x512, waves: 1x4, wave_tile: 16x16x128}
      - {tile: 64x64x512, waves: 2x2, wave_tile: 32x32x64}
      - {tile: 128x128x256, waves: 2x2, wave_tile: 32x32x64}
      - &scaled_fallback {tile: 64x64x128, waves: 2x2, wave_tile: 32x32x64, vector: 1}
  - targets: gfx950
    dtypes: {a: fp8, b: [fp4, fp8]}
    scales: mx
    block:
      - {tile: 16x64x512, waves: 1x4, wave_tile: 16x16x128}
      - {tile: 128x128x128, waves: 2x2, wave_tile: 32x32x64}
      - *scaled_fallback

  # Gated.
  - targets: *cdna
    dtypes: &eight_bit {a: [int8, fp8, fp8_fnuz], c: bf16}
    gated: true
    block:
      - {tile: 16x16x256, waves: 1x1, wave_tile: 16x16x128, wave_groups: 8, pipeline: skinny}
      - {tile: 128x128x128, waves: 2x2, wave_tile: 32x32x64}
    exclude: *lacks_the_type
  - targets: *rdna
    dtypes: *eight_bit
    gated: true
    block: {tile: 64x128x64, waves: 2x2, wave_tile: 16x16x32}
    exclude: *lacks_the_type
  - targets: *amd
    dtypes: *eight_bit
    gated: true
    block: {tile: 32x32x64, waves: 2x2, wave_tile: 16x16x32, vector: 1}
    exclude: *lacks_the_type
  - targets: [gfx942, gfx950]
    dtypes: *fp8s
    gated: true
    scales: block
    block:
      - {tile: 16x16x128, waves: 1x1, wave_tile: 16x16x128, wave_groups: 8, stages: 4, pipeline: skinny}
      - {tile: 128x128x128, waves: 4x2, wave_tile: 16x16x128}
      - {tile: 32x64x128, waves: 2x4, wave_tile: 16x16x32, vector: 1}
    exclude: *lacks_the_type
  - targets: sm_90a
    dtypes: {a: fp8, c: bf16}
    gated: true
    scales: [row_column, block]
    block:
      - {tile: 16x64x256, waves: 1x1, wave_tile: 16x64x32}
      - {tile: 64x64x256, waves: 1x1, wave_tile: 64x64x32}
      - {tile: 256x128x128, waves: 2x1, wave_tile: 64x128x32, cluster: 1x2}
      - {tile: 32x32x128, waves: 2x4, wave_tile: 16x8x32, vector: 1}

  # gfx1250. AITER's tables for it have shuffled fp8 weights, with either kind of scales.
  - targets: gfx1250
    dtypes: [int8, {a: [int8, fp8], c: [f16, bf16, f32]}]
    wave_tile: 16x16x64
    block:
      - &cdna5_large {tile: 128x128x128, waves: 4x2}
      - &cdna5_fallback {tile: 32x32x64, waves: 2x2, vector: 1}
      - {<<: *cdna5_fallback, layouts: rrr}
  - targets: gfx1250
    dtypes: {a: fp8, c: bf16}
    shuffled: [false, true]
    wave_tile: 16x16x64
    block:
      - &cdna5_skinny {tile: 16x16x128, waves: 1x1, wave_groups: 8, stages: 4, pipeline: skinny}
      - {tile: 64x64x256, waves: 2x2}
      - {tile: 256x128x128, waves: 4x2}
  - targets: gfx1250
    dtypes: {a: fp8, c: bf16}
    scales: block
    shuffled: [false, true]
    wave_tile: 16x16x64
    block:
      - *cdna5_skinny
      - {tile: 32x64x128, waves: 2x2}
      - *cdna5_large
      - {tile: 128x256x128, waves: 2x4}
      - &cdna5_by_block {tile: 32x64x128, waves: 2x4, vector: 1}
  - targets: gfx1250
    wave_tile: 16x16x64
    block:
      - {<<: *cdna5_fallback, dtypes: {a: [int8, fp8], c: bf16}, shuffled: true}
      - {<<: *cdna5_fallback, dtypes: [bf8, {a: fp8, c: fp8}]}
      - {<<: *cdna5_by_block, dtypes: {a: fp8, c: f16}, scales: block}
  - targets: gfx1250
    dtypes: {a: [int8, fp8], c: bf16}
    gated: true
    wave_tile: 16x16x64
    block: [*cdna5_large, *cdna5_fallback]
