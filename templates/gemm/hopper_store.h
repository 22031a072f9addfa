// Stores a warpgroup's finished tile to C: through shared memory, or straight from registers.
#pragma once

#include "gemm/hopper_epilogue.h"
#include "pipeline/hopper/store_buffers.h"

namespace kdx::gemm {

// C as TMA sees it. TMA clips a box at the edge of its map, but not at the end of a group that
// shares the map with others.
struct OutputMap {
  const TensorMap* map;
  int first_row;
  bool shared;

  KDX_DEVICE bool takes(int end_row, int rows) const { return !shared || (map && end_row <= rows); }
};

// Each warp passes its 16 lines of X through shared memory, a box at a time. With 16-byte vectors
// TMA stores the box. Otherwise, and for a box that TMA would not clip, the warp copies it out.
template <class I>
class StagedStore {
  using Tile = WarpgroupTile<I>;
  using C = typename I::C;
  static constexpr int kRowBytes = I::kStoreRowBytes;
  static constexpr int kBoxRows = I::kStoreRows, kBoxColumns = elements_in<C>(kRowBytes);
  static constexpr int kBoxLinesY = I::kSwapped ? kBoxRows : kBoxColumns;
  static constexpr int kWarps = ProductStages<I>::kGroupWarps * I::kWaveGroups;
  static constexpr bool kByTma = I::kStoresByTma;
  // Lines here are C's, of which a gated tile has half as many as it has of B.
  static constexpr int kParts = I::kParts;
  static_assert(kParts == 1 || !I::kSwapped);

 public:
  KDX_DEVICE StagedStore(char* staging, u32 warp) : buffers_(staging, warp) {}

  KDX_DEVICE void store(const Arguments& args, const OutputMap& c, const Work& work,
                        const Tile& tile, const TileEpilogue<I>& epilogue) {
    const int width = tile.width / kParts;
#pragma unroll
    for (int i = 0; i < Tile::kRepeatsX; ++i) {
      const auto send = [&](int first, bool whole) {
        const char* buffer = buffers_.last();
        const int x = tile.first_x + i * 64 + tile.warp * 16, y = tile.first_y / kParts + first;
        const int top = I::kSwapped ? y : x, left = I::kSwapped ? x : y;
        const int row = work.row + top, column = work.column / kParts + left;
        if (kByTma && whole && c.takes(row + kBoxRows, args.m)) {
          if (tile.lane == 0)
            tma_store(*c.map, {column, c.first_row + row, work.batch}, shared_address(buffer));
        } else {
          copy_out(buffer, args.c, work.batch, row, column, rows_inside(args, work, tile) - top,
                   columns_inside(args, work, tile) / kParts - left, tile.lane);
          if constexpr (kByTma) tma_store_commit();
        }
      };
#pragma unroll
      for (int first = 0; first < Tile::kLinesY / kParts; first += kBoxLinesY) {
        if (first >= width) break;
        buffers_.template put<I::kSwapped>(epilogue.template run<kBoxLinesY / 2>(i, first / 2),
                                           tile.lane);
        if (first + kBoxLinesY <= width) send(first, /*whole=*/true);
      }
      // The last box of a narrowed tile would reach into the next tile.
      if (const int rest = u32(width) % kBoxLinesY) send(width - rest, /*whole=*/false);
    }
  }

  KDX_DEVICE void drain() const { buffers_.drain(); }

 private:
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
        const auto run = Pack<C, I::kVectorC>::load(
            buffer + swizzled<kRowBytes>(y * kRowBytes + bytes_of<C>(x)));
        if (y < rows) run.store(destination);
      }
    }
  }

  StoreBuffers<C, kBoxRows, kRowBytes, kWarps, I::kStagingBytes, kByTma> buffers_;
};

// The few rows of a small swapped tile go straight from registers.
template <class I>
struct DirectStore {
  using Tile = WarpgroupTile<I>;

  KDX_DEVICE DirectStore(char*, u32) {}
  KDX_DEVICE void drain() const {}

  KDX_DEVICE void store(const Arguments& args, const OutputMap&, const Work& work, const Tile& tile,
                        const TileEpilogue<I>& epilogue) {
#pragma unroll
    for (int i = 0; i < Tile::kRepeatsX; ++i) {
      const auto run = epilogue.template run<Tile::kSums / I::kParts>(i, 0);
#pragma unroll
      for (int result = 0; result < Tile::kSums / I::kParts; ++result) {
        // The sum that it was made from; if gated, the gate's.
        const int e = LineTurns<I::kParts, 2>::line(result, 0);
        const int row = work.row + tile.row(i, e), column = work.column + tile.column(i, e);
        if (inside<I>(args, row, column) && e / 4 * 8 < tile.width) {
          *output_at<I>(args.c, work.batch, row, I::Turns::result(column)) = run.get(result);
        }
      }
    }
  }
};

}  // namespace kdx::gemm
