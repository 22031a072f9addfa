// Two ways for a tile's rows to reach the stages: x is gathered by the producer's 128 threads,
// since TMA cannot gather; y lies in order, and comes by TMA.
#pragma once

#include "fused_moe/schedule.h"
#include "gemm/hopper_loop.h"

namespace kdx::moe {

constexpr int kFeederThreads = 128;

// Beside wgmma these threads are slow to issue, so their loop does little but copy: it is compiled
// for each width, and lines past the last row repeat that row.
template <class P>
class GatheredRows {
  using T = typename P::A::Type;
  using Tile = typename gemm::Ring<P>::TileA;
  // Eight threads copy the 128 bytes that a row has in a slab.
  static constexpr int kPassRows = kFeederThreads / 8, kPasses = ceil_div(P::A::kLines, kPassRows);

 public:
  static KDX_DEVICE u32 bytes_by_tma(const Work&) { return 0; }

  KDX_DEVICE GatheredRows(const HopperArguments& launch, const Work& work, u32 thread)
      : depth_(launch.moe.up.k - thread % 8 * (16 / sizeof(T))), thread_(thread) {
    const Strided& x = launch.moe.up.rows;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const u32 token = launch.moe.routing.tokens[work.nearest(pass * kPassRows + thread / 8)];
      rows_[pass] = static_cast<const char*>(x.data) + x.index(token) * sizeof(T) + thread % 8 * 16;
      // Opaque, or the compiler would work it out again for each copy.
      asm("" : "+l"(rows_[pass]));
    }
  }

  template <int kWidth>
  KDX_DEVICE void load(const gemm::Ring<P>& ring, int tile) const {
    const u32 destination = ring.tile_a() + swizzled<128>(thread_ * 16);
#pragma unroll
    for (int slab = 0; slab < Tile::kSlabs; ++slab) {
      const int k = tile * P::A::kDepth + slab * Tile::kSlabK;
      const auto each_pass = [&](auto visit) {
#pragma unroll
        for (int pass = 0; pass * kPassRows < kWidth; ++pass) {
          if ((pass + 1) * kPassRows <= kWidth || thread_ / 8 < kWidth % kPassRows)
            visit(destination + slab * Tile::kSlabBytes + pass * kPassRows * 128, pass);
        }
      };
      if (__builtin_expect(!P::A::kPadK || k < depth_, 1)) {
        each_pass([&](u32 to, int pass) { cp_async<16>(to, rows_[pass] + u32(k * sizeof(T))); });
      } else {
        each_pass([&](u32 to, int) { cp_async_zeros(to, rows_[0]); });
      }
    }
  }

 private:
  const char* rows_[kPasses];
  int depth_;
  u32 thread_;
};

// A box may reach into the next expert's rows, whose sums are never looked at.
template <class P>
class BoxedRows {
  using Tile = typename gemm::Ring<P>::TileA;

 public:
  static KDX_DEVICE u32 bytes_by_tma(const Work& work) {
    return ceil_div(work.rows, P::kBoxRows) * P::kBoxRows * 128 * Tile::kSlabs;
  }

  KDX_DEVICE BoxedRows(const HopperArguments& launch, const Work& work, u32)
      : map_(launch.rows_map), work_(work) {}

  KDX_DEVICE void load(const gemm::Ring<P>& ring, int tile) const {
#pragma unroll 1
    for (int row = 0; row < work_.rows; row += P::kBoxRows) {
#pragma unroll
      for (int slab = 0; slab < Tile::kSlabs; ++slab) {
        tma_load<1>(ring.tile_a() + slab * Tile::kSlabBytes + row * 128, map_,
                    {tile * P::A::kDepth + slab * Tile::kSlabK, int(work_.first_row) + row, 0},
                    ring.full(ring.stage));
      }
    }
  }

 private:
  const TensorMap& map_;
  const Work& work_;
};

}  // namespace kdx::moe
