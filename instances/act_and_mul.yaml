# yaml-language-server: $schema=../docs/manifest.schema.json
#
# Every instance takes every activation and span. The large blocks hold a long row whole.
version: 1
op: act_and_mul
instances:
  - targets: &all [gfx90a, gfx942, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250, sm_90a]
    dtypes: [f32, f16, bf16]
    block:
      - {threads: [128, 512], runs: 1}
      - {threads: 256, vector: 1, runs: 1}
  - &quantized
    targets: *all
    dtypes: {x: [f16, bf16], out: [int8, fp8, fp8_fnuz]}
    block:
      - {threads: 128, runs: 1}
      - {threads: 256, runs: 2}
      - {threads: 256, vector: 16, runs: 1}
      - {threads: 512, vector: 16, runs: 2}
    exclude:
      - {targets: [gfx90a, gfx942, gfx1100, gfx1101, gfx1102, gfx1151], dtypes: {out: fp8}}
      - {targets: [gfx90a, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250, sm_90a], dtypes: {out: fp8_fnuz}}
  - <<: *quantized
    dtypes: {x: [f32, f16, bf16], out: [int8, fp8, fp8_fnuz]}
    block: {threads: 256, vector: 1, runs: 1}
