# yaml-language-server: $schema=../docs/manifest.schema.json
#
# nn.Linear's layout, rcr, gets the full ladder of tiles from M = 1 up; the other layouts get a few
# rungs of it. Each signature ends in a fallback that takes any shape, stride and address.
version: 1
op: gemm
instances:
  # CDNA. The tiles follow the winners of AMD's own tuning (docs/amd.md). Each wave tile is deep
  # enough for a lane to read 16 bytes at once, which is free of bank conflicts.
  - targets: &older_cdna [gfx90a, gfx942]
    dtypes: &linear [f16, bf16, {a: bf16, c: f32}]
    block:
      - {tile: 16x32x128, waves: 1x2, wave_tile: 16x16x32}
      - {tile: 16x64x256, waves: 1x4, wave_tile: 16x16x32}
      - {tile: 32x64x128, waves: 1x2, wave_tile: 32x32x16, wave_groups: 2}
      - {tile: 32x128x128, waves: 1x4, wave_tile: 32x32x16}
      - {tile: 64x64x128, waves: 2x2, wave_tile: 32x32x16}
      - {tile: 64x128x64, waves: 2x2, wave_tile: 32x32x16}
      - {tile: 128x160x64, waves: 4x1, wave_tile: 32x32x16}
      - {tile: 256x128x32, waves: 2x2, wave_tile: 32x32x16}
  - targets: *older_cdna
    dtypes: &halves [f16, bf16]
    specialization: Default
    block: {tile: 256x256x32, waves: 2x2, wave_tile: 32x32x16}
  - targets: *older_cdna
    dtypes: *linear
    block: {tile: 256x256x32, waves: 2x2, wave_tile: 32x32x16}
  # On gfx950 the same wave tiles are single, double-depth instructions.
  - targets: gfx950
    dtypes: *linear
    direct_loads: true
    block:
      - {tile: 16x32x128, waves: 1x2, wave_tile: 16x16x32}
      - {tile: 16x64x256, waves: 1x4, wave_tile: 16x16x32}
      - {tile: 32x64x256, waves: 2x2, wave_tile: 16x16x32}
      - {tile: 64x64x256, waves: 2x2, wave_tile: 32x32x16}
      - {tile: 128x64x128, waves: 2x2, wave_tile: 32x32x16}
      - {tile: 256x256x64, waves: 2x2, wave_tile: 32x32x16}
  - targets: gfx950
    dtypes: *halves
    direct_loads: true
    block:
      - {tile: 32x128x128, waves: 1x4, wave_tile: 32x32x16}
      - {tile: 128x160x64, waves: 4x1, wave_tile: 32x32x16}
      - {tile: 256x160x64, waves: 4x1, wave_tile: 32x32x16}
      - {tile: 256x224x64, waves: 4x1, wave_tile: 32x32x16}
  - targets: &cdna [gfx90a, gfx942, gfx950]
    dtypes: *halves
    layouts: rrr
    block:
      - {tile: 16x64x128, waves: 1x4, wave_tile: 16x16x32}
      - {tile: 64x64x64, waves: 2x2, wave_tile: 32x32x16}
      - {tile: 256x256x32, waves: 2x2, wave_tile: 32x32x16}
  - targets: *cdna
    dtypes: &sixteen_bit [f16, bf16, {a: [f16, bf16], c: f32}]
    layouts: &layouts [rcr, rrr, crr, ccr]
    block:
      - {tile: 128x128x64, waves: 2x2, wave_tile: 32x32x16}
      - {tile: 64x64x32, waves: 2x2, wave_tile: 32x32x8, vector: 1}
    exclude: {targets: gfx950, layouts: rcr, tile: 128x128x64}
  - targets: gfx950
    dtypes: *sixteen_bit
    block: {tile: 128x128x64, waves: 2x2, wave_tile: 32x32x16, direct_loads: true}
  # An odd N, such as a vocabulary's, leaves only C unaligned.
  - targets: *cdna
    dtypes: *halves
    block: {tile: 128x128x64, waves: 2x2, wave_tile: 32x32x16, vector: {c: 1}}
  - targets: *cdna
    dtypes: f32
    layouts: *layouts
    block:
      - {tile: 128x128x16, waves: 2x2, wave_tile: 32x32x8}
      - {tile: 64x64x16, waves: 2x2, wave_tile: 32x32x8, vector: 1}
  - targets: *cdna
    dtypes: f32
    block: {tile: 16x64x64, waves: 1x4, wave_tile: 16x16x16}

  # Decoding, at M up to 16. A block of eight waves keeps 64 KiB of weights in flight (docs/gemm.md).
  - targets: *cdna
    dtypes: *halves
    block: {tile: 16x16x128, waves: 1x1, wave_tile: 16x16x32, wave_groups: 8, pipeline: skinny}

  # RDNA.
  - targets: &rdna [gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201]
    dtypes: *linear
    block:
      - {tile: 16x32x128, waves: 1x2, wave_tile: 16x16x16}
      - {tile: 16x64x128, waves: 1x4, wave_tile: 16x16x16}
      - {tile: 32x64x64, waves: 2x2, wave_tile: 16x16x16}
      - {tile: 64x64x64, waves: 2x2, wave_tile: 16x16x16}
      - {tile: 64x128x32, waves: 2x2, wave_tile: 16x16x16}
  - targets: *rdna
    dtypes: *halves
    block: {tile: 16x16x64, waves: 1x1, wave_tile: 16x16x16, wave_groups: 8, pipeline: skinny}
  - targets: *rdna
    dtypes: *halves
    layouts: rrr
    block:
      - {tile: 16x64x64, waves: 1x4, wave_tile: 16x16x16}
      - {tile: 64x64x32, waves: 2x2, wave_tile: 16x16x16}
  - targets: *rdna
    dtypes: *sixteen_bit
    layouts: *layouts
    block:
      - {tile: 128x128x32, waves: 4x2, wave_tile: 16x16x16}
      - {tile: 64x64x32, waves: 4x2, wave_tile: 16x16x16, vector: 1}
  - targets: *rdna
    dtypes: *halves
    block: {tile: 128x128x32, waves: 4x2, wave_tile: 16x16x16, vector: {c: 1}}

  # f32 by FMA, where no matrix instruction is exact.
  - targets: &fma [gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, sm_90a]
    dtypes: f32
    layouts: *layouts
    block:
      - {tile: 128x128x16, waves: 4x2, wave_tile: 4x8x2}
      - {tile: 64x64x16, waves: 4x2, wave_tile: 4x8x4, vector: 1}
    exclude: {targets: *rdna, layouts: &transposing [rrr, crr, ccr], tile: 128x128x16}
  # With eight waves these would spill.
  - targets: *rdna
    dtypes: f32
    layouts: *transposing
    block: {tile: 128x128x16, waves: 4x4, wave_tile: 4x8x2}
  - targets: *fma
    dtypes: f32
    block: {tile: 16x32x64, waves: 2x2, wave_tile: 4x8x4}

  # Hopper. Tiles with a min_width narrow until they fill whole waves of blocks: along N, or with
  # swapped operands along M. Small tiles wait on L2 unless wide clusters share their loads. An
  # instance without a cluster can use one to add K slices instead.
  - targets: sm_90a
    dtypes: *halves
    block:
      - {tile: 64x32x128, waves: 1x1, wave_tile: 64x32x16}
      - {tile: 64x128x128, waves: 1x1, wave_tile: 64x128x16, min_width: 32}
      - {tile: 64x192x64, waves: 1x1, wave_tile: 64x192x16, min_width: 56, stages: 6, cluster: [4x1, 4x2]}
      - {tile: 128x192x64, waves: 1x1, wave_tile: 64x192x16, min_width: 112, stages: 5, cluster: 2x1,
         wave_groups: 2}
      - {tile: 128x256x64, waves: 2x1, wave_tile: 64x256x16, min_width: 72, cluster: [1x1, 2x1, 1x2]}
      - {tile: 128x192x64, waves: 2x1, wave_tile: 64x192x16, min_width: 56, stages: 5, cluster: [2x2, 1x4]}
  # A row-major B comes in panels of 64 columns, so rrr narrows only along M.
  - targets: sm_90a
    dtypes: *halves
    layouts: [rcr, rrr]
    block:
      - {tile: 64x64x128, waves: 1x1, wave_tile: 64x64x16, cluster: [2x1, 4x1]}
      - {tile: 128x64x64, waves: 2x1, wave_tile: 64x64x16, cluster: [1x1, 1x4]}
      - {tile: 128x128x64, waves: 1x1, wave_tile: 64x128x16, wave_groups: 2, cluster: 2x1}
      - {tile: 160x256x64, waves: 1x2, wave_tile: 160x64x16, min_width: 96, stages: 4}
      - {tile: 192x64x64, waves: 1x1, wave_tile: 192x64x16, min_width: 56, stages: 6, cluster: 2x4}
      - {tile: 256x128x64, waves: 1x2, wave_tile: 256x64x16, min_width: 72, cluster: [1x1, 1x2]}
  - targets: sm_90a
    dtypes: *halves
    layouts: rrr
    block:
      - {tile: 8x64x128, waves: 1x1, wave_tile: 8x64x16, stages: 6}
      - {tile: 64x128x64, waves: 1x1, wave_tile: 64x128x16, cluster: 4x1, stages: 9}
      - {tile: 256x128x64, waves: 1x2, wave_tile: 256x64x16, min_width: 56, cluster: 2x2}
  - targets: sm_90a
    dtypes: *linear
    block: {tile: 8x64x128, waves: 1x1, wave_tile: 8x64x16, stages: 6}
  - targets: sm_90a
    dtypes: *linear
    layouts: [rcr, rrr]
    block:
      - {tile: 16x64x128, waves: 1x1, wave_tile: 16x64x16}
      - {tile: 32x64x128, waves: 1x1, wave_tile: 32x64x16}
      - {tile: 64x64x128, waves: 1x1, wave_tile: 64x64x16}
      - {tile: 128x128x64, waves: 2x1, wave_tile: 64x128x16, cluster: 2x1}
      - {tile: 128x192x64, waves: 1x1, wave_tile: 64x192x16, wave_groups: 2, cluster: 2x1, stages: 5}
    exclude: {dtypes: {c: f32}, layouts: rrr}
  - targets: sm_90a
    dtypes: {a: bf16, c: f32}
    block: {tile: 64x128x128, waves: 1x1, wave_tile: 64x128x16}
  - targets: sm_90a
    dtypes: *sixteen_bit
    layouts: *layouts
    block:
      - {tile: 128x128x64, waves: 2x1, wave_tile: 64x128x16}
      - {tile: 128x256x64, waves: 2x1, wave_tile: 64x256x16, cluster: 2x1}
      # The fallback. Its second wave group hides the narrow stores.
      - {tile: 128x128x64, waves: 1x1, wave_tile: 64x128x16, wave_groups: 2, cluster: 2x1,
         repack: true, vector: {c: 1}}
  # An odd K at a small M.
  - targets: sm_90a
    dtypes: *halves
    block: {tile: 32x64x128, waves: 1x1, wave_tile: 32x64x16, repack: true}

  # 8-bit inputs, with scales by tensor, row and column, or by block.
  - targets: *older_cdna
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
  - targets: *rdna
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
  - targets: *cdna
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
    dtypes: {a: [int8, fp8], c: bf16}
    block: &skinny
      - {tile: 16x64x256, waves: 1x1, wave_tile: 16x64x32}
      - {tile: 64x64x256, waves: 1x1, wave_tile: 64x64x32}
  - targets: sm_90a
    dtypes: {a: fp8, c: bf16}
    scales: block
    block: *skinny
  - targets: sm_90a
    dtypes: [int8, {a: int8, c: bf16}]
    block: {tile: 128x256x128, waves: 2x1, wave_tile: 64x256x32, cluster: 2x1}
  - targets: sm_90a
    dtypes: {a: fp8, c: bf16}
    scales: [row_column, block]
    block: {tile: 256x128x128, waves: 2x1, wave_tile: 64x128x32, cluster: 1x2}
  - targets: sm_90a
    dtypes: {a: fp8, c: bf16}
    block:
      - {tile: 128x64x128, waves: 2x1, wave_tile: 64x64x32}
      - {tile: 128x160x128, waves: 2x1, wave_tile: 64x160x32, cluster: 2x1}
      - {tile: 128x192x128, waves: 2x1, wave_tile: 64x192x32, cluster: 2x1}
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
    dtypes: *halves
    shuffled: true
    block:
      - {tile: 16x16x128, waves: 1x1, wave_tile: 16x16x32, wave_groups: 8, pipeline: skinny}
      - {tile: 128x128x64, waves: 2x2, wave_tile: 32x32x16}
      - {tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16, vector: 1}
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

  # One D tensor, as in a residual or a gate; and a column-major C.
  - targets: *amd
    dtypes: bf16
    ds: &one_d {d0: {dtype: bf16, layout: r}}
    epilogue: [add, multiply, bilinear]
    block:
      - {tile: 128x128x32, waves: 4x2, wave_tile: 16x16x32}
      - &small_fallback {tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16, vector: 1}
  - targets: sm_90a
    dtypes: bf16
    ds: *one_d
    epilogue: [add, multiply, bilinear]
    block: &repacking {tile: 128x128x64, waves: 2x1, wave_tile: 64x128x16, repack: true, vector: {c: 1}}
  - targets: *amd
    dtypes: *halves
    layouts: [rcc, rrc]
    block: *small_fallback
  - targets: sm_90a
    dtypes: *halves
    layouts: [rcc, rrc]
    block: *repacking

  # A router: f32 weights, by which a 16-bit A is multiplied in f32.
  - targets: *cdna
    dtypes: &router {a: [f16, bf16], b: f32}
    block: {tile: 16x64x64, waves: 1x4, wave_tile: 16x16x16}
  - targets: *fma
    dtypes: *router
    block: {tile: 16x32x64, waves: 2x2, wave_tile: 4x8x4}
  - targets: *cdna
    tile: 32x32x16
    waves: 2x2
    wave_tile: 16x16x4
    vector: 1
    block: &router_signatures
      - {dtypes: *router, layouts: [rcr, rrr]}
      - {dtypes: {a: bf16, b: f32, c: bf16}}
  - {targets: *fma, tile: 16x32x16, waves: 2x2, wave_tile: 4x8x4, vector: 1, block: *router_signatures}

  # A BLAS's alpha and beta: `scale` where beta is 0, and otherwise `bilinear`, which also takes
  # `add`. Every layout has a fallback, and CDNA has a vector tile for rcr and rrr.
  - targets: *amd
    layouts: *layouts
    <<: *small_fallback
    block: &blas_halves
      - {dtypes: *halves, epilogue: scale}
      - {dtypes: f16, epilogue: bilinear, ds: {d0: {dtype: f16, layout: r}}}
      - {dtypes: bf16, epilogue: bilinear, ds: *one_d}
    exclude: &declared_above {dtypes: bf16, epilogue: bilinear, layouts: rcr}
  - targets: sm_90a
    layouts: *layouts
    <<: *repacking
    block: *blas_halves
    exclude: *declared_above
  - targets: *cdna
    layouts: [rcr, rrr]
    tile: 128x128x64
    waves: 2x2
    wave_tile: 32x32x16
    block: *blas_halves
    exclude: *declared_above
  - targets: *cdna
    layouts: *layouts
    tile: 64x64x16
    waves: 2x2
    wave_tile: 32x32x8
    vector: 1
    block: &blas_singles
      - {dtypes: f32, epilogue: scale}
      - {dtypes: f32, epilogue: bilinear, ds: {d0: {dtype: f32, layout: r}}}
  - targets: *cdna
    layouts: [rcr, rrr]
    tile: 128x128x16
    waves: 2x2
    wave_tile: 32x32x8
    block: *blas_singles
  - targets: *fma
    layouts: *layouts
    tile: 64x64x16
    waves: 4x2
    wave_tile: 4x8x4
    vector: 1
    block: *blas_singles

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

  # Packed 4-bit weights, and plain 8-bit ones, beside a 16-bit A. A skinny lane takes 32 of K.
  - targets: *cdna
    dtypes: &four_bit [{a: *halves, b: int4}, {a: bf16, b: fp4}]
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
  - dtypes: *narrow
    tile: 64x128x64
    waves: 2x4
    block: [{targets: *rdna, wave_tile: 16x16x16}, {targets: sm_90a, wave_tile: 16x8x16}]
  - dtypes: {a: *halves, b: [int4, fp4]}
    gated: [false, true]
    vector: 1
    block: &narrow_fallbacks
      - {targets: *amd, tile: 32x64x64, waves: 2x4, wave_tile: 16x16x16}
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

  # Gated, in nn.Linear's layout. The tiles are those that the plain GEMM picks for the first
  # product of an MLP. wgmma needs aligned operands, so every target's fallback is portable.
  - targets: *cdna
    dtypes: *halves
    gated: true
    block:
      - {tile: 16x16x128, waves: 1x1, wave_tile: 16x16x32, wave_groups: 8, pipeline: skinny}
      - {tile: 64x64x128, waves: 2x2, wave_tile: 32x32x16}
      - {tile: 256x128x32, waves: 2x2, wave_tile: 32x32x16}
  - targets: *rdna
    dtypes: *halves
    gated: true
    block:
      - {tile: 16x16x64, waves: 1x1, wave_tile: 16x16x16, wave_groups: 8, pipeline: skinny}
      - {tile: 128x128x32, waves: 4x2, wave_tile: 16x16x16}
  - targets: *amd
    dtypes: *halves
    gated: true
    block: *small_fallback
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
    dtypes: *halves
    gated: true
    block:
      - {tile: 16x64x128, waves: 1x1, wave_tile: 16x64x16}
      - {tile: 64x128x128, waves: 1x1, wave_tile: 64x128x16, min_width: 32}
      - {tile: 64x64x128, waves: 1x1, wave_tile: 64x64x16, cluster: [1x1, 2x1]}
      - {tile: 64x192x64, waves: 1x1, wave_tile: 64x192x16, min_width: 112, stages: 6, cluster: 4x2}
      - {tile: 128x128x64, waves: 2x1, wave_tile: 64x128x16, cluster: 2x1}
      - {tile: 128x192x64, waves: 2x1, wave_tile: 64x192x16, min_width: 112, stages: 5, cluster: 1x4}
      - {tile: 128x192x64, waves: 1x1, wave_tile: 64x192x16, min_width: 112, stages: 5, cluster: 2x1,
         wave_groups: 2}
      - {tile: 128x256x64, waves: 2x1, wave_tile: 64x256x16, min_width: 208, cluster: 2x1}
      - {tile: 64x64x32, waves: 2x2, wave_tile: 16x8x16, vector: 1}
  - targets: sm_90a
    dtypes: {a: fp8, c: bf16}
    gated: true
    scales: [row_column, block]
    block:
      - {tile: 16x64x256, waves: 1x1, wave_tile: 16x64x32}
      - {tile: 64x64x256, waves: 1x1, wave_tile: 64x64x32}
      - {tile: 256x128x128, waves: 2x1, wave_tile: 64x128x32, cluster: 1x2}
      - {tile: 32x32x128, waves: 2x4, wave_tile: 16x8x32, vector: 1}
