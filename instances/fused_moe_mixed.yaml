# yaml-language-server: $schema=../docs/manifest.schema.json
version: 1
op: fused_moe
instances:
  # Quantised experts beside 16-bit tokens, from pack_weight. All take what gpt-oss's experts have.
  # With skinny, a lane widens 32 weights of each of its rows for a wave tile.
  - gpt_oss: true
    dtypes: [{a: &halves [f16, bf16], g: int4}, {a: bf16, g: fp4}]
    block: &narrow_skinny
      - {targets: &cdna [gfx90a, gfx942, gfx950], tile: 16x64x128, waves: 1x1, wave_tile: 16x16x128, wave_groups: 4, pipeline: skinny}
      - {targets: [gfx1200, gfx1201], tile: 16x32x64, waves: 1x1, wave_tile: 16x16x64, wave_groups: 8,
         pipeline: skinny}
      - {targets: [gfx1100, gfx1101, gfx1102, gfx1151], tile: 16x32x64, waves: 1x1, wave_tile: 16x16x32,
         wave_groups: 8, pipeline: skinny}
  - gpt_oss: true
    dtypes: {a: *halves, g: [int4, fp4]}
    block:
      - {targets: &amd [gfx90a, gfx942, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201], tile: 64x128x64, waves: 1x4, wave_tile: 16x16x32}
      - {targets: sm_90a, tile: 64x128x64, waves: 2x4, wave_tile: 16x8x32}
  - gpt_oss: true
    dtypes: {a: bf16, g: [int4, fp4]}
    targets: *cdna
    block: {tile: 128x128x64, waves: 2x2, wave_tile: 32x32x16}
  - targets: sm_90a
    gpt_oss: true
    dtypes: [{a: *halves, g: int4}, {a: bf16, g: fp4}]
    block:
      - {tile: 16x192x128, waves: 1x3, wave_tile: 8x64x16, stages: 8, down_stages: 8, vector: {o: 4}}
      - {tile: 64x256x128, waves: 1x2, wave_tile: 32x64x16}
      - {tile: 160x256x64, waves: 1x2, wave_tile: 32x64x16}
  - targets: sm_90a
    dtypes: {a: bf16, g: [int8, fp8]}
    waves: 1x2
    block:
      - {tile: 16x256x128, down_tile: 16x128x128, wave_tile: 16x64x16}
      - {tile: 96x256x128, wave_tile: 48x64x16}
  - gpt_oss: true
    packed: true
    dtypes: {a: *halves, g: [int4, fp4, int8]}
    block:
      - {targets: *amd, <<: &amd_fallback {tile: 32x32x32, waves: 2x2, wave_tile: 16x16x32, vector: 1}}
      - {targets: sm_90a, <<: &hopper_fallback {tile: 32x32x32, waves: 2x2, wave_tile: 16x8x32, vector: 1}}
  # MXFP8.
  - targets: gfx950
    gpt_oss: true
    packed: true
    dtypes: {a: bf16, g: fp8}
    block: [{tile: 64x128x64, waves: 1x4, wave_tile: 16x16x32}, *amd_fallback]
  # The same for 8-bit weights with a scale for each row or block, where the entries above have none.
  - dtypes: {a: bf16, g: [int8, fp8, fp8_fnuz]}
    block: *narrow_skinny
    exclude: &not_as_packed
      - {targets: gfx942, dtypes: {g: fp8}}
      - targets: [gfx90a, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, sm_90a]
        dtypes: {g: fp8_fnuz}
  - dtypes: [{a: *halves, g: int8}, {a: f16, g: [fp8, fp8_fnuz]}]
    block:
      - {targets: *amd, <<: &vectors {tile: 64x128x64, waves: 2x4, wave_tile: 16x16x32}}
      - {targets: *amd, <<: *amd_fallback}
      - {targets: sm_90a, tile: 64x128x64, waves: 2x4, wave_tile: 16x8x32}
      - {targets: sm_90a, <<: *hopper_fallback}
    exclude: *not_as_packed
  - targets: [gfx90a, gfx1100, gfx1101, gfx1102, gfx1151]
    dtypes: {a: bf16, g: fp8}
    block: [*vectors, *amd_fallback]
  - dtypes: {a: f16, g: [fp8, fp8_fnuz]}
    scales: block
    block:
      - {targets: *cdna, tile: 32x64x128, waves: 2x4, wave_tile: 16x16x32, vector: 1}
      - {targets: [gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201], tile: 64x64x128, waves: 4x4, wave_tile: 16x16x16, vector: 1}
      - {targets: sm_90a, tile: 32x32x128, waves: 2x4, wave_tile: 16x8x32, vector: 1}
    exclude: *not_as_packed
  - targets: gfx90a
    dtypes: {a: bf16, g: fp8}
    scales: block
    block:
      - {tile: 64x64x128, waves: 2x4, wave_tile: 16x16x64}
      - {tile: 32x64x128, waves: 2x4, wave_tile: 16x16x32, vector: 1}
  - targets: [gfx1100, gfx1101, gfx1102, gfx1151]
    dtypes: {a: bf16, g: fp8}
    scales: block
    block:
      - {tile: 64x64x128, waves: 2x4, wave_tile: 16x16x32}
      - {tile: 64x64x128, waves: 4x4, wave_tile: 16x16x16, vector: 1}

  # gfx1250.
  - targets: gfx1250
    gpt_oss: true
    dtypes: [{a: [f16, bf16], g: int4}, {a: bf16, g: fp4}]
    block:
      - {tile: 16x32x64, waves: 1x1, wave_tile: 16x16x64, wave_groups: 8, pipeline: skinny}
      - {tile: 64x128x64, waves: 1x4, wave_tile: 16x16x32}
  - targets: gfx1250
    tile: 32x32x32
    waves: 2x2
    wave_tile: 16x16x32
    vector: 1
    block:
      - {dtypes: {a: [f16, bf16], g: [int4, fp4, int8]}, gpt_oss: true, packed: true}
      - {dtypes: [{a: [f16, bf16], g: int8}, {a: f16, g: fp8}]}
  - targets: gfx1250
    dtypes: {a: f16, g: fp8}
    scales: block
    block: {tile: 32x64x128, waves: 2x4, wave_tile: 16x16x32, vector: 1}
