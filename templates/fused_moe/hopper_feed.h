// The producer of the Hopper kernels: which items a block takes, and how it fills the stages.
#pragma once

#include "fused_moe/hopper_rows.h"
#include "fused_moe/tensors.h"

namespace kdx::moe {

// wgmma takes this many lines of weights at once. A gate's panels alternate with the up
// projection's.
constexpr int kPanelLines = 64;

// The items of one cluster. How many clusters work is chosen as GEMM's Tiling.busy_clusters does.
template <class P>
class Route {
  static constexpr u32 kCluster = P::B::kSharers;

 public:
  KDX_DEVICE Route(const Routing& routing, const Product& product)
      : bands_(routing.bands), columns_(product.column_tiles) {
    // The grid is no larger than the most items, so the table reaches this far.
    look_up(item_);
    end_ = __ldcg(&routing.totals->tiles) * columns_.value;
    const u32 clusters = gridDim.x / kCluster;
    hop_ = most(ceil_div(end_, most(ceil_div(end_, clusters), 1u)), clusters * 4 / 5);
    if (item_ >= hop_) end_ = 0;
  }

  KDX_DEVICE bool more() const { return item_ < end_; }
  KDX_DEVICE Work take() {
    const Work work = work_at<P::A::kLines, P::kWidthStep, kCluster>(band_, item_, columns_.value,
                                                                     block_index() % kCluster);
    item_ += hop_;
    if (more()) look_up(item_);
    return work;
  }

 private:
  // Through L2, because the second product reads this before it waits for the first.
  KDX_DEVICE void look_up(u32 item) {
    band_ =
        bit_cast<Band>(__ldcg(reinterpret_cast<const uint4*>(bands_ + columns_.quotient(item))));
  }

  const Band* bands_;
  const Divisor& columns_;
  Band band_;
  u32 item_ = block_index() / kCluster, end_, hop_;
};

// A line of the tile as a column of the results, and as a row of the expert's weights.
template <class P>
KDX_DEVICE int column_of(const Work& work, int line) {
  return work.column_tile * (P::B::kLines / P::kParts) +
         line / (kPanelLines * P::kParts) * kPanelLines + line % kPanelLines;
}
template <class P>
KDX_DEVICE int weight_row(const Product& product, int line, int column) {
  return line / kPanelLines % P::kParts * product.n + column;
}

// With block scales, each 128 of K in a stage has one for every row, and then one for every panel.
template <class P>
struct StageScales {
  static constexpr bool kInUse = P::kRowBlocks || P::kWeightBlocks;
  static constexpr int kSlabs = gemm::Ring<P>::TileA::kSlabs, kPanels = P::B::kLines / kPanelLines;
  static constexpr int kSlabBytes = (P::A::kLines + 8) * 4;
  static_assert(!kInUse || (kPanels <= 8 && P::kStages * kSlabs * kSlabBytes <= P::kStagingBytes));

  static KDX_DEVICE u32 offset(u32 stage, int slab) {
    return gemm::Ring<P>::kStaging + (stage * kSlabs + slab) * kSlabBytes;
  }
};

// One thread leads, and starts all that TMA does. The others run only if they have copies to make.
template <class P>
class Feeder {
  using Ring = gemm::Ring<P>;
  using Rows = Choose<P::kGathers, GatheredRows<P>, BoxedRows<P>>;
  static constexpr int kSlabs = Ring::TileA::kSlabs, kSlabK = Ring::TileA::kSlabK;
  static constexpr int kSharers = P::B::kSharers;

 public:
  static constexpr int kCopiers = P::kGathers || StageScales<P>::kInUse ? kFeederThreads : 0;

  KDX_DEVICE Feeder(const HopperArguments& launch, const Product& product, u32 thread)
      : launch_(launch), product_(product), thread_(thread), first_warp_(uniform(thread) == 0) {}

  KDX_DEVICE void run(Ring ring) const {
    if constexpr (kCopiers > 0) {
      feed(ring);
      cp_async_wait_all();
    } else if (first_warp_) {
      if (elect_one()) feed(ring);
    }
  }

 private:
  KDX_DEVICE void feed(Ring ring) const {
    const int k_tiles = ceil_div(product_.k, P::A::kDepth);
    // The second product starts once the first has seen the sort end. Its weights need no more.
    if constexpr (P::kGathers) await_earlier_kernels();
    Route<P> route(launch_.moe.routing, product_);
    for (int early = least(k_tiles, P::kStages); route.more(); early = 0) {
      const Work work = route.take();
      as_leader([&] {
        Ring ahead = ring;
#pragma unroll 1
        for (int tile = 0; tile < early; ++tile, ahead.advance()) load_weights(ahead, work, tile);
      });
      if (early > 0 && !P::kGathers) await_earlier_kernels();
      const Rows rows(launch_, work, thread_);
      const u32 sorted = work.nearest(thread_);
      const u32 scaled_row =
          P::kGathers && P::kRowBlocks ? launch_.moe.routing.tokens[sorted] : sorted;
      gemm::with_instruction<P>(P::kGathers ? uniform(work.rows) : 0, [&](auto mma) {
#pragma unroll 1
        for (int tile = 0; tile < k_tiles; ++tile, ring.advance()) {
          ring.empty(ring.stage).wait(ring.lap ^ 1);
          as_leader([&] {
            if (tile >= early) load_weights(ring, work, tile);
            if constexpr (!P::kGathers) rows.load(ring, tile);
          });
          if constexpr (P::kGathers) rows.template load<decltype(mma)::kWidth>(ring, tile);
          if constexpr (StageScales<P>::kInUse) load_scales(ring, work, tile, scaled_row);
          if constexpr (kCopiers > 0) ring.full(ring.stage).arrive_after_cp_async();
        }
      });
    }
    ring.await_releases();
  }

  template <class Task>
  KDX_DEVICE void as_leader(Task task) const {
    if constexpr (kCopiers == 0) {
      task();
    } else if (first_warp_) {
      if (elect_one()) task();
    }
  }

  KDX_DEVICE void load_weights(const Ring& ring, const Work& work, int tile) const {
    const Barrier full = ring.full(ring.stage);
    full.arrive_expect_tx(Ring::TileB::kBytes + Rows::bytes_by_tma(work));
#pragma unroll
    for (int first = 0; first < P::B::kLines; first += kPanelLines * kSharers) {
      const int line = first + block_index() % kSharers * kPanelLines;
      const int row = weight_row<P>(product_, line, column_of<P>(work, line));
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        tma_load<kSharers>(ring.tile_b() + slab * Ring::TileB::kSlabBytes + line * 128,
                           launch_.weights_map,
                           {tile * P::A::kDepth + slab * kSlabK, row, int(work.expert)}, full);
      }
    }
  }

  KDX_DEVICE void load_scales(const Ring& ring, const Work& work, int tile, u32 scaled_row) const {
    using Scales = StageScales<P>;
    static_assert(P::A::kLines <= kFeederThreads && kSlabK == kScaleBlock);
    const auto copy = [](u32 destination, const Strided& from, i64 index) {
      const float* data = static_cast<const float*>(from.data);
      cp_async<4>(destination, data ? data + index : &gemm::kUnitScale);
    };
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const int block = least(tile * kSlabs + slab, (product_.k - 1) / kScaleBlock);
      const u32 place = ring.base + Scales::offset(ring.stage, slab) + thread_ * 4;
      if (P::kRowBlocks && thread_ < work.rows)
        copy(place, product_.row_scale, product_.row_scale.index(scaled_row, block));
      if (P::kWeightBlocks && thread_ < Scales::kPanels) {
        const int line = thread_ * kPanelLines;
        const int row =
            weight_row<P>(product_, line, least(column_of<P>(work, line), product_.n - 1));
        copy(place + P::A::kLines * 4, product_.weight_scale,
             product_.weight_scale.index(work.expert, row / kScaleBlock, block));
      }
    }
  }

  const HopperArguments& launch_;
  const Product& product_;
  u32 thread_;
  bool first_warp_;
};

}  // namespace kdx::moe
