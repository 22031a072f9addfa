# What can be declared, beyond what ships. Tests take a subset of it.
version: 1
op: fused_moe
instances:
  - targets: gfx950
    dtypes: {a: f16, g: int8, d: f16, acc: f32, o: f32, a_scale: f16, g_scale: bf16, d_scale: f32,
             y_smooth_scale: f16, topk_weight: bf16, index: int64}
    activation: gelu
    pad_h: false
    pad_i: false
    block: {tile: 32x128x32, waves: 1x2, wave_tile: 32x32x16, down_tile: 32x32x64, down_waves: 2x1,
            down_wave_tile: 16x16x32, pipeline: on_chip, vector: {a: 2, g: 4, d: 2, o: 2}}
  - targets: gfx942
    dtypes: fp8_fnuz
    scales: block
    shuffled: true
    gpt_oss: true
    block: {tile: 16x256x128, down_tile: 16x64x128, waves: 1x4, wave_tile: 16x16x32, pipeline: on_chip}
  - targets: sm_90a
    dtypes: int8
    scales: block
    gate_only: true
    block: {tile: 128x128x128, waves: 2x1, wave_tile: 64x128x32}
  - targets: sm_90a
    dtypes: f16
    gpt_oss: true
    block: {tile: 24x64x64, waves: 1x1, wave_tile: 24x64x16}
  - targets: gfx1201
    dtypes: int8
    gate_only: true
    atomic: true
    pad_h: false
    transposed: true
    block: {tile: 48x32x32, waves: 1x2, wave_tile: 16x16x16, down_tile: 48x64x64, down_waves: 1x4,
            stages: 1}
  - targets: sm_90a
    dtypes: {a: f16, o: f32, index: int64, topk_weight: f16, g_scale: bf16}
    activation: gelu
    pad_h: false
    pad_i: false
    block: {tile: 24x128x64, waves: 1x1, wave_tile: 8x64x16, down_tile: 24x128x128, down_waves: 1x2,
            down_wave_tile: 24x64x16, vector: {o: 1}, cluster: 2x1}
  - targets: sm_90a
    dtypes: int8
    scales: block
    gate_only: true
    atomic: true
    block: {tile: 32x64x128, waves: 1x1, wave_tile: 32x64x32, wave_groups: 2, stages: 2}
  - targets: gfx1201
    dtypes: {a: f16, g: fp8}
    packed: true
    gate_only: true
    block: {tile: 16x32x64, waves: 1x2, wave_tile: 16x16x64, wave_groups: 2, pipeline: skinny}
  - targets: sm_90a
    gpt_oss: true
    dtypes: {a: bf16, g: int4}
    block:
      - {tile: 16x32x128, waves: 1x1, wave_tile: 16x8x128, wave_groups: 4, pipeline: skinny}
      - {tile: 32x256x128, down_tile: 32x128x128, waves: 1x2, wave_tile: 32x64x16}
      - {tile: 48x128x64, waves: 1x2, wave_tile: 24x64x16}
      - {tile: 8x64x64, waves: 1x1, wave_tile: 8x64x16, stages: 2, down_stages: 3, wave_groups: 2,
         down_wave_groups: 1}
