// Block scales in the Hopper kernels. They travel with the stage: the producer copies them into
// shared memory, and the promoting loop reads them there.
#pragma once

#include "fused_moe/hopper_tiles.h"
#include "pipeline/hopper/loaders.h"
#include "pipeline/hopper/main_loop.h"

namespace kdx::moe {

// wgmma needs the proxy fence to see rows that came by cp.async.
template <class P>
using Stages = pipeline::ProductStages<P, /*kProxyFence=*/P::kGathers && !P::kGathersByTma>;

// A thread's sums lie in four of every 16 rows. An array with a value for each row keeps those four
// together, so that one load brings them.
KDX_DEVICE u32 place_of_row(u32 row) {
  return row / 16 * 16 + row % 8 / 2 * 4 + row / 8 % 2 * 2 + row % 2;
}
KDX_DEVICE Pack<f32, 4> load_own_rows(const float* by_row, int first_row, u32 lane) {
  return Pack<f32, 4>::load(by_row + first_row + lane % 4 * 4);
}
// Which of the thread's rows its sum `e` of a panel lies in.
KDX_DEVICE constexpr int own_row_of(int e) { return e / 4 * 2 + e % 2; }

// Each slab (128 of K) of a stage has a scale for every row, and then one for every turn of
// weights. pipeline::NoScales says what the consumer's members are for.
template <class P>
struct StageScales {
  using Tile = pipeline::WarpgroupTile<P>;
  static constexpr int kSlabs = Tile::TileX::kSlabs, kTurns = P::B::kLines / kTurnLines<P>;
  static constexpr int kRows = ceil_div(P::A::kLines, 16) * 16, kSlabBytes = (kRows + 8) * 4;
  static constexpr int kBytes = P::kStages * kSlabs * kSlabBytes;
  static_assert(P::kRowBlocks && kTurns <= 8 && kBytes <= P::kStagingBytes);
  static_assert(P::A::Scale::kDepth == Tile::TileX::kSlabK &&
                P::B::Scale::kDepth == Tile::TileX::kSlabK);

  template <int kWidth>
  struct Factors {
    static constexpr int kOwnRows = ceil_div(kWidth, 16) * 4, kParts = 1 + kSharesPanel<P>;
    float values[kParts * kOwnRows];
    KDX_DEVICE float at(int e) const { return values[e / 2 % kParts * kOwnRows + own_row_of(e)]; }
  };

  const char* shared;
  const Tile& tile;

  template <int kWidth>
  KDX_DEVICE Factors<kWidth> factors(const Stages<P>& ring, int slab, int panel, int) const {
    const auto* scales = reinterpret_cast<const float*>(shared + offset(ring.stage, slab));
    Factors<kWidth> found;
#pragma unroll
    for (int part = 0; part < found.kParts; ++part) {
      const float by =
          P::kWeightBlocks ? scales[kRows + tile.first_x / kPanelLines + panel + part] : 1.0f;
#pragma unroll
      for (int row = 0; row < kWidth; row += 16) {
        const auto own = load_own_rows(scales, row, tile.lane);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          found.values[part * found.kOwnRows + row / 4 + i] = own.get(i) * by;
      }
    }
    return found;
  }
  KDX_DEVICE void release(const Stages<P>& ring) const { ring.release_by_thread(); }

  static KDX_DEVICE u32 offset(u32 stage, int slab) {
    return Stages<P>::kStaging + (stage * kSlabs + slab) * kSlabBytes;
  }
};

// Copies a work item's scales into the stages. Each producer thread has one of a slab's, or two.
template <class P>
class ScaleLoader {
  using Scales = StageScales<P>;
  static constexpr int kRows = Scales::kRows, kSlots = kRows + P::kWeightBlocks * Scales::kTurns;
  static constexpr int kCopies = ceil_div(kSlots, pipeline::kProducerThreads);

 public:
  KDX_DEVICE ScaleLoader(const Routing& routing, const Product& product, const Work& work,
                         u32 thread)
      : product_(product), thread_(thread) {
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const int slot = thread + i * pipeline::kProducerThreads;
      const auto source = [](const Strided& from, i64 index) {
        return from.data ? static_cast<const float*>(from.data) + index : &pipeline::kUnitScale;
      };
      sources_[i] = nullptr;
      if (is_row(i, slot) && slot < work.rows) {
        const u32 row = work.first_row + slot;
        sources_[i] = source(product.row_scale,
                             product.row_scale.index(P::kGathers ? routing.tokens[row] : row));
      } else if (!is_row(i, slot) && slot < kSlots) {
        const int line = (slot - kRows) * kTurnLines<P>;
        const int row = weight_row<P>(product, part_of<P>(line),
                                      least(column_of<P>(work, line), product.n - 1));
        sources_[i] = source(product.weight_scale,
                             product.weight_scale.index(work.expert, row / P::B::Scale::kLines));
      }
    }
  }

  KDX_DEVICE void load(const Stages<P>& ring, int k_tile) const {
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const u32 slot = thread_ + i * pipeline::kProducerThreads;
      // An absent scale's strides are 0.
      const i64 step =
          is_row(i, slot) ? product_.row_scale.strides[1] : product_.weight_scale.strides[2];
      const u32 place = ring.base + (is_row(i, slot) ? place_of_row(slot) : slot) * 4;
#pragma unroll
      for (int slab = 0; slab < Scales::kSlabs; ++slab) {
        // Past the end of K the operands are zeros, but the scales must still be numbers.
        u32 block = k_tile * Scales::kSlabs + slab;
        if (slab > 0) block = least<u32>(block, u32(product_.k - 1) / P::A::Scale::kDepth);
        if (sources_[i])
          cp_async<4>(place + Scales::offset(ring.stage, slab), sources_[i] + block * step);
      }
    }
  }

 private:
  static KDX_DEVICE bool is_row(int copy, int slot) {
    static_assert(kRows <= pipeline::kProducerThreads);
    return copy == 0 && (kRows == pipeline::kProducerThreads || slot < kRows);
  }

  const Product& product_;
  const float* sources_[kCopies];
  u32 thread_;
};

}  // namespace kdx::moe
