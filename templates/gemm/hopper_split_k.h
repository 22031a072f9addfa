// Split-K on Hopper: the two ways in which the slices' sums come together.
#pragma once

#include "gemm/hopper_epilogue.h"

namespace kdx::gemm {

// A sum on its way to a vector store. Such a store needs aligned registers, which would put each
// promoted sum in the register bank of its partial sum, and so slow the main loop's FMAs.
// ptxas cannot drop this addition, so only its result is aligned.
template <class I>
KDX_DEVICE typename I::Sum copy_of(typename I::Sum sum) {
  return I::kPromotes ? sum + 0 : sum;
}

// Through the workspace: writes this slice's raw sums, for the kernel of reduce.h to add up.
template <class I>
KDX_DEVICE void store_partial_sums(const Arguments& args, const Work& work,
                                   const WarpgroupTile<I>& tile) {
  typename I::Sum* origin = partial_at<I>(args, work.slice, work.batch, work.row, work.column);
  const i64 pitch = args.partials_pitch;
  const int rows = rows_inside(args, work, tile), columns = columns_inside(args, work, tile);
  constexpr int kRun = I::kSwapped ? 1 : 2;
  // In this order few addresses are live at once.
#pragma unroll
  for (int e = 0; e < tile.kSums; e += kRun) {
#pragma unroll
    for (int i = 0; i < tile.kRepeatsX; ++i) {
      const int row = tile.row(i, e), column = tile.column(i, e);
      Pack<typename I::Sum, kRun> run;
#pragma unroll
      for (int j = 0; j < kRun; ++j) run.set(j, copy_of<I>(tile.sums[i][e + j]));
      if (row < rows && column < columns) run.store(origin + row * pitch + column);
    }
  }
}

// Through distributed shared memory, with a block of the cluster for each slice: no workspace and
// no second kernel. Each warp's part of the tile is finished in one of the blocks, which adds the
// other slices to its registers in a fixed order. Returns whether that is this block.
template <class I>
KDX_DEVICE bool sum_across_cluster(const Arguments& args, const Work& work, WarpgroupTile<I>& tile,
                                   u32 warp, char* shared) {
  using Tile = WarpgroupTile<I>;
  using Run = Pack<typename I::Sum, 4>;
  constexpr int kRuns = Tile::kRepeatsX * Tile::kSums / 4;
  static_assert(ProductStages<I>::kGroupWarps * kRuns * 32 * sizeof(Run) <=
                ProductStages<I>::kStaging);
  const u32 slices = args.schedule.slices.value;
  const bool has_rows =
      work.row + tile.row(0, 0) - int(I::kSwapped ? tile.lane % 4 * 2 : tile.lane / 4) < args.m;
  const bool finishes = warp % slices == work.slice;
  char* own = shared + (warp * kRuns * 32 + tile.lane) * sizeof(Run);
  const auto sums_of = [&](int run) {
    return tile.sums[run * 4 / Tile::kSums] + run * 4 % Tile::kSums;
  };

  const auto in_tile = [&](int run) { return run * 4 % Tile::kSums * 2 < tile.width; };

  // The sums overwrite the stages, which another warp may still be reading.
  named_barrier<ProductStages<I>::kGroupWarps * 32>(1);
  if (has_rows && !finishes) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      if (!in_tile(run)) continue;
      Run sums;
#pragma unroll
      for (int i = 0; i < 4; ++i) sums.set(i, copy_of<I>(sums_of(run)[i]));
      sums.store(own + run * 32 * sizeof(Run));
    }
  }
  cluster_barrier();
  if (!has_rows || !finishes) return false;

  // Loads from another block are slow to return, so a small tile asks for several slices at once.
  constexpr int kTogether = least(most(16 / kRuns, 1), I::kClusterSlices - 1);
  const u32 local = map_shared_rank(shared_address(own), work.slice);
#pragma unroll 1
  for (u32 first = 1; first < slices; first += kTogether) {
#pragma unroll
    for (u32 i = 0; i < kTogether; ++i) {
      const u32 rank = work.slice + first + i;
      const u32 address = map_shared_rank(shared_address(own), first + i >= slices ? work.slice
                                                               : rank < slices     ? rank
                                                                                   : rank - slices);
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        // A branch would hold up the next load. So a load past the last slice, or past a narrowed
        // tile, is not skipped: it reads this block's own memory instead.
        if (!in_tile(run / 16 * 16) && Tile::kRepeatsX == 1) break;
        const Run part = load_from_cluster<typename I::Sum>((in_tile(run) ? address : local) +
                                                            run * 32 * sizeof(Run));
        add_to(sums_of(run), i == 0 || first + i < slices ? part : Run{});
      }
    }
  }
  return true;
}

}  // namespace kdx::gemm
