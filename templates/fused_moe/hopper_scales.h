// Block scales in the Hopper kernels. They travel with the stage: the producer copies them into
// shared memory, and the promoting loop reads them there.
#pragma once

#include "fused_moe/hopper_tiles.h"
#include "pipeline/hopper/loaders.h"
#include "pipeline/hopper/main_loop.h"

namespace kdx::moe {

// Gathered rows come by cp.async, so wgmma needs the proxy fence to see them.
template <class P>
using Stages = pipeline::ProductStages<P, /*kProxyFence=*/P::kGathers>;

// Each slab (128 of K) of a stage has a scale for every row, and then one for every panel of
// weights. pipeline::NoScales says what the consumer's members are for.
template <class P>
struct StageScales {
  using Tile = pipeline::WarpgroupTile<P>;
  static constexpr bool kInStage = P::kRowBlocks || P::kWeightBlocks, kReadsLate = kInStage;
  static constexpr int kSlabs = Tile::TileX::kSlabs, kPanels = P::B::kLines / kPanelLines;
  static constexpr int kSlabBytes = (P::A::kLines + 8) * 4;
  static_assert(!kInStage ||
                (kPanels <= 8 && P::kStages * kSlabs * kSlabBytes <= P::kStagingBytes));
  static_assert(!kInStage || (P::A::Scale::kDepth == Tile::TileX::kSlabK &&
                              P::B::Scale::kDepth == Tile::TileX::kSlabK));

  const char* shared;
  const Tile& tile;
  u32 stage = 0;

  KDX_DEVICE StageScales of_stage(const Stages<P>& ring) const {
    return {shared, tile, ring.stage};
  }
  KDX_DEVICE float at(int slab, int panel, int e) const {
    const auto* scales = reinterpret_cast<const float*>(shared + offset(stage, slab));
    const float panel_scale =
        P::kWeightBlocks ? scales[P::A::kLines + tile.first_x / kPanelLines + panel] : 1.0f;
    return (P::kRowBlocks ? scales[tile.line_y(e)] : 1.0f) * panel_scale;
  }

  // Each producer thread copies the scale of one row, which is `scaled_row` of the tensor, and of
  // one panel.
  static KDX_DEVICE void load(const Stages<P>& ring, const Product& product, const Work& work,
                              int k_tile, u32 thread, u32 scaled_row) {
    static_assert(P::A::kLines <= pipeline::kProducerThreads);
    const auto copy = [](u32 destination, const Strided& from, i64 index) {
      const float* data = static_cast<const float*>(from.data);
      cp_async<4>(destination, data ? data + index : &pipeline::kUnitScale);
    };
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const int block = least(k_tile * kSlabs + slab, (product.k - 1) / Tile::TileX::kSlabK);
      const u32 place = ring.base + offset(ring.stage, slab) + thread * 4;
      if (P::kRowBlocks && thread < work.rows)
        copy(place, product.row_scale, product.row_scale.index(scaled_row, block));
      if (P::kWeightBlocks && thread < kPanels) {
        const int line = thread * kPanelLines;
        const int row = weight_row<P>(product, part_of<P>(line),
                                      least(column_of<P>(work, line), product.n - 1));
        copy(place + P::A::kLines * 4, product.weight_scale,
             product.weight_scale.index(work.expert, row / P::B::Scale::kLines, block));
      }
    }
  }

  static KDX_DEVICE u32 offset(u32 stage, int slab) {
    return Stages<P>::kStaging + (stage * kSlabs + slab) * kSlabBytes;
  }
};

}  // namespace kdx::moe
