// What Hopper's fused MoE gives pipeline/hopper/narrow_weights.h, for narrow experts.
#pragma once

#include "fused_moe/hopper_load.h"
#include "pipeline/hopper/narrow_weights.h"

namespace kdx::moe {

template <class P>
KDX_DEVICE const pipeline::Packing& packing_of(const Arguments& args) {
  return P::kGathers ? args.up_packing : args.down_packing;
}

template <class P>
KDX_DEVICE pipeline::PackedRows<P::B::kLines, P::kParts> packed_rows(const Product& product) {
  return {{P::kAnyOrder ? product.column_rows : 1, product.part_rows}};
}

// Takes the place of Producer, and loads the rows as that does. Each warp has a quarter of the
// weights to copy.
template <class P>
class PackedProducer : Producer<P> {
  using Plain = Producer<P>;
  using Plain::launch_, Plain::product_, Plain::thread_, Plain::first_warp_;

 public:
  static constexpr int kArrivals = 4 + P::kGathers * pipeline::kProducerThreads;
  using Plain::Plain;

  KDX_DEVICE void run(Stages<P> ring) const {
    const int k_tiles = ceil_div(product_.k, P::A::kDepth);
    if constexpr (P::kGathers) await_earlier_kernels();
    ExpertTiles<P> tiles(launch_.moe.routing, product_);
    // The first item's weights are loaded `early`, before its rows can be.
    for (int early = least(k_tiles, P::kStages); tiles.more(); early = 0) {
      const Work work = tiles.take();
      const auto weights = loader_of(work);
      const u32 sorted_rows = ceil_div(work.rows, P::kBoxRows) * P::kBoxRows;
      const u32 row_bytes = P::kGathers || !first_warp_ ? 0 : sorted_rows * P::A::kDepth * 2;
      Stages<P> ahead = ring;
#pragma unroll 1
      for (int tile = 0; tile < early; ++tile, ahead.advance()) {
        if (elect_one()) weights.load(ahead.tile_b(), tile, tile == 0, ahead.full(), row_bytes);
      }
      if (early > 0 && !P::kGathers) await_earlier_kernels();

      const auto gather = this->gather_of(work);
      pipeline::with_instruction<P>(P::kGathers ? uniform(work.rows) : 0, [&](auto mma) {
#pragma unroll 1
        for (int tile = 0; tile < k_tiles; ++tile, ring.advance()) {
          // An early stage needs nothing more of most warps, and so may be used and released before
          // they come here. They would then wait for its next release.
          if (tile >= early) ring.wait_empty();
          if (elect_one()) {
            if (tile >= early) weights.load(ring.tile_b(), tile, tile == 0, ring.full(), row_bytes);
            if (!P::kGathers && first_warp_) this->load_sorted_rows(ring, work, tile);
          }
          if constexpr (P::kGathers) {
            gather.template load<decltype(mma)::kWidth>(ring.tile_a(), tile);
            ring.full().arrive_after_cp_async();
          }
        }
      });
    }
    if constexpr (P::kGathers) cp_async_wait_all();
  }

 private:
  KDX_DEVICE auto loader_of(const Work& work) const {
    const Strided& weights = product_.weights;
    return pipeline::PackedRowLoader<typename P::B>(
        static_cast<const int32*>(weights.data) + weights.index(work.expert), weights.strides[1],
        product_.k, packing_of<P>(launch_.moe).group_shift, uniform(thread_ / 32), [&](int group) {
          return packed_rows<P>(product_).in_memory(group, column_of<P>(work, 0), product_.n);
        });
  }
};

template <class Mma, class P, class Stages, class Queued>
KDX_DEVICE void multiply_weights(pipeline::WarpgroupTile<P>& tile, Stages& ring,
                                 const Arguments& args, const Product& product, int k_tiles,
                                 Queued queued) {
  // Or the addresses of every width's loop would be kept in registers from tile to tile.
  tile.lane = opaque(tile.lane);
  const auto row_of = [&](u32 line) {
    return packed_rows<P>(product).in_stage(column_of<P>({}, line), part_of<P>(line));
  };
  pipeline::multiply_narrow<P, Mma, Mma::kWidth>(tile, ring, 0, k_tiles, packing_of<P>(args),
                                                 row_of, queued);
}

}  // namespace kdx::moe
