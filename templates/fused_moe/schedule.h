// From the number of a work item to its expert, its rows and its columns.
#pragma once

#include "fused_moe/arguments.h"

namespace kdx::moe {

struct Work {
  u32 expert, first_row, column_tile;
  int rows;
  // Whether no other tile of the band reads the same weights.
  bool is_alone;

  // The sorted row that stands in for a row of the tile, which may lie past its last.
  KDX_DEVICE u32 nearest(int row) const { return first_row + most(least(row, rows - 1), 0); }
};

// A band's items go down its row tiles, column by column. It deals its rows out evenly, in steps of
// kRowStep, to the kBlocks blocks of each tile. `band` is that of tile item / column_tiles.
template <u32 kBlockRows, u32 kRowStep = kBlockRows, u32 kBlocks = 1>
KDX_DEVICE Work work_at(const Band& band, u32 item, u32 column_tiles, u32 rank = 0) {
  const u32 tiles = ceil_div(band.rows, kBlockRows * kBlocks),
            steps = ceil_div(band.rows, kRowStep);
  const u32 within = item - band.first_tile * column_tiles, share = within % tiles * kBlocks + rank;
  const auto start = [&](u32 of) { return of * steps / (tiles * kBlocks) * kRowStep; };
  return {band.expert, band.first_row + start(share), within / tiles,
          int(least(start(share + 1), band.rows) - start(share)), tiles == 1};
}

}  // namespace kdx::moe
