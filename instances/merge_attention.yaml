# yaml-language-server: $schema=../docs/manifest.schema.json
version: 1
op: merge_attention
instances:
  - &entry
    targets: [gfx90a, gfx942, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250, sm_90a]
    dtypes: [f16, bf16]
    block:
      - {threads: 256, runs: 2}
      - &fallback {threads: 256, vector: 1, runs: 1}
  - <<: *entry
    dtypes: f32
    block: *fallback
