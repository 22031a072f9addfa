// From the number of a work item to its output tile and its slice of K.
#pragma once

#include "gemm/arguments.h"

namespace kdx::gemm {

struct Work {
  int batch, slice;
  int row, column;  // of the tile's first element
  int first_k_tile, k_tiles;
};

KDX_DEVICE Work work_at(const Schedule& schedule, u32 item, int tile_rows, int tile_columns) {
  const u32 slice = schedule.slices.split(item);
  u32 band = schedule.tiles.split(item);
  u32 column = schedule.band_tiles.split(band);
  const Divisor rows = band < schedule.full_bands ? schedule.band_rows : schedule.last_band_rows;
  const u32 row = band * schedule.band_rows.value + rows.split(column);
  // Odd bands run backwards, starting on the columns of B that are still in L2.
  if (band % 2) column = schedule.tile_columns - 1 - column;

  Work work;
  work.batch = item;
  work.slice = slice;
  work.row = row * tile_rows;
  work.column = column * tile_columns;
  work.first_k_tile = slice * schedule.slice_k_tiles + least(slice, schedule.longer_slices);
  work.k_tiles = schedule.slice_k_tiles + (slice < schedule.longer_slices);
  return work;
}

// The hardware deals consecutive blocks to different chiplets, each with an L2 of its own. This
// undoes that, and gives each chiplet one run of neighbouring items.
template <u32 kChiplets>
KDX_DEVICE u32 item_of_block(u32 block, u32 items) {
  const u32 chiplet = block % kChiplets;
  return chiplet * (items / kChiplets) + least(chiplet, items % kChiplets) + block / kChiplets;
}

}  // namespace kdx::gemm
