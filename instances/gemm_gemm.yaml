# yaml-language-server: $schema=../docs/manifest.schema.json
#
# Every layout of B0 and B1 gets two tiles. Each signature ends in a fallback that takes any shape,
# stride and address.
version: 1
op: gemm_gemm
instances:
  # CDNA.
  - targets: &cdna [gfx90a, gfx942, gfx950]
    dtypes: &halves [f16, bf16]
    layouts: &layouts [rcrr, rccr, rrrr, rrcr]
    block:
      - {tile: 128x128x32, tile_o: 128, waves: 2x2, wave_tile: 32x32x16}
      - {tile: 64x128x32, tile_o: 64, waves: 2x2, wave_tile: 32x32x16}
      - {tile: 64x64x32, tile_o: 64, waves: 2x2, wave_tile: 32x32x8, vector: 1}
  - targets: *cdna
    dtypes: f32
    layouts: *layouts
    block: {tile: 64x64x16, tile_o: 64, waves: 2x2, wave_tile: 32x32x8, vector: 1}

  # RDNA.
  - targets: &rdna [gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201]
    dtypes: *halves
    layouts: *layouts
    block:
      - {tile: 64x64x32, tile_o: 128, waves: 4x2, wave_tile: 16x16x16}
      - {tile: 64x64x32, tile_o: 64, waves: 2x2, wave_tile: 16x16x16}
      - {tile: 64x32x32, tile_o: 64, waves: 4x2, wave_tile: 16x16x16, vector: 1}

  # f32 by FMA, where no matrix instruction is exact.
  - targets: [gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201, gfx1250, sm_90a]
    dtypes: f32
    layouts: *layouts
    block: {tile: 64x32x16, tile_o: 64, waves: 4x2, wave_tile: 4x8x4, vector: 1}

  # Hopper. A tile as deep as K and as wide as O wastes nothing and makes S once.
  - targets: sm_90a
    dtypes: *halves
    layouts: *layouts
    block:
      - {tile: 128x128x64, tile_o: 64, waves: 2x1, wave_tile: 64x128x16}
      - {tile: 128x128x128, tile_o: 128, waves: 2x1, wave_tile: 64x128x16}
      - {tile: 64x64x32, tile_o: 64, waves: 4x2, wave_tile: 16x8x16, vector: 1}
  # A wide O, and an M too small to fill the card with tiles of 128 rows.
  - targets: sm_90a
    dtypes: *halves
    layouts: [rcrr, rccr]
    block:
      - {tile: 128x64x128, tile_o: 256, waves: 2x1, wave_tile: 64x64x16}
      - {tile: 64x128x128, tile_o: 128, waves: 1x1, wave_tile: 64x128x16}

  # gfx1250.
  - targets: gfx1250
    dtypes: *halves
    layouts: *layouts
    wave_tile: 16x16x32
    block:
      - {tile: 128x128x64, tile_o: 128, waves: 4x2}
      - {tile: 64x32x32, tile_o: 64, waves: 4x2, vector: 1}
