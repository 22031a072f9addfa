# yaml-language-server: $schema=../docs/manifest.schema.json
#
# An instance takes any strides, and up to its number of experts.
version: 1
op: topk_routing
instances:
  - targets: [gfx90a, gfx942, gfx950, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250, sm_90a]
    dtypes: [f32, f16, bf16]
    threads: 128
    experts: [128, 256, 512, 1024]
