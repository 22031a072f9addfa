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
  - targets: &fma [gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250, sm_90a]
    dtypes: f32
    layouts: *layouts
    block:
      - {tile: 128x128x16, waves: 4x2, wave_tile: 4x8x2}
      - {tile: 64x64x16, waves: 4x2, wave_tile: 4x8x4, vector: 1}
    exclude:
      - {targets: *rdna, layouts: &transposing [rrr, crr, ccr], tile: 128x128x16}
      - {targets: sm_90a, tile: 128x128x16}
  # With eight waves these would spill.
  - targets: *rdna
    dtypes: f32
    layouts: *transposing
    block: {tile: 128x128x16, waves: 4x4, wave_tile: 4x8x2}
  - targets: *rdna
    dtypes: f32
    block: {tile: 16x32x64, waves: 2x2, wave_tile: 4x8x4}
  # A wave tile of one K makes outer products, which Hopper's register banks need.
  - targets: sm_90a
    dtypes: f32
    block:
      - {tile: 8x64x64, waves: 1x4, wave_tile: 4x8x4}
      - {tile: 16x128x32, waves: 1x4, wave_tile: 4x8x1, layouts: [rcr, rrr]}
      - {tile: 32x128x32, waves: 2x2, wave_tile: 4x8x1, layouts: &three [rcr, rrr, crr]}
      - {tile: 64x64x16, waves: 2x2, wave_tile: 4x8x1, layouts: *layouts}
      - {tile: 64x128x16, waves: 2x2, wave_tile: 4x8x1, layouts: *three}
      - {tile: 96x128x16, waves: 2x2, wave_tile: 4x8x1, layouts: [rcr, crr]}
      - {tile: 128x128x16, waves: 2x2, wave_tile: 4x8x1}
      - {tile: 128x128x32, waves: 4x2, wave_tile: 4x8x1, layouts: [crr, ccr]}
      - {tile: 128x256x16, waves: 4x2, wave_tile: 4x8x1}

  # Hopper. Tiles with a min_width narrow until they fill whole waves of blocks: along N, or with
  # swapped operands along M. Small tiles wait on L2 unless wide clusters share their loads. An
  # instance without a cluster can use one to add K slices instead.
  - targets: sm_90a
    dtypes: *halves
    block:
      - {tile: 64x32x128, waves: 1x1, wave_tile: 64x32x16}
      - {tile: 64x128x128, waves: 1x1, wave_tile: 64x128x16, min_width: 32}
      - {tile: 64x192x64, waves: 1x1, wave_tile: 64x192x16, min_width: 56, stages: 6, cluster: 4x1}
      - {tile: 128x192x64, waves: 1x1, wave_tile: 64x192x16, min_width: 112, stages: 5, cluster: 2x1,
         wave_groups: 2}
      - {tile: 128x256x64, waves: 2x1, wave_tile: 64x256x16, min_width: 72, cluster: [1x1, 2x1, 1x2]}
      - {tile: 128x192x64, waves: 2x1, wave_tile: 64x192x16, min_width: 56, stages: 5, cluster: 1x4}
      # One short wave has no time for the start of a tile that narrows.
      - {tile: 80x64x64, waves: 1x1, wave_tile: 80x64x16, stages: 11, cluster: 2x1}
      - {tile: 160x64x64, waves: 1x1, wave_tile: 160x64x16, stages: 7}
      # For a batch of small products, whose epilogues take as long as their loops.
      - {tile: 64x64x64, waves: 1x1, wave_tile: 64x64x16, wave_groups: 2}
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
  # A weight's gradient.
  - targets: sm_90a
    dtypes: *halves
    layouts: crr
    block:
      - {tile: 64x64x128, waves: 1x1, wave_tile: 64x64x16}
      - {tile: 128x128x64, waves: 2x1, wave_tile: 64x128x16, cluster: 2x2}
      - {tile: 128x192x64, waves: 2x1, wave_tile: 64x192x16, stages: 5}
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
    exclude:
      - {layouts: rrr, dtypes: {c: f32}}
      - {layouts: rrr, tile: [32x64x128, 128x128x64]}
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

  # Weights from shuffle_weights, on CDNA: a skinny instance, a large tile and a fallback.
  - targets: *cdna
    dtypes: *halves
    shuffled: true
    block:
      - {tile: 16x16x128, waves: 1x1, wave_tile: 16x16x32, wave_groups: 8, pipeline: skinny}
      - {tile: 128x128x64, waves: 2x2, wave_tile: 32x32x16}
      - {tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16, vector: 1}

  # One D tensor, as in a residual or a gate; and a column-major C.
  - targets: &amd [gfx90a, gfx942, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201]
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
  - targets: sm_90a
    dtypes: *halves
    gated: true
    block:
      - {tile: 16x64x128, waves: 1x1, wave_tile: 16x64x16}
      - {tile: 64x32x128, waves: 1x1, wave_tile: 64x32x16}
      - {tile: 64x128x128, waves: 1x1, wave_tile: 64x128x16, min_width: 32}
      - {tile: 64x64x128, waves: 1x1, wave_tile: 64x64x16, cluster: [1x1, 2x1]}
      - {tile: 64x192x64, waves: 1x1, wave_tile: 64x192x16, min_width: 112, stages: 6, cluster: 4x2}
      - {tile: 128x128x64, waves: 2x1, wave_tile: 64x128x16, cluster: 2x1}
      - {tile: 128x192x64, waves: 2x1, wave_tile: 64x192x16, min_width: 112, stages: 5, cluster: 1x4}
      - {tile: 128x192x64, waves: 1x1, wave_tile: 64x192x16, min_width: [0, 112], stages: 5, cluster: 2x1,
         wave_groups: 2}
      - {tile: 128x256x64, waves: 2x1, wave_tile: 64x256x16, min_width: 208, cluster: 2x1}
      - {tile: 64x64x32, waves: 2x2, wave_tile: 16x8x16, vector: 1}

  # gfx1250. The small tiles are common winners in AITER's tables.
  - targets: gfx1250
    dtypes: [f16, bf16, {a: bf16, c: f32}]
    wave_tile: 16x16x32
    block:
      - {tile: 16x32x256, waves: 1x2}
      - {tile: 32x32x256, waves: 2x2}
      - {tile: 64x64x128, waves: 2x2}
  - targets: gfx1250
    dtypes: *halves
    wave_tile: 16x16x32
    block:
      - &cdna5_skinny {tile: 16x16x128, waves: 1x1, wave_groups: 8, pipeline: skinny}
      - {tile: 256x128x64, waves: 4x2}
      - {tile: 16x64x128, waves: 1x4, layouts: rrr}
      - {tile: 128x128x64, waves: 2x2, vector: {c: 1}}
  - targets: gfx1250
    dtypes: *sixteen_bit
    layouts: *layouts
    wave_tile: 16x16x32
    block:
      - &cdna5_large {tile: 128x128x64, waves: 2x2}
      - &cdna5_fallback {tile: 32x32x32, waves: 2x2, vector: 1}
  - targets: gfx1250
    dtypes: bf16
    ds: *one_d
    epilogue: [add, multiply, bilinear]
    wave_tile: 16x16x32
    block: [*cdna5_large, *cdna5_fallback]
  - {targets: gfx1250, dtypes: *halves, layouts: [rcc, rrc], wave_tile: 16x16x32, block: *cdna5_fallback}
  - targets: gfx1250
    layouts: *layouts
    wave_tile: 16x16x32
    <<: *cdna5_fallback
    block: *blas_halves
    exclude: *declared_above
  - targets: gfx1250
    dtypes: *halves
    gated: true
    wave_tile: 16x16x32
    block: [*cdna5_skinny, *cdna5_large, *cdna5_fallback]
