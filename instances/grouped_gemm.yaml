# yaml-language-server: $schema=../docs/manifest.schema.json
#
# Experts' weights come as nn.Linear's (rcr) or as [K,N] (rrr). Each signature ends in a fallback.
version: 1
op: grouped_gemm
instances:
  - targets: &cdna [gfx90a, gfx942, gfx950]
    dtypes: &halves [f16, bf16]
    layouts: &layouts [rcr, rrr]
    block:
      - {tile: 16x64x128, waves: 1x4, wave_tile: 16x16x32}
      - {tile: 64x128x64, waves: 2x2, wave_tile: 32x32x16}
      - {tile: 128x128x64, waves: 2x2, wave_tile: 32x32x16}
  - targets: [gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201]
    dtypes: *halves
    layouts: *layouts
    block:
      - {tile: 16x64x64, waves: 1x4, wave_tile: 16x16x16}
      - {tile: 64x128x32, waves: 2x4, wave_tile: 16x16x16}
  - targets: &amd [gfx90a, gfx942, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201]
    dtypes: *halves
    layouts: *layouts
    block: {tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16, vector: 1}
  - targets: *amd
    dtypes: {a: [int8, fp8, fp8_fnuz], c: bf16}
    block:
      - {tile: 64x128x64, waves: 2x4, wave_tile: 16x16x32}
      - {tile: 32x32x64, waves: 2x2, wave_tile: 16x16x32, vector: 1}
    exclude: &lacks_the_type
      - {targets: [gfx90a, gfx942, gfx1100, gfx1101, gfx1102, gfx1151], dtypes: {a: fp8}}
      - {targets: [gfx90a, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201], dtypes: {a: fp8_fnuz}}
  - targets: *cdna
    dtypes: f32
    layouts: *layouts
    block: {tile: 32x32x16, waves: 2x2, wave_tile: 16x16x4, vector: 1}
  - targets: [gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250, sm_90a]
    dtypes: f32
    layouts: *layouts
    block: {tile: 32x32x16, waves: 2x2, wave_tile: 4x8x4, vector: 1}

  # A cluster lies along N, since groups seldom have an even number of tiles along M.
  - targets: sm_90a
    dtypes: *halves
    layouts: *layouts
    block:
      - {tile: 16x128x128, waves: 1x2, wave_tile: 16x64x16}
      - {tile: 32x64x128, waves: 1x1, wave_tile: 32x64x16}
      - {tile: 64x128x128, waves: 1x1, wave_tile: 64x128x16}
      - {tile: 128x128x64, waves: 1x1, wave_tile: 64x128x16, wave_groups: 2}
      - {tile: 128x256x64, waves: 2x1, wave_tile: 64x256x16, cluster: 1x2}
      - {tile: 64x64x32, waves: 2x4, wave_tile: 16x8x16, vector: 1}
  - targets: sm_90a
    dtypes: {a: [int8, fp8], c: bf16}
    block:
      - {tile: 16x128x256, waves: 1x2, wave_tile: 16x64x32}
      - {tile: 128x128x128, waves: 2x1, wave_tile: 64x128x32}
      - {tile: 32x32x32, waves: 2x2, wave_tile: 16x8x32, vector: 1}

  # fp8 with block scales, as DeepSeek's experts have. An f16 result has the fallback alone.
  - targets: [gfx942, gfx950]
    dtypes: {a: [fp8, fp8_fnuz], c: bf16}
    scales: block
    block: {tile: 64x128x128, waves: 4x1, wave_tile: 16x16x128}
    exclude: *lacks_the_type
  - dtypes: {a: [fp8, fp8_fnuz], c: *halves}
    scales: block
    wave_tile: 16x16x32
    vector: 1
    block:
      - {targets: [gfx942, gfx950], tile: 32x64x128, waves: 2x4}
      - {targets: [gfx1200, gfx1201], tile: 64x64x128, waves: 4x4}
    exclude: *lacks_the_type
  - targets: sm_90a
    scales: block
    block:
      - {dtypes: {a: fp8, c: bf16}, tile: 128x128x128, waves: 2x1, wave_tile: 64x128x32}
      - {dtypes: {a: fp8, c: *halves}, tile: 32x32x128, waves: 2x4, wave_tile: 16x8x32, vector: 1}

  # Packed 4-bit weights, and plain 8-bit ones, beside a 16-bit A.
  - dtypes: [{a: *halves, b: int4}, {a: bf16, b: fp4}]
    block:
      - {targets: *cdna, tile: 16x32x128, waves: 1x1, wave_tile: 16x16x128, wave_groups: 4, pipeline: skinny}
      - {targets: *amd, tile: 64x128x64, waves: 2x4, wave_tile: 16x16x32}
      - {targets: sm_90a, tile: 64x128x64, waves: 2x4, wave_tile: 16x8x16}
  - targets: sm_90a
    dtypes: [{a: *halves, b: int4}, {a: bf16, b: [fp4, int8, fp8]}]
    waves: 1x2
    block: [{tile: 32x128x128, wave_tile: 32x64x16}, {tile: 128x128x128, wave_tile: 128x64x16}]
  - dtypes: {a: *halves, b: [int4, fp4]}
    vector: 1
    block: &narrow_fallbacks
      - {targets: *amd, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16}
      - {targets: sm_90a, tile: 32x32x32, waves: 2x2, wave_tile: 16x8x16}
  - dtypes: {a: bf16, b: [int8, fp8, fp8_fnuz]}
    vector: 1
    block: *narrow_fallbacks
    exclude:
      - {targets: gfx942, dtypes: {b: fp8}}
      - {targets: [gfx90a, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, sm_90a], dtypes: {b: fp8_fnuz}}

  # MXFP4 on both sides.
  - targets: gfx950
    dtypes: fp4
    block:
      - {tile: 64x128x256, waves: 2x2, wave_tile: 32x32x64}
      - {tile: 64x64x128, waves: 2x2, wave_tile: 32x32x64, vector: 1}

  # gfx1250.
  - targets: gfx1250
    dtypes: *halves
    layouts: *layouts
    wave_tile: 16x16x32
    block:
      - {tile: 16x64x128, waves: 1x4}
      - &cdna5_large {tile: 64x128x64, waves: 2x4}
      - &cdna5_fallback {tile: 32x32x64, waves: 2x2, vector: 1}
  - targets: gfx1250
    dtypes: {a: [int8, fp8], c: bf16}
    wave_tile: 16x16x64
    block: [{tile: 64x128x128, waves: 2x4}, *cdna5_fallback]
  - targets: gfx1250
    dtypes: {a: fp8, c: *halves}
    scales: block
    block: {tile: 32x64x128, waves: 2x4, wave_tile: 16x16x64, vector: 1}
  - targets: gfx1250
    wave_tile: 16x16x32
    block:
      - {<<: *cdna5_large, dtypes: [{a: *halves, b: int4}, {a: bf16, b: fp4}]}
      - {<<: *cdna5_fallback, dtypes: [{a: *halves, b: [int4, fp4]}, {a: bf16, b: [int8, fp8]}]}
