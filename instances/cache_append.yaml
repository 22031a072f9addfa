# yaml-language-server: $schema=../docs/manifest.schema.json
#
# The cache has the type of the new keys, or 8 bits.
version: 1
op: cache_append
instances:
  - &entry
    targets: [gfx90a, gfx942, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250, sm_90a]
    dtypes: [f16, bf16, {k: [f16, bf16], k_cache: [int8, fp8, fp8_fnuz]}]
    block:
      - {threads: 128, runs: 1}
      - &fallback {threads: 256, vector: 1, runs: 2}
    exclude:
      - {targets: [gfx90a, gfx942, gfx1100, gfx1101, gfx1102, gfx1151], dtypes: {k_cache: fp8}}
      - {targets: [gfx90a, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250, sm_90a], dtypes: {k_cache: fp8_fnuz}}
  - <<: *entry
    dtypes: [f16, bf16]
    block: {threads: 256, runs: 1}
  - <<: *entry
    dtypes: {k: [f16, bf16], k_cache: [int8, fp8, fp8_fnuz]}
    block: {threads: 256, vector: 16, runs: 1}
  - <<: *entry
    dtypes: f32
    block: *fallback
