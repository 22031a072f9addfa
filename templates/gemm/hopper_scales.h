// GEMM's block scales, for the promoting loop. They travel with the stage: two producer warps copy
// them into shared memory by cp.async, which takes any strides. A consumer's own load from global
// memory would queue behind all the tiles that are in flight.
#pragma once

#include "gemm/gated_epilogue.h"
#include "pipeline/hopper/loaders.h"
#include "pipeline/hopper/main_loop.h"

namespace kdx::gemm {

constexpr int kScaleThreads = 64;

// Each slab (128 of K) of a stage has a scale for every row, and then one for each part of every
// run of columns that must lie in one block of B's scales. They end the block's shared memory.
template <class I>
struct ScaleStages {
  using Slabs = StageTile<typename I::A>;
  static constexpr int kRun = I::kSwapped ? 64 : least(power_of_two_in(I::Mma::kWidth), 128);
  static constexpr int kRows = I::A::kLines, kColumnScales = I::B::kLines / kRun * I::kParts;
  static constexpr int kSlabBytes = (kRows + kColumnScales) * 4;
  static_assert(I::kStages * Slabs::kSlabs * kSlabBytes == I::kScaleBytes);
  static_assert(I::A::Scale::kType == DataType::kF32 && I::B::Scale::kType == DataType::kF32);
  static_assert(I::A::Scale::kLines == 1 && I::B::Scale::kLines % kRun == 0);
  static_assert(I::A::Scale::kDepth == Slabs::kSlabK && I::B::Scale::kDepth == Slabs::kSlabK);
  static_assert(kColumnScales <= kScaleThreads);

  static KDX_DEVICE u32 offset(u32 stage, int slab) {
    return I::kSharedBytes - I::kScaleBytes + (stage * Slabs::kSlabs + slab) * kSlabBytes;
  }
};

// Fills in the scales of a work item's stages. Rows past M are left out, as they reach no result.
template <class I>
KDX_DEVICE void load_scales(ProductStages<I>& ring, const Arguments& args, const Work& work,
                            int thread) {
  using Layout = ScaleStages<I>;
  const Side &a = args.epilogue.a_scale, &b = args.epilogue.b_scale;
  // An absent scale's strides are 0.
  const auto address = [&](const Side& side, int row, int column) {
    const float* data = static_cast<const float*>(side.data);
    return data ? data + side.index(work.batch, row, column) : &kUnitScale;
  };
  const int line = thread / I::kParts * Layout::kRun + thread % I::kParts * I::kTurn;
  const int block_of_b = source_column<I>(args, work.column + line) / I::B::Scale::kLines;
  constexpr int kSlabs = Layout::Slabs::kSlabs;
  const int first_block = work.first_k_tile * kSlabs;
  const float* rows = address(a, work.row + thread, first_block);
  const float* columns = address(b, first_block, block_of_b);
  const int rows_left = least(args.m - work.row, Layout::kRows) - thread;
  int later_blocks = (args.k - 1) / Layout::Slabs::kSlabK - first_block;

  // These warps wake as a consumer starts to promote, and take its issue slots. So the loop is
  // kept short: it only steps its pointers, and has a copy for scales that are contiguous along M.
  const auto fill = [&, a_step = a.column_stride, b_step = b.row_stride](i64 row_stride) {
    fill_stages(ring, work.k_tiles, [&](int) {
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        const u32 place = ring.base + Layout::offset(ring.stage, slab) + thread * 4;
#pragma unroll
        for (int row = 0; row < Layout::kRows; row += kScaleThreads) {
          if (row < rows_left) cp_async<4>(place + row * 4, rows + row * row_stride);
        }
        if (thread < Layout::kColumnScales) cp_async<4>(place + Layout::kRows * 4, columns);
        // Past the end of K the operands are zeros, but the scales must still be numbers.
        if (kSlabs == 1 || later_blocks-- > 0) rows += a_step, columns += b_step;
        asm volatile("" : "+l"(rows), "+l"(columns));
      }
      ring.full().arrive_after_cp_async();
    });
  };
  a.row_stride == 1 ? fill(1) : fill(a.row_stride);
}

// The consumer's side. NoScales says what the members are for.
template <class I>
struct BlockScales {
  using Tile = WarpgroupTile<I>;
  using Layout = ScaleStages<I>;
  using Turns = LineTurns<I::kParts, I::kSwapped ? 2 : 4>;

  template <int kWidth>
  struct Factors {
    static constexpr int kRows = I::kSwapped ? kWidth / 4 : 2;
    static constexpr int kRuns = I::kSwapped ? 1 : kWidth / Layout::kRun;
    float values[kRuns * I::kParts * kRows];

    KDX_DEVICE float at(int e) const {
      const int run = I::kSwapped ? 0 : e / 4 * 8 / Layout::kRun;
      const int row = I::kSwapped ? e / 4 * 2 + e % 2 : e / 2 % 2;
      return values[(run * I::kParts + Turns::part(e)) * kRows + row];
    }
  };

  const char* shared;
  const Tile& tile;

  template <int kWidth>
  KDX_DEVICE Factors<kWidth> factors(const ProductStages<I>& ring, int slab, int i,
                                     int first) const {
    using Found = Factors<kWidth>;
    const auto* rows = reinterpret_cast<const float*>(shared + Layout::offset(ring.stage, slab));
    const u32 column = I::kSwapped ? tile.first_x + i * 64 : tile.first_y + first * 2;
    const float* columns = rows + Layout::kRows + column / Layout::kRun * I::kParts;
    Found found;
#pragma unroll
    for (int at = 0; at < Found::kRuns * I::kParts * Found::kRows; ++at) {
      const int r = at % Found::kRows, e = I::kSwapped ? first + r / 2 * 4 + r % 2 : r * 2;
      found.values[at] = rows[tile.row(i, e)] * columns[at / Found::kRows];
    }
    return found;
  }
  KDX_DEVICE void release(const ProductStages<I>& ring) const { ring.release_by_thread(); }
};

}  // namespace kdx::gemm
