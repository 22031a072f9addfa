// The ways out of a warpgroup's registers: to C, to the workspace, or to the rest of the cluster.
#pragma once

#include "gemm/epilogue.h"
#include "gemm/hopper_loop.h"

namespace kdx::gemm {

// The bias of a warpgroup's columns. It is loaded before the main loop, which hides the wait.
// Unswapped, each lane keeps every 32nd column and hands it round by shuffle.
template <class I>
class TileBias {
  using Tile = WarpgroupTile<I>;
  static constexpr int kCount = I::kSwapped ? Tile::kRepeatsX * 2 : ceil_div(Tile::kLinesY, 32);

 public:
  KDX_DEVICE TileBias(const Arguments& args, const Work& work, const Tile& tile) {
    if (!I::kEpilogue || !args.epilogue.bias) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int column =
          I::kSwapped ? tile.line_x(i / 2, i % 2 * 2) : tile.first_y + i * 32 + tile.lane;
      const i64 index = least(work.column + column, args.n - 1) * args.epilogue.bias_stride;
      bits_[i] = load_bits(args.epilogue.bias, index, args.epilogue.bias_type);
    }
  }

  KDX_DEVICE void add_to(Tile& tile, DataType type) const {
    float bias[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) bias[i] = widen_bits(bits_[i], type);
#pragma unroll
    for (int e = 0; e < Tile::kSums; ++e) {
      if constexpr (I::kSwapped) {
#pragma unroll
        for (int i = 0; i < Tile::kRepeatsX; ++i) tile.sums[i][e] += bias[i * 2 + e / 2 % 2];
      } else if (e % 4 < 2) {
        const float value =
            __shfl_sync(~0u, bias[e / 16], e / 4 % 4 * 8 + tile.lane % 4 * 2 + e % 2);
#pragma unroll
        for (int i = 0; i < Tile::kRepeatsX; ++i) {
          tile.sums[i][e] += value;
          tile.sums[i][e + 2] += value;
        }
      }
    }
  }

 private:
  u32 bits_[kCount] = {};
};

// A run of a lane's sums, activated. Runs are short so that few extra registers are live.
template <class I, int N>
struct Activated {
  float values[N];

  KDX_DEVICE Activated(const float* sums, Activation activation) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = sums[i];
    // Unlikely, so that its long code lies apart and a plain GEMM never fetches it.
    if (I::kEpilogue && __builtin_expect(activation != Activation::kNone, 0))
      activate(values, activation);
  }
};

// Each warp sends its 16 rows out a box at a time, through a ring of buffers of its own, so warps
// never wait for one another. With 16-byte vectors TMA does the writing, behind the next tile.
template <class I>
class StagedStore {
  using Tile = WarpgroupTile<I>;
  using C = typename I::C;
  static constexpr int kRowBytes = I::kStoreRowBytes, kBoxBytes = 16 * kRowBytes;
  static constexpr int kBoxColumns = kRowBytes / sizeof(C);
  static constexpr int kBuffers =
      I::kStagingBytes / (Ring<I>::kGroupWarps * I::kWaveGroups * kBoxBytes);
  static constexpr bool kByTma = I::kVectorC * sizeof(C) == 16;

 public:
  KDX_DEVICE StagedStore(char* staging, u32 warp)
      : buffers_(staging + warp * kBuffers * kBoxBytes) {}

  KDX_DEVICE void store(const Arguments& args, const TensorMap& map, const Work& work,
                        const Tile& tile) {
#pragma unroll
    for (int i = 0; i < Tile::kRepeatsX; ++i) {
#pragma unroll
      for (int first = 0; first < Tile::kColumns; first += kBoxColumns) {
        char* buffer = buffers_ + next_ * kBoxBytes;
        next_ = next_ + 1 == kBuffers ? 0 : next_ + 1;
        const int row = work.row + tile.first_x + i * 64 + tile.warp * 16;
        const int column = work.column + tile.first_y + first;
        const Activated<I, kBoxColumns / 2> run(tile.sums[i] + first / 2, args.epilogue.activation);
        if constexpr (kByTma) await_stored_boxes<kBuffers - 1>();
        __syncwarp();
        fill(buffer, run.values, tile.lane);
        if constexpr (kByTma) publish_to_async_units();
        __syncwarp();
        if constexpr (kByTma) {
          if (tile.lane == 0) store_box(map, {column, row, work.batch}, shared_address(buffer));
        } else {
          copy_out(args, buffer, work.batch, row, column, tile.lane);
        }
      }
    }
  }

  // Shared memory must outlive the copies that read it.
  KDX_DEVICE void drain() const {
    if constexpr (kByTma) await_stored_boxes<0>();
  }

 private:
  static KDX_DEVICE void fill(char* buffer, const float* sums, u32 lane) {
    if constexpr (sizeof(C) == 2) {
#pragma unroll
      for (int column = 0; column < kBoxColumns; column += 16) {
        const u32 offset = lane % 16 * kRowBytes + (column + lane / 16 * 8) * 2;
        store_matrices(shared_address(buffer) + swizzled<kRowBytes>(offset),
                       narrow_all<C, 8>(sums + column / 2).words);
      }
    } else {
#pragma unroll
      for (int e = 0; e < kBoxColumns / 2; e += 2) {
        const u32 offset =
            (lane / 4 + e % 4 * 4) * kRowBytes + (e / 4 * 8 + lane % 4 * 2) * sizeof(C);
        narrow_all<C, 2>(sums + e).store(buffer + swizzled<kRowBytes>(offset));
      }
    }
  }

  // Lanes lie along the row, so that narrow stores still coalesce.
  static KDX_DEVICE void copy_out(const Arguments& args, const char* buffer, int batch, int row,
                                  int column, u32 lane) {
    constexpr int kAcross = least(kBoxColumns / I::kVectorC, 32), kDown = 32 / kAcross;
#pragma unroll
    for (int first = 0; first < kBoxColumns; first += kAcross * I::kVectorC) {
      const int x = first + lane % kAcross * I::kVectorC;
      if (column + x >= args.n) continue;
      C* destination = output_at<I>(args.c, batch, row + lane / kAcross, column + x);
#pragma unroll
      for (int top = 0; top < 16; top += kDown, destination += kDown * args.c.row_stride) {
        const int y = top + lane / kAcross;
        const auto run =
            Pack<C, I::kVectorC>::load(buffer + swizzled<kRowBytes>(y * kRowBytes + x * sizeof(C)));
        if (row + y < args.m) run.store(destination);
      }
    }
  }

  char* buffers_;
  u32 next_ = 0;
};

// Swapped operands mean few rows, so their elements go straight from registers.
template <class I>
struct DirectStore {
  using Tile = WarpgroupTile<I>;

  KDX_DEVICE DirectStore(char*, u32) {}
  KDX_DEVICE void drain() const {}

  KDX_DEVICE void store(const Arguments& args, const TensorMap&, const Work& work,
                        const Tile& tile) {
#pragma unroll
    for (int i = 0; i < Tile::kRepeatsX; ++i) {
      const Activated<I, Tile::kSums> run(tile.sums[i], args.epilogue.activation);
#pragma unroll
      for (int e = 0; e < Tile::kSums; ++e) {
        const int row = work.row + tile.row(i, e), column = work.column + tile.column(i, e);
        if (inside<I>(args, row, column)) {
          *output_at<I>(args.c, work.batch, row, column) = narrow<typename I::C>(run.values[e]);
        }
      }
    }
  }
};

// Writes raw sums to `origin`, a row-major array, as far as `rows` and `columns` reach.
template <class I>
KDX_DEVICE void store_sums(const WarpgroupTile<I>& tile, float* origin, i64 pitch, int rows,
                           int columns) {
  constexpr int kRun = I::kSwapped ? 1 : 2;
#pragma unroll
  for (int i = 0; i < tile.kRepeatsX; ++i) {
#pragma unroll
    for (int e = 0; e < tile.kSums; e += kRun) {
      const int row = tile.row(i, e), column = tile.column(i, e);
      if (row < rows && column < columns)
        narrow_all<f32, kRun>(tile.sums[i] + e).store(origin + row * pitch + column);
    }
  }
}

// With one block of a cluster for each slice of K, the slices meet in shared memory: no workspace
// and no second kernel. Every block finishes an equal part of the tile, adding slices in order.
template <class I>
KDX_DEVICE void sum_across_cluster(const Arguments& args, const Work& work,
                                   const WarpgroupTile<I>& tile, char* shared) {
  constexpr int kThreads = Ring<I>::kGroupWarps * 32;
  constexpr int kColumns = I::B::kLines, kPitch = kColumns + (I::kSwapped ? 4 : 8);
  static_assert(I::A::kLines * kPitch * 4 <= Ring<I>::kStaging);
  const u32 slices = args.schedule.slices.value;
  const int rows = least(I::A::kLines, args.m - work.row);

  // The sums overwrite the stages, which another warpgroup may still be reading.
  partial_barrier<kThreads>(1);
  store_sums(tile, reinterpret_cast<float*>(shared), kPitch, I::A::kLines, kColumns);
  cluster_barrier();
  // Loads from another block are slow to return, so several runs are asked for at once.
  constexpr int kRuns = least(ceil_div(I::A::kLines * kColumns, 2 * kThreads * 4), 4);
  const u32 hop = slices * kThreads * 4, end = rows * kColumns;
#pragma unroll 1
  for (u32 first = (work.slice * kThreads + thread_index()) * 4; first < end;
       first += kRuns * hop) {
    float sums[kRuns][4] = {};
#pragma unroll 1
    for (u32 pair = 0; pair < slices; pair += 2) {
      Pack<f32, 4> parts[kRuns][2] = {};
#pragma unroll
      for (int i = 0; i < kRuns * 2; ++i) {
        const u32 at = first + i / 2 * hop, rank = pair + i % 2;
        const u32 address = shared_address(shared) + (at / kColumns * kPitch + at % kColumns) * 4;
        if (at < end && rank < slices)
          parts[i / 2][i % 2] = load_from_cluster<f32>(in_block(address, rank));
      }
#pragma unroll
      for (int i = 0; i < kRuns * 2; ++i) add_to(sums[i / 2], parts[i / 2][i % 2]);
    }
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const u32 at = first + i * hop;
      if (at < end)
        finish<I>(args, sums[i], work.batch, work.row + at / kColumns, work.column + at % kColumns);
    }
  }
}

}  // namespace kdx::gemm
