# yaml-language-server: $schema=../docs/manifest.schema.json
#
# A gate with an up projection gets a ladder of tiles; the other signatures get one rung of it. Each
# ends in a fallback that takes any shape, stride and address. The small tensors' types and the
# activation are left to the call.
version: 1
op: fused_moe
instances:
  # CDNA.
  - targets: &cdna [gfx90a, gfx942, gfx950]
    dtypes: &halves [f16, bf16]
    block:
      - {tile: 16x64x128, waves: 1x4, wave_tile: 16x16x32}
      - {tile: 128x128x64, waves: 2x2, wave_tile: 32x32x16}
      - &on_chip {tile: 32x256x64, down_tile: 32x128x64, waves: 1x4, wave_tile: 32x32x16, pipeline: on_chip}
  - targets: *cdna
    dtypes: bf16
    atomic: true
    block: *on_chip
  - targets: *cdna
    dtypes: &bytes [int8, fp8, fp8_fnuz]
    block:
      - {tile: 16x64x256, waves: 1x4, wave_tile: 16x16x64}
      - {tile: 128x128x128, waves: 2x2, wave_tile: 32x32x64}
      - {tile: 16x512x64, down_tile: 16x128x128, waves: 1x8, wave_tile: 16x16x64, pipeline: on_chip}
    exclude: &lacks_the_type
      - {targets: [gfx90a, gfx942, gfx1100, gfx1101, gfx1102, gfx1151], dtypes: {g: fp8}}
      - targets: [gfx90a, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, sm_90a]
        dtypes: {g: fp8_fnuz}
  - targets: *cdna
    dtypes: [fp8, fp8_fnuz]
    scales: block
    block: {tile: 16x64x128, waves: 1x4, wave_tile: 16x16x64}
    exclude: *lacks_the_type
  # Block scales in f32, as DeepSeek's are, need no conversion. With I in whole blocks, a tile has
  # one scale for its gate and one for its up projection. The same tile then follows for the rest.
  - targets: gfx942
    scales: block
    tile: 128x128x128
    waves: 4x2
    wave_tile: 16x16x64
    block: &scale_types
      - {dtypes: {a: [fp8, fp8_fnuz], a_scale: f32, g_scale: f32, d_scale: f32}, pad_i: false}
      - {dtypes: [fp8, fp8_fnuz]}
    exclude: *lacks_the_type
  - targets: gfx950
    scales: block
    tile: 128x128x128
    waves: 4x2
    wave_tile: 16x16x128
    block: *scale_types
    exclude: *lacks_the_type
  # Between that and decoding. Few waves, so that each has many MFMAs for a tile's other work.
  # On gfx942 a second stage would leave no room for a second block.
  - dtypes: [fp8, fp8_fnuz]
    scales: block
    wave_tile: 16x16x128
    block:
      - {targets: gfx942, tile: 64x128x128, waves: 2x2, stages: 1, down_stages: 1}
      - {targets: gfx950, tile: 64x128x128, waves: 2x2}
      - {targets: [gfx942, gfx950], tile: 32x64x128, waves: 1x1, wave_groups: 4, down_wave_groups: 2,
         pipeline: skinny}
    exclude: *lacks_the_type
  # Decoding, with weights that go straight to registers.
  - targets: *cdna
    dtypes: *halves
    shuffled: [false, true]
    block: {tile: 16x32x64, waves: 1x1, wave_tile: 16x16x32, wave_groups: 8, pipeline: skinny,
            down_tile: 16x64x64, down_wave_groups: 4}
  - targets: *cdna
    dtypes: *bytes
    shuffled: [false, true]
    block: &skinny {tile: 16x32x128, waves: 1x1, wave_tile: 16x16x128, wave_groups: 8, pipeline: skinny,
                    down_tile: 16x64x128, down_wave_groups: 2}
    exclude: *lacks_the_type
  - targets: *cdna
    scales: block
    <<: *skinny
    block: *scale_types
    exclude: *lacks_the_type

  # RDNA.
  - targets: &rdna [gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201]
    dtypes: *halves
    block:
      - {tile: 16x64x64, waves: 1x4, wave_tile: 16x16x16}
      - {tile: 16x256x32, down_tile: 16x128x64, waves: 1x8, wave_tile: 16x16x16, pipeline: on_chip}

  # Every signature, on AMD. CDNA's 8-bit fragments must be 64 deep to avoid bank conflicts.
  - targets: &amd [gfx90a, gfx942, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201]
    dtypes: [f16, bf16, int8, fp8, fp8_fnuz]
    gate_only: [false, true]
    shuffled: [false, true]
    block:
      - {tile: 64x128x64, waves: 2x4, wave_tile: [16x16x32, 16x16x64]}
      - &amd_fallback {tile: 32x32x32, waves: 2x2, wave_tile: 16x16x32, vector: 1}
    exclude:
      - {targets: *cdna, dtypes: *bytes, tile: 64x128x64, wave_tile: 16x16x32}
      - {targets: *cdna, dtypes: *halves, wave_tile: 16x16x64}
      - {targets: *rdna, wave_tile: 16x16x64}
      - {gate_only: true, shuffled: true}
      - {targets: [gfx90a, gfx942, gfx1100, gfx1101, gfx1102, gfx1151], dtypes: {g: fp8}}
      - targets: [gfx90a, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201]
        dtypes: {g: fp8_fnuz}
  - targets: *cdna
    dtypes: &block_scaled [fp8, fp8_fnuz, {a: bf16, g: [fp8, fp8_fnuz]}]
    scales: block
    block: &cdna_by_block
      - {tile: 64x64x128, waves: 2x4, wave_tile: 16x16x64}
      - {tile: 32x64x128, waves: 2x4, wave_tile: 16x16x32, vector: 1}
    exclude: *lacks_the_type
  - targets: *rdna
    dtypes: *block_scaled
    scales: block
    block: &rdna_by_block
      - {tile: 64x64x128, waves: 2x4, wave_tile: 16x16x32}
      - {tile: 64x64x128, waves: 4x4, wave_tile: 16x16x32, vector: 1}
    exclude: *lacks_the_type
  - {targets: *cdna, dtypes: *bytes, y_span: block, block: *cdna_by_block, exclude: *lacks_the_type}
  - {targets: *rdna, dtypes: *bytes, y_span: block, block: *rdna_by_block, exclude: *lacks_the_type}
  - targets: *amd
    dtypes: {a: [int8, fp8, fp8_fnuz], o: f16}
    block: *amd_fallback
    exclude: *lacks_the_type
  - targets: *cdna
    dtypes: f32
    block: {tile: 32x32x32, waves: 2x2, wave_tile: 16x16x4, vector: 1}
  - targets: [gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250, sm_90a]
    dtypes: f32
    block: {tile: 16x32x32, waves: 2x2, wave_tile: 4x8x4, vector: 1}

  # Hopper. A wgmma tile's M is the most tokens that it holds, and it pays only for those it has.
  # Vectors of four for o give the combine kernel twice the threads. With few tokens, the product
  # that has few columns needs narrow tiles to keep the SMs busy, and the other wide ones.
  - targets: sm_90a
    dtypes: *halves
    vector: {o: 4}
    block:
      - {tile: 16x128x128, down_tile: 16x64x256, waves: 1x1, wave_tile: 16x64x16}
      - {tile: 16x64x256, down_tile: 16x256x64, waves: 1x1, down_waves: 1x2, wave_tile: 16x64x16}
      - {tile: 160x128x64, waves: 1x1, wave_tile: 16x64x16, wave_groups: 2, cluster: 2x1}
      - {tile: 160x256x64, waves: 1x2, wave_tile: 32x64x16}
  - targets: sm_90a
    dtypes: *halves
    block: {tile: 16x256x32, waves: 1x8, wave_tile: 16x8x32, pipeline: on_chip}
  - targets: sm_90a
    dtypes: *halves
    gate_only: [false, true]
    vector: {o: 4}
    block:
      - {tile: 48x128x128, waves: 1x1, wave_tile: 16x64x16}
      - {tile: 192x256x64, waves: 1x2, wave_tile: 16x64x16, cluster: 2x1}
  - targets: sm_90a
    dtypes: bf16
    atomic: true
    block: {tile: 48x128x128, waves: 1x1, wave_tile: 16x64x16}
  - targets: sm_90a
    dtypes: [int8, fp8]
    block: {tile: 32x128x256, waves: 1x1, wave_tile: 16x64x32}
  - targets: sm_90a
    dtypes: int8
    gate_only: [false, true]
    block: {tile: 192x256x128, waves: 1x2, wave_tile: 32x64x32, cluster: 2x1}
  - targets: sm_90a
    dtypes: fp8
    gate_only: [false, true]
    block: {tile: 112x256x128, waves: 1x2, wave_tile: 16x64x32, cluster: 2x1}
  - targets: sm_90a
    dtypes: fp8
    scales: block
    vector: {o: 4}
    block:
      - {tile: 16x128x256, down_tile: 16x64x512, waves: 1x1, wave_tile: 16x64x32}
      - {tile: 48x128x256, down_tile: 48x256x128, waves: 1x1, down_waves: 1x2, wave_tile: 16x64x32}
      - {tile: 32x256x128, waves: 1x2, wave_tile: 16x64x32}
      - {tile: 64x256x128, waves: 1x2, wave_tile: 16x64x32, cluster: 2x1}
      - {tile: 128x256x128, waves: 2x1, wave_tile: 64x128x32, cluster: [1x1, 2x1]}
  - targets: sm_90a
    dtypes: [int8, fp8]
    y_span: block
    block:
      - {tile: 96x256x128, waves: 1x2, wave_tile: 32x64x32}
      - &hopper_by_block {tile: 32x32x128, waves: 2x4, wave_tile: 16x8x32, vector: 1}
  # What wgmma does not take runs on mma.sync.
  - targets: sm_90a
    dtypes: &hopper_inputs [f16, bf16, int8, fp8]
    shuffled: true
    block: {tile: 64x128x64, waves: 2x4, wave_tile: 16x8x32}
  - targets: sm_90a
    dtypes: *hopper_inputs
    gate_only: [false, true]
    shuffled: [false, true]
    block: &hopper_fallback {tile: 32x32x32, waves: 2x2, wave_tile: 16x8x32, vector: 1}
    exclude: {gate_only: true, shuffled: true}
  - targets: sm_90a
    dtypes: {a: [int8, fp8], o: f16}
    block: *hopper_fallback
  - targets: sm_90a
    dtypes: {a: bf16, g: fp8}
    scales: block
    block: {tile: 32x64x128, waves: 2x4, wave_tile: 16x8x32}
  - targets: sm_90a
    dtypes: [fp8, {a: bf16, g: fp8}]
    scales: block
    block: *hopper_by_block

  # Shuffled weights with a gate alone, which is the default of Composable Kernel's example.
  - targets: *amd
    dtypes: [f16, bf16, int8, fp8, fp8_fnuz]
    gate_only: true
    shuffled: true
    block: *amd_fallback
    exclude: *lacks_the_type
  - targets: *cdna
    dtypes: bf16
    gate_only: true
    shuffled: true
    block: &vectors {tile: 64x128x64, waves: 2x4, wave_tile: 16x16x32}
  - {targets: sm_90a, dtypes: *hopper_inputs, gate_only: true, shuffled: true, block: *hopper_fallback}

  # Shuffled weights with block scales, as AITER keeps DeepSeek's.
  - targets: *cdna
    dtypes: {a: [fp8, fp8_fnuz], a_scale: f32, g_scale: f32, d_scale: f32}
    scales: block
    shuffled: true
    pad_i: false
    block: [*skinny, {tile: 128x128x128, waves: 4x2, wave_tile: 16x16x64}]
    exclude: *lacks_the_type
  - targets: *cdna
    dtypes: [fp8, fp8_fnuz]
    scales: block
    shuffled: true
    block: {tile: 32x64x128, waves: 2x4, wave_tile: 16x16x32, vector: 1}
    exclude: *lacks_the_type
  - targets: [gfx1200, gfx1201]
    dtypes: fp8
    scales: block
    shuffled: true
    block: {tile: 64x64x128, waves: 4x4, wave_tile: 16x16x32, vector: 1}
  - {targets: sm_90a, dtypes: fp8, scales: block, shuffled: true, block: *hopper_by_block}

  # bf16 tokens, and fp8 weights with a scale for each channel.
  - targets: *cdna
    dtypes: {a: bf16, g: [fp8, fp8_fnuz]}
    block: [*vectors, *amd_fallback]
    exclude: *lacks_the_type
  - {targets: [gfx1200, gfx1201], dtypes: {a: bf16, g: fp8}, block: *amd_fallback}
  - targets: sm_90a
    dtypes: {a: bf16, g: fp8}
    block: [{tile: 64x128x64, waves: 2x4, wave_tile: 16x8x32}, *hopper_fallback]
  # gpt-oss's biases, interleaved rows and activation; and weights stored as [E,H,2I] and [E,I,H],
  # as transformers holds those of gpt-oss and Llama 4.
  - targets: *amd
    dtypes: *halves
    gpt_oss: true
    transposed: [false, true]
    block: {tile: 64x128x64, waves: 2x4, wave_tile: 16x16x32}
  - targets: *cdna
    gpt_oss: true
    block: {tile: 16x64x128, waves: 1x4, wave_tile: 16x16x32}
  - targets: *amd
    dtypes: [f16, bf16, int8, fp8, fp8_fnuz]
    gpt_oss: true
    block: *amd_fallback
    exclude: *lacks_the_type
  - targets: sm_90a
    gpt_oss: true
    block:
      - {tile: 48x128x128, waves: 1x1, wave_tile: 16x64x16, dtypes: *halves}
      - {tile: 192x256x64, waves: 1x2, wave_tile: 16x64x16, cluster: 2x1}
      - {tile: 64x128x64, waves: 2x4, wave_tile: 16x8x32, dtypes: *halves, transposed: true}
      - {<<: *hopper_fallback, dtypes: *hopper_inputs}

  # gfx1250. It has every signature that RDNA 4 has, most of them as fallbacks.
  - targets: gfx1250
    dtypes: *halves
    wave_tile: 16x16x32
    block:
      - {tile: 16x64x128, waves: 1x4}
      - {tile: 64x128x64, waves: 2x4, gpt_oss: true, transposed: [false, true]}
  - targets: gfx1250
    dtypes: [int8, fp8]
    block: {tile: 64x128x128, waves: 2x4, wave_tile: 16x16x64}
  - targets: gfx1250
    dtypes: fp8
    scales: block
    shuffled: [false, true]
    block: {tile: 64x128x128, waves: 2x4, wave_tile: 16x16x64}
  - targets: gfx1250
    tile: 32x32x64
    waves: 2x2
    wave_tile: 16x16x64
    vector: 1
    block:
      - {dtypes: [f16, bf16, int8, fp8], gate_only: [false, true], shuffled: [false, true]}
      - {dtypes: [f16, bf16, int8, fp8], gpt_oss: true}
      - {dtypes: [{a: [int8, fp8], o: f16}, {a: bf16, g: fp8}]}
  - targets: gfx1250
    tile: 32x64x128
    waves: 2x4
    wave_tile: 16x16x64
    vector: 1
    block:
      - {dtypes: fp8, scales: block, shuffled: [false, true]}
      - {dtypes: {a: bf16, g: fp8}, scales: block}
      - {dtypes: [int8, fp8], y_span: block}
