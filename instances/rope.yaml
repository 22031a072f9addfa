# yaml-language-server: $schema=../docs/manifest.schema.json
#
# Positions and cos_sin may have any of their types.
version: 1
op: rope
instances:
  - targets: [gfx90a, gfx942, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250, sm_90a]
    dtypes: [f32, f16, bf16]
    block:
      - {threads: 128, runs: 1}
      - {threads: 256, vector: 1, runs: 1}
