# yaml-language-server: $schema=../docs/manifest.schema.json
#
# Prefill has tall tiles. A portable decode has 16 rows, whose waves divide the head. An instance
# takes smaller heads too, and by default every trait but a mask. Each type ends in a fallback
# that takes any head, stride and address, and a mask.
version: 1
op: attention
instances:
  # CDNA with 64 KiB of LDS.
  - targets: [gfx90a, gfx942]
    dtypes: &halves [f16, bf16]
    block:
      - {head_dim: 64, tile: 128x64, waves: 4x1}
      - &cdna_128 {head_dim: 128, tile: 128x32, waves: 4x1}
      - {head_dim: 192, v_dim: 128, tile: 128x32, waves: 4x1}
      - &cdna_256 {head_dim: 256, tile: 64x32, waves: 4x1}
      - &cdna_decode_64 {head_dim: 64, tile: 16x32, waves: 1x1}
      - &cdna_decode_128 {head_dim: 128, tile: 16x32, waves: 1x2}
      - &cdna_decode_256 {head_dim: 256, tile: 16x32, waves: 1x4}
      - &mla {head_dim: 576, tile: 16x16, waves: 1x4, shared_kv: true}
      - &cdna_masked {head_dim: 128, tile: 64x32, waves: 4x1, mask: true, paged: false}
      - &cdna_masked_256 {head_dim: 256, tile: 32x32, waves: 2x2, mask: true, paged: false}
      - &masked_decode {head_dim: 128, tile: 16x32, waves: 1x4, mask: true, paged: false}
      - &fallback {head_dim: 576, tile: 16x16, waves: 1x4, mask: true, vector: 1}
  - targets: gfx90a
    dtypes: &fp8 {q: *halves, kv: fp8}
    block: &cdna_fp8
      - *cdna_128
      - *cdna_256
      - *cdna_decode_64
      - *cdna_decode_128
      - *cdna_decode_256
      - *mla
      # With four waves, widening the cache spills.
      - &fp8_fallback {head_dim: 640, tile: 16x16, waves: 1x8, mask: true, vector: 1}
  - targets: gfx942
    dtypes: {q: *halves, kv: fp8_fnuz}
    block: *cdna_fp8

  # gfx950.
  - targets: gfx950
    dtypes: *halves
    block:
      - {head_dim: 64, tile: 128x64, waves: 4x1, stages: 2}
      - &cdna4_128 {head_dim: 128, tile: 128x64, waves: 4x1, stages: 2}
      - {head_dim: 192, v_dim: 128, tile: 128x32, waves: 4x1, stages: 2}
      - &cdna4_256 {head_dim: 256, tile: 64x32, waves: 4x1, stages: 2}
      - *cdna_decode_64
      - *cdna_decode_128
      - *cdna_decode_256
      - &deep_mla {head_dim: 576, tile: 16x32, waves: 1x4, shared_kv: true}
      - *cdna_masked
      - *cdna_masked_256
      - *masked_decode
      - *fallback
  - targets: gfx950
    dtypes: *fp8
    block:
      [*cdna4_128, *cdna4_256, *cdna_decode_64, *cdna_decode_128, *cdna_decode_256, *deep_mla, *fp8_fallback]

  # MLA with many heads reads the cache once for each 64 of them.
  - targets: [gfx90a, gfx942, gfx950]
    dtypes: bf16
    block: {head_dim: 576, tile: 64x16, waves: 2x2, shared_kv: true}

  # RDNA. The largest heads take eight waves, so 576 is rounded up.
  - targets: &rdna [gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201]
    dtypes: *halves
    block:
      - {head_dim: 64, tile: 128x32, waves: 8x1, stages: 2}
      - &rdna_256 {head_dim: 256, tile: 64x16, waves: 4x4}
      - &decode_64 {head_dim: 64, tile: 16x32, waves: 1x2}
      - &rdna_decode_128 {head_dim: 128, tile: 16x32, waves: 1x4}
      - &rdna_decode_256 {head_dim: 256, tile: 16x16, waves: 1x4}
      - &wide_mla {head_dim: 640, tile: 16x16, waves: 1x8, shared_kv: true}
      - {head_dim: 128, tile: 64x16, waves: 4x2, mask: true, paged: false}
      - {head_dim: 256, tile: 32x16, waves: 2x4, mask: true, paged: false}
      - *masked_decode
      - &rdna_fallback {head_dim: 640, tile: 16x16, waves: 1x8, mask: true, vector: 1}
  - targets: *rdna
    dtypes: *fp8
    block: [*rdna_256, *decode_64, *rdna_decode_128, *rdna_decode_256, *wide_mla, *rdna_fallback]
  # RDNA 3 holds Q twice, and so needs more waves than RDNA 4.
  - targets: &rdna3 [gfx1100, gfx1101, gfx1102, gfx1151]
    dtypes: &all [f16, bf16, *fp8]
    block: {head_dim: 128, tile: 128x32, waves: 8x2}
  - targets: *rdna3
    dtypes: *halves
    block: {head_dim: 192, v_dim: 128, tile: 64x32, waves: 4x4}
  - targets: &rdna4 [gfx1200, gfx1201]
    dtypes: *all
    block: {head_dim: 128, tile: 128x32, waves: 8x1, stages: 2}
  - targets: *rdna4
    dtypes: *halves
    block: {head_dim: 192, v_dim: 128, tile: 64x32, waves: 4x2}

  # Hopper, on wgmma. The code for a soft cap and ALiBi slows other calls by some percent, so they
  # have prefill instances of their own.
  - targets: sm_90a
    dtypes: *halves
    pipeline: wgmma
    softcap: false
    alibi: false
    block:
      - &wgmma_64 {head_dim: 64, tile: 192x128, waves: 3x1, stages: 4}
      - &wgmma_128 {head_dim: 128, tile: 128x128, waves: 2x1, q_in_registers: true}
      - {head_dim: 128, tile: 128x176, waves: 2x1}
      - {head_dim: 192, v_dim: 128, tile: 128x128, waves: 2x1}
      - {head_dim: 256, tile: 128x64, waves: 2x1}
      - {head_dim: 64, tile: 64x128, waves: 1x1, stages: 4, q_in_registers: true}
      - &wgmma_decode_128 {head_dim: 128, tile: 64x128, waves: 1x1, q_in_registers: true}
      - {head_dim: 256, tile: 64x64, waves: 1x1}
      - {head_dim: 576, tile: 64x32, waves: 1x2, shared_kv: true}
  - targets: sm_90a
    dtypes: *halves
    pipeline: wgmma
    block: [*wgmma_64, *wgmma_128, {head_dim: 256, tile: 128x64, waves: 2x1, alibi: false}]
  - targets: sm_90a
    dtypes: *fp8
    pipeline: wgmma
    softcap: false
    alibi: false
    block: [{head_dim: 128, tile: 128x64, waves: 2x1, stages: 4}, *wgmma_decode_128]

  # Hopper's decode of few or short sequences. Each has 128 KiB in flight.
  - targets: sm_90a
    dtypes: *halves
    pipeline: skinny
    block:
      - {head_dim: 64, tile: 8x128, waves: 1x8, stages: 4}
      - {head_dim: 128, tile: 8x128, waves: 1x8, stages: 2}
      - {head_dim: 256, tile: 8x64, waves: 1x4, stages: 2}
  - targets: sm_90a
    dtypes: *fp8
    pipeline: skinny
    block:
      - {head_dim: 128, tile: 8x128, waves: 1x8, stages: 4}
      - {head_dim: 256, tile: 8x64, waves: 1x4, stages: 4}

  # Hopper, on mma.sync, for what wgmma does not take.
  - targets: sm_90a
    dtypes: *halves
    block:
      - {head_dim: 64, tile: 128x64, waves: 8x1, stages: 2}
      - &hopper_128 {head_dim: 128, tile: 128x32, waves: 8x1, stages: 2}
      - {head_dim: 192, v_dim: 128, tile: 128x32, waves: 8x1, stages: 2}
      - &hopper_256 {head_dim: 256, tile: 64x32, waves: 4x2, stages: 2}
      - &hopper_decode_64 {head_dim: 64, tile: 16x32, waves: 1x1}
      - &hopper_decode_128 {head_dim: 128, tile: 16x32, waves: 1x2}
      - &hopper_decode_256 {head_dim: 256, tile: 16x32, waves: 1x4}
      - *wide_mla
      - {head_dim: 128, tile: 128x32, waves: 8x1, mask: true, paged: false}
      - {head_dim: 256, tile: 64x32, waves: 4x2, mask: true, paged: false}
      - *masked_decode
      - *fallback
  - targets: sm_90a
    dtypes: *fp8
    block:
      [*hopper_128, *hopper_256, *hopper_decode_64, *hopper_decode_128, *hopper_decode_256, *wide_mla, *fallback]

  # gfx1250, whose instruction takes 32 keys.
  - targets: gfx1250
    dtypes: [f16, bf16, {q: [f16, bf16], kv: fp8}]
    block:
      - {head_dim: 128, tile: 128x32, waves: 8x1, stages: 2}
      - {head_dim: 256, tile: 64x32, waves: 4x2, stages: 2}
      - {head_dim: 64, tile: 16x32, waves: 1x2}
      - {head_dim: 128, tile: 16x32, waves: 1x4}
      - {head_dim: 256, tile: 16x32, waves: 1x4}
      - {head_dim: 576, tile: 16x32, waves: 1x4, shared_kv: true}
      - {head_dim: 640, tile: 16x32, waves: 1x8, mask: true, vector: 1}
  - targets: gfx1250
    dtypes: [f16, bf16]
    block:
      - {head_dim: 64, tile: 128x64, waves: 8x1, stages: 2}
      - {head_dim: 192, v_dim: 128, tile: 128x32, waves: 8x1, stages: 2}
      - {head_dim: 128, tile: 64x32, waves: 4x1, mask: true, paged: false}
