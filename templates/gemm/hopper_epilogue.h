// The ways out of a warpgroup's registers: to C, to the workspace, or to the rest of the cluster.
#pragma once

#include "gemm/hopper_results.h"

namespace kdx::gemm {

// C as TMA sees it. TMA clips a box at the edge of its map, but not at the end of a group that
// shares the map with others.
struct OutputMap {
  const TensorMap* map;
  int first_row;
  bool shared;

  KDX_DEVICE bool takes(int end_row, int rows) const { return !shared || (map && end_row <= rows); }
};

// Each warp sends its 16 lines of X out a box at a time, through a ring of buffers of its own, so
// warps never wait for one another. With 16-byte vectors TMA does the writing, behind the next
// tile.
template <class I>
class StagedStore {
  using Tile = WarpgroupTile<I>;
  using C = typename I::C;
  static constexpr int kRowBytes = I::kStoreRowBytes, kBoxBytes = I::kStoreRows * kRowBytes;
  static constexpr int kBoxRows = I::kStoreRows, kBoxColumns = kRowBytes / sizeof(C);
  static constexpr int kBoxLinesY = I::kSwapped ? kBoxRows : kBoxColumns;
  static constexpr int kBuffers =
      I::kStagingBytes / (Ring<I>::kGroupWarps * I::kWaveGroups * kBoxBytes);
  static constexpr bool kByTma = I::kStoresByTma;

 public:
  KDX_DEVICE StagedStore(char* staging, u32 warp)
      : buffers_(staging + warp * kBuffers * kBoxBytes) {}

  KDX_DEVICE void store(const Arguments& args, const OutputMap& c, const Work& work,
                        const Tile& tile, const TileResults<I>& results) {
#pragma unroll
    for (int i = 0; i < Tile::kRepeatsX; ++i) {
      char* buffer;
      const auto send = [&](int first, bool whole) {
        const int x = tile.first_x + i * 64 + tile.warp * 16, y = tile.first_y + first;
        const int top = I::kSwapped ? y : x, left = I::kSwapped ? x : y;
        const int row = work.row + top, column = work.column + left;
        if (kByTma && whole && c.takes(row + kBoxRows, args.m)) {
          if (tile.lane == 0)
            tma_store(*c.map, {column, c.first_row + row, work.batch}, shared_address(buffer));
        } else {
          copy_out(buffer, args.c, work.batch, row, column, tile.rows(args, work) - top,
                   tile.columns(args, work) - left, tile.lane);
          if constexpr (kByTma) tma_store_commit();
        }
      };
#pragma unroll
      for (int first = 0; first < Tile::kLinesY; first += kBoxLinesY) {
        if (first >= tile.width) break;
        buffer = buffers_ + next_ * kBoxBytes;
        next_ = next_ + 1 == kBuffers ? 0 : next_ + 1;
        const auto run = results.template run<kBoxLinesY / 2>(i, first / 2);
        if constexpr (kByTma) tma_store_wait<kBuffers - 1>();
        __syncwarp();
        fill(buffer, run, tile.lane);
        if constexpr (kByTma) fence_async_proxy();
        __syncwarp();
        if (first + kBoxLinesY <= tile.width) send(first, /*whole=*/true);
      }
      // The last box of a narrowed tile would reach into the next tile.
      if (const int rest = u32(tile.width) % kBoxLinesY) send(tile.width - rest, /*whole=*/false);
    }
  }

  // Shared memory must outlive the copies that read it.
  KDX_DEVICE void drain() const {
    if constexpr (kByTma) tma_store_wait<0>();
  }

 private:
  static KDX_DEVICE void fill(char* buffer, const Pack<C, kBoxLinesY / 2>& run, u32 lane) {
    if constexpr (I::kSwapped) {
#pragma unroll
      for (int row = 0; row < kBoxRows; row += 16) {
        const u32 offset = (row + lane / 16 * 8 + lane % 8) * kRowBytes + lane / 8 % 2 * 16;
        stmatrix</*kTransposed=*/true>(shared_address(buffer) + swizzled<kRowBytes>(offset),
                                       run.template part<8>(row / 16).words);
      }
    } else if constexpr (sizeof(C) == 2) {
#pragma unroll
      for (int column = 0; column < kBoxColumns; column += 16) {
        const u32 offset = lane % 16 * kRowBytes + (column + lane / 16 * 8) * 2;
        stmatrix(shared_address(buffer) + swizzled<kRowBytes>(offset),
                 run.template part<8>(column / 16).words);
      }
    } else {
#pragma unroll
      for (int e = 0; e < kBoxColumns / 2; e += 2) {
        const u32 offset =
            (lane / 4 + e % 4 * 4) * kRowBytes + (e / 4 * 8 + lane % 4 * 2) * sizeof(C);
        run.template part<2>(e / 2).store(buffer + swizzled<kRowBytes>(offset));
      }
    }
  }

  // Lanes lie along the row, so that narrow stores still coalesce.
  static KDX_DEVICE void copy_out(const char* buffer, const Output& c, int batch, int row,
                                  int column, int rows, int columns, u32 lane) {
    constexpr int kAcross = least(kBoxColumns / I::kVectorC, 32), kDown = 32 / kAcross;
#pragma unroll
    for (int first = 0; first < kBoxColumns; first += kAcross * I::kVectorC) {
      const int x = first + lane % kAcross * I::kVectorC;
      if (x >= columns) continue;
      C* destination = output_at<I>(c, batch, row + lane / kAcross, column + x);
#pragma unroll
      for (int top = 0; top < kBoxRows; top += kDown, destination += kDown * c.row_stride) {
        const int y = top + lane / kAcross;
        const auto run =
            Pack<C, I::kVectorC>::load(buffer + swizzled<kRowBytes>(y * kRowBytes + x * sizeof(C)));
        if (y < rows) run.store(destination);
      }
    }
  }

  char* buffers_;
  u32 next_ = 0;
};

// The few rows of a small swapped tile go straight from registers.
template <class I>
struct DirectStore {
  using Tile = WarpgroupTile<I>;

  KDX_DEVICE DirectStore(char*, u32) {}
  KDX_DEVICE void drain() const {}

  KDX_DEVICE void store(const Arguments& args, const OutputMap&, const Work& work, const Tile& tile,
                        const TileResults<I>& results) {
#pragma unroll
    for (int i = 0; i < Tile::kRepeatsX; ++i) {
      const auto run = results.template run<Tile::kSums>(i, 0);
#pragma unroll
      for (int e = 0; e < Tile::kSums; ++e) {
        const int row = work.row + tile.row(i, e), column = work.column + tile.column(i, e);
        if (inside<I>(args, row, column) && e / 4 * 8 < tile.width) {
          *output_at<I>(args.c, work.batch, row, column) = run.get(e);
        }
      }
    }
  }
};

// Writes raw sums to `origin`, a row-major array, as far as `rows` and `columns` reach.
template <class I>
KDX_DEVICE void store_sums(const WarpgroupTile<I>& tile, typename I::Sum* origin, i64 pitch,
                           int rows, int columns) {
  constexpr int kRun = I::kSwapped ? 1 : 2;
  // In this order few addresses are live at once.
#pragma unroll
  for (int e = 0; e < tile.kSums; e += kRun) {
#pragma unroll
    for (int i = 0; i < tile.kRepeatsX; ++i) {
      const int row = tile.row(i, e), column = tile.column(i, e);
      Pack<typename I::Sum, kRun> run;
#pragma unroll
      for (int j = 0; j < kRun; ++j) run.set(j, tile.sums[i][e + j]);
      if (row < rows && column < columns) run.store(origin + row * pitch + column);
    }
  }
}

// With one block of a cluster for each slice of K, the slices meet in shared memory: no workspace
// and no second kernel. Each warp's part of the tile is finished in one of the blocks, which adds
// the other slices to its registers in a fixed order. Returns whether that is this one.
template <class I>
KDX_DEVICE bool sum_across_cluster(const Arguments& args, const Work& work, WarpgroupTile<I>& tile,
                                   u32 warp, char* shared) {
  using Tile = WarpgroupTile<I>;
  using Run = Pack<typename I::Sum, 4>;
  constexpr int kRuns = Tile::kRepeatsX * Tile::kSums / 4;
  static_assert(Ring<I>::kGroupWarps * kRuns * 32 * sizeof(Run) <= Ring<I>::kStaging);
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
  named_barrier<Ring<I>::kGroupWarps * 32>(1);
  if (has_rows && !finishes) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      if (!in_tile(run)) continue;
      Run sums;
#pragma unroll
      for (int i = 0; i < 4; ++i) sums.set(i, sums_of(run)[i]);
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
        // A branch holds up the next load. So there are few, and past the last slice, or past a
        // narrowed tile, it loads from this block.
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
