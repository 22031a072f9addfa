// The tile scheduler: from the number of a work item to its output tile and its split-K slice.
// Launchers include this too, and work out the Schedule on the host.
#pragma once

#include "tile/types.h"

namespace kdx::pipeline {

// The order of work. Split-K slices vary fastest. Tiles then go down a band of rows, column by
// column, so that the blocks running together share their operands in L2. A tile here is a
// cluster's.
struct Schedule {
  Divisor slices, tiles, band_tiles, band_rows, last_band_rows;
  u32 full_bands, tile_columns, items;
  u32 slice_k_tiles, longer_slices;
};

// What a cluster covers at once, and how those tiles are ordered and split along K.
struct Tiles {
  int rows, columns, depth, band_rows, k_batch;

  KDX_DEVICE Schedule schedule(int m, int n, int k, int batch) const {
    const u32 down = ceil_div(m, rows), across = ceil_div(n, columns), k_tiles = ceil_div(k, depth);
    if (down == 0 || across == 0) return {};
    const u32 band = least<u32>(band_rows, down);
    return {Divisor::of(k_batch),
            Divisor::of(down * across),
            Divisor::of(band * across),
            Divisor::of(band),
            Divisor::of(most(down % band, 1u)),
            down / band,
            across,
            down * across * batch * k_batch,
            k_tiles / k_batch,
            k_tiles % k_batch};
  }
};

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

// A schedule may have more tiles across than `n` columns need, to give idle compute units work. The
// last ones are then half as wide. This moves `work` to its place, and returns its width.
template <int kColumns>
KDX_DEVICE int halve_last_tiles(const Schedule& schedule, int n, Work& work) {
  const int whole = ceil_div<u32>(n, kColumns / 2) - schedule.tile_columns;
  const int past = work.column - whole * kColumns;
  if (past < 0) return kColumns;
  work.column -= past / 2;
  return kColumns / 2;
}

// MI300 and MI350 deal consecutive blocks to different XCDs (chiplets), each with its own L2. This
// remapping gives each XCD one run of neighbouring items instead.
template <u32 kXcds>
KDX_DEVICE u32 item_of_block(u32 block, u32 items) {
  const u32 xcd = block % kXcds;
  return xcd * (items / kXcds) + least(xcd, items % kXcds) + block / kXcds;
}

}  // namespace kdx::pipeline
