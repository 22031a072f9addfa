# yaml-language-server: $schema=../docs/manifest.schema.json
#
# Optional fusions cost next to nothing here, so one instance serves calls with and without them.
# Each signature ends in an instance for any N and address, and a fallback for any stride too.
version: 1
op: rmsnorm2d
instances:
  # Waves of 32.
  - &entry
    targets: [gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250, sm_90a]
    dtypes: &halves [f16, bf16]
    save_stats: optional
    x_bias: optional
    fused_add: optional
    fast_division: true
    block:
      - {tile: 8x512, waves: 4x1, lanes: 2x16}
      - {tile: 4x768, waves: 4x1}
      - {tile: 4x1024, waves: 4x1, unaligned: [false, true]}
      - {tile: 1x4096, waves: 1x8}
      - {tile: 8x256, waves: 4x1, lanes: 2x16, unaligned: true}
      - {tile: 1x4096, waves: 1x4, unaligned: true}
  - <<: *entry
    targets: [gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250]
    block:
      - {tile: 16x128, waves: 4x1, lanes: 4x8}
      - {tile: 1x2048, waves: 1x2}
  - <<: *entry
    dtypes: &quantized {x: [f16, bf16], y: [int8, fp8]}
    fused_quant: optional_smooth
    block:
      - {tile: 4x1024, waves: 4x1}
      - {tile: 1x4096, waves: 1x8, unaligned: [false, true]}
    exclude: &lacks_the_type
      - {targets: [gfx90a, gfx942, gfx1100, gfx1101, gfx1102, gfx1151], dtypes: {y: fp8}}
      - {targets: [gfx90a, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250, sm_90a], dtypes: {y: fp8_fnuz}}
  - <<: *entry
    dtypes: &wide [f32, {x: [f16, bf16], gamma: f32}]
    block:
      - {tile: 8x512, waves: 8x1}
      - {tile: 1x2048, waves: 1x4}

  # With few rows the time is one thread's instructions, so on Hopper these give it few values.
  - <<: *entry
    targets: sm_90a
    block:
      - {tile: 8x128, waves: 4x1, lanes: 2x16}
      - {tile: 4x256, waves: 4x1}
      - {tile: 2x512, waves: 2x2}
      - {tile: 1x1024, waves: 1x4}
      - {tile: 1x2048, waves: [1x4, 1x8]}
      - {tile: 1x3072, waves: 1x6}
      - {tile: 1x4096, waves: 1x16}
      - {tile: 1x5120, waves: 1x10}
      - {tile: 1x8192, waves: 1x16}

  # Long rows on Hopper are shared by a cluster, and still read once.
  - <<: *entry
    targets: sm_90a
    block:
      - {tile: 1x7168, waves: 1x14}
      - {tile: 1x8192, waves: 1x8, cluster: 1x8}
      - {tile: 1x16384, waves: 1x16, cluster: 1x8}
  - <<: *entry
    targets: sm_90a
    dtypes: *quantized
    fused_quant: optional_smooth
    block: {tile: 1x8192, waves: 1x8, cluster: 1x8}
  - <<: *entry
    targets: sm_90a
    block:
      - {tile: 1x8192, waves: 1x8, cluster: 1x8, unaligned: true}
      - {tile: 1x8192, waves: 1x16, cluster: 1x8, two_pass: true}
  - <<: *entry
    targets: sm_90a
    dtypes: *wide
    block: {tile: 1x8192, waves: 1x16, cluster: 1x8}
  # In a full cluster the optional fusions do cost a few per cent.
  - targets: sm_90a
    dtypes: *halves
    fast_division: true
    block: {tile: 1x16384, waves: 1x16, cluster: 1x8}

  # Waves of 64.
  - <<: *entry
    targets: &cdna [gfx90a, gfx942, gfx950]
    block:
      - {tile: 16x256, waves: 4x1, lanes: 4x16, unaligned: [false, true]}
      - {tile: 4x1024, waves: 4x1, unaligned: [false, true]}
      - {tile: 1x4096, waves: 1x4, unaligned: [false, true]}
      # With 32 values a lane, the fixed cost of a row is spread over twice as many.
      - {tile: 1x4096, waves: 1x2}
      - {tile: 1x8192, waves: 1x4}
      - {tile: 1x16384, waves: 1x8}
  - <<: *entry
    targets: *cdna
    dtypes: {x: [f16, bf16], y: [int8, fp8, fp8_fnuz]}
    fused_quant: optional_smooth
    block:
      - {tile: 4x1024, waves: 4x1}
      - {tile: 1x4096, waves: [1x2, 1x4]}
      - {tile: 1x8192, waves: 1x4}
    exclude: *lacks_the_type
  - <<: *entry
    targets: *cdna
    dtypes: *wide
    block: {tile: 4x1024, waves: 4x1}
  - <<: *entry
    targets: [gfx90a, gfx942, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250]
    dtypes: &unquantized [f16, bf16, f32, {x: [f16, bf16], gamma: f32}]
    block: {tile: 1x8192, waves: 1x8}

  # Any row.
  - <<: *entry
    targets: &all [gfx90a, gfx942, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250, sm_90a]
    dtypes: *unquantized
    block: &general
      - {tile: 1x4096, waves: 1x8, two_pass: true, unaligned: true}
      - {tile: 1x1024, waves: 1x4, two_pass: true, vector: 1}
  - <<: *entry
    targets: *all
    dtypes: {x: [f16, bf16, f32], y: [int8, fp8, fp8_fnuz]}
    fused_quant: optional_smooth
    block: *general
    exclude: *lacks_the_type
  - <<: *entry
    targets: *all
    dtypes: {x: *halves, gamma: f32, y: [int8, fp8, fp8_fnuz]}
    fused_quant: optional_smooth
    block: *general
    exclude: *lacks_the_type

  # A gamma_offset, an f32 residual, spans, a static scale, and y stored unquantised too.
  - targets: *all
    save_stats: optional
    fused_add: optional
    fast_division: true
    gamma_offset: true
    waves: 1x8
    tile: [1x4096, 1x8192]
    block:
      - {dtypes: *halves}
      - {dtypes: [bf16, {x: bf16, gamma: f32}], residual_dtype: f32}
      - {dtypes: {x: bf16, y: [int8, fp8, fp8_fnuz]}, quant_options: true}
      - {dtypes: {x: f16, y: [fp8, fp8_fnuz]}, quant_options: true}
    exclude: *lacks_the_type
  # Gemma 3 also normalises each head.
  - {targets: *all, gamma_offset: true, fast_division: true, tile: 4x512, waves: 4x1}
  # Their fallbacks take weights and a residual of any type.
  - <<: *entry
    targets: *all
    dtypes: {x: [f16, bf16, f32], gamma: any}
    residual_dtype: any
    gamma_offset: true
    block: {tile: 1x1024, waves: 1x4, two_pass: true, vector: 1}
  - <<: *entry
    targets: *all
    dtypes: {x: [f16, bf16, f32], gamma: any, y: [int8, fp8, fp8_fnuz]}
    residual_dtype: any
    gamma_offset: true
    fused_quant: optional_smooth
    quant_options: true
    block: {tile: 4x256, waves: 4x1, two_pass: true, vector: 1}
    exclude: *lacks_the_type
