# yaml-language-server: $schema=../docs/manifest.schema.json
#
# GEMMs in which one operand has 16 bits and the other has fewer.
version: 1
op: gemm
instances:
  # Packed 4-bit weights, and plain 8-bit ones, beside a 16-bit A. A skinny lane takes 32 of K.
  - targets: &cdna [gfx90a, gfx942, gfx950]
    dtypes: [{a: &halves [f16, bf16], b: int4}, {a: bf16, b: fp4}]
    block:
      - {tile: 16x32x128, waves: 1x1, wave_tile: 16x16x128, wave_groups: 8, stages: 3, pipeline: skinny}
      - {tile: 64x64x128, waves: 2x2, wave_tile: 32x32x16}
      - {tile: 128x128x64, waves: 2x2, wave_tile: 32x32x16}
  - targets: *cdna
    dtypes: &byte_weights {a: bf16, b: [int8, fp8, fp8_fnuz]}
    block:
      - {tile: 16x32x128, waves: 1x1, wave_tile: 16x16x128, wave_groups: 8, pipeline: skinny}
      - {tile: 128x128x64, waves: 2x2, wave_tile: 32x32x16}
    exclude: &other_fp8
      - {targets: gfx942, dtypes: {b: fp8}}
      - {targets: [gfx90a, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, sm_90a], dtypes: {b: fp8_fnuz}}
  - dtypes: &narrow [{a: *halves, b: int4}, {a: bf16, b: [fp4, int8, fp8]}]
    waves: 1x1
    pipeline: skinny
    wave_groups: 8
    block:
      - {targets: [gfx1100, gfx1101, gfx1102, gfx1151], tile: 16x32x32, wave_tile: 16x16x32, stages: 3}
      - {targets: [gfx1200, gfx1201], tile: 16x32x64, wave_tile: 16x16x64, stages: 3}
  # On Hopper, warpgroups share out B's lines, so that each weight is widened once.
  - targets: sm_90a
    dtypes: [{a: *halves, b: int4}, {a: bf16, b: fp4}]
    block:
      - {tile: 16x64x128, waves: 1x1, wave_tile: 16x64x16, stages: 10}
      - {tile: 16x128x128, waves: 1x2, wave_tile: 16x64x16, stages: 12}
      - {tile: 32x128x128, waves: 1x2, wave_tile: 32x64x16}
      - {tile: 64x128x128, waves: 1x2, wave_tile: 64x64x16}
      - {tile: 128x128x128, waves: 1x2, wave_tile: 128x64x16}
      - {tile: 256x128x64, waves: 1x2, wave_tile: 256x64x16}
  - targets: sm_90a
    dtypes: {a: *halves, b: int4}
    gated: true
    waves: 1x2
    vector: {c: 1}
    block:
      - {tile: 16x128x128, wave_tile: 16x64x16, stages: 12}
      - {tile: 64x128x128, wave_tile: 64x64x16}
      - {tile: 128x128x128, wave_tile: 128x64x16}
      - {tile: 256x128x64, wave_tile: 256x64x16}
  - targets: sm_90a
    dtypes: {a: *halves, b: [int8, fp8]}
    waves: 1x2
    block:
      - {tile: 16x128x128, wave_tile: 16x64x16, stages: 10}
      - {tile: 64x128x128, wave_tile: 64x64x16}
      - {tile: 192x128x128, wave_tile: 192x64x16}
  - dtypes: *narrow
    tile: 64x128x64
    waves: 2x4
    block: [{targets: [gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201], wave_tile: 16x16x16}, {targets: sm_90a, wave_tile: 16x8x16}]
  - dtypes: {a: *halves, b: [int4, fp4]}
    gated: [false, true]
    vector: 1
    block: &narrow_fallbacks
      - {targets: &amd [gfx90a, gfx942, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201], tile: 32x64x64, waves: 2x4, wave_tile: 16x16x16}
      - {targets: sm_90a, tile: 32x64x64, waves: 2x4, wave_tile: 16x8x16}
    exclude: {dtypes: {a: f16, b: fp4}, gated: true}
  - {dtypes: {a: *halves, b: [int8, fp8, fp8_fnuz]}, vector: 1, block: *narrow_fallbacks, exclude: *other_fp8}
  # With a scale for each group of a row, and for each block of 128 x 128.
  - {dtypes: *byte_weights, packed: true, vector: 1, block: *narrow_fallbacks, exclude: *other_fp8}
  - dtypes: {a: *halves, b: [fp8, fp8_fnuz]}
    scales: block
    waves: 2x4
    vector: 1
    block:
      - {targets: *amd, tile: 32x64x128, wave_tile: 16x16x16}
      - {targets: sm_90a, tile: 32x32x128, wave_tile: 16x8x16}
    exclude: *other_fp8
  - targets: *cdna
    dtypes: {a: bf16, b: [fp8, fp8_fnuz]}
    scales: block
    block: {tile: 16x32x128, waves: 1x1, wave_tile: 16x16x128, wave_groups: 8, pipeline: skinny}
    exclude: *other_fp8

  # The narrow operand may also be A, or B may be row-major.
  - targets: [gfx942, gfx950]
    vector: 1
    block:
      - {dtypes: {a: f16, b: [fp8, fp8_fnuz]}, layouts: rrr}
      - {dtypes: {a: [fp8, fp8_fnuz], b: f16}, layouts: [rcr, rrr]}
    tile: 32x64x64
    waves: 2x4
    wave_tile: 16x16x16
    exclude:
      - {targets: gfx942, dtypes: [{a: fp8}, {b: fp8}]}
      - {targets: gfx950, dtypes: [{a: fp8_fnuz}, {b: fp8_fnuz}]}

  # gfx1250.
  - targets: gfx1250
    dtypes: [{a: [f16, bf16], b: int4}, {a: bf16, b: [fp4, int8, fp8]}]
    block:
      - {tile: 16x32x64, waves: 1x1, wave_tile: 16x16x64, wave_groups: 8, stages: 3, pipeline: skinny}
      - {tile: 64x128x64, waves: 2x4, wave_tile: 16x16x32}
  - targets: gfx1250
    tile: 32x64x64
    waves: 2x4
    wave_tile: 16x16x32
    vector: 1
    block:
      - {dtypes: {a: [f16, bf16], b: [int4, fp4, int8, fp8]}}
      - {dtypes: [{a: [f16, bf16], b: int4}, {a: bf16, b: fp4}], gated: true}
      - {dtypes: {a: bf16, b: [int8, fp8]}, packed: true}
  - targets: gfx1250
    dtypes: {a: [f16, bf16], b: fp8}
    scales: block
    block: {tile: 32x64x128, waves: 2x4, wave_tile: 16x16x32, vector: 1}
