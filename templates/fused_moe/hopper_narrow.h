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

// Gathers up to 16 rows of x by TMA, a box for each slab of each row. That spares the consumers the
// proxy fence, which this loop has no long wgmma to hide. The producer's warps take turns of a row.
template <class P>
class RowLoader {
  using Tile = typename Stages<P>::TileA;
  static constexpr int kMost = P::A::kLines / 4;

 public:
  static KDX_DEVICE int rows_of(const Work& work, u32 warp) { return (work.rows + 3 - warp) / 4; }

  KDX_DEVICE RowLoader(const HopperArguments& launch, const Work& work, u32 warp)
      : map_(launch.rows_map), warp_(warp), rows_(uniform(rows_of(work, warp))) {
#pragma unroll
    for (int i = 0; i < kMost; ++i) tokens_[i] = launch.moe.routing.tokens[work.nearest(line(i))];
  }

  KDX_DEVICE void load(u32 tile, int k_tile, Barrier full) const {
#pragma unroll
    for (int i = 0; i < kMost; ++i) {
      if (i >= rows_) break;
#pragma unroll
      for (int slab = 0; slab < Tile::kSlabs; ++slab) {
        tma_load<1>(tile + slab * Tile::kSlabBytes + line(i) * 128, map_,
                    {k_tile * P::A::kDepth + slab * Tile::kSlabK, tokens_[i], 0}, full);
      }
    }
  }

 private:
  KDX_DEVICE int line(int i) const { return warp_ + 4 * i; }

  const TensorMap& map_;
  int warp_, rows_, tokens_[kMost];
};

// Takes the place of Producer. Each warp has a quarter of the weights to copy.
template <class P>
class PackedProducer : Producer<P> {
  using Plain = Producer<P>;
  using Plain::launch_, Plain::product_, Plain::thread_, Plain::first_warp_;
  static constexpr bool kCopies = P::kGathers && !P::kGathersByTma;
  // The stages whose weights are loaded before the first rows can be. Those rows queue behind them,
  // and this loop is too slow to catch up once it has waited for a whole ring.
  static constexpr int kEarlyStages = 2;

 public:
  static constexpr int kArrivals = 4 + kCopies * pipeline::kProducerThreads;
  using Plain::Plain;

  KDX_DEVICE void run(Stages<P> ring) const {
    const int k_tiles = ceil_div(product_.k, P::A::kDepth);
    if constexpr (P::kGathers) {
      prefetch_before_sort<P>(launch_, [&](const Work& work) {
        const auto weights = loader_of(work);
        if (elect_one()) weights.prefetch(kPrefetchedTiles<P>);
      });
      await_earlier_kernels();
    }
    ExpertTiles<P> tiles(launch_.moe.routing, product_);
    for (int early = kEarlyStages; tiles.more(); early = 0) {
      Work work = tiles.take();
      const Slice slice = take_slice<P>(launch_, k_tiles, work);
      const auto weights = loader_of(work);
      const u32 row_bytes = own_rows(work) * P::A::kDepth * 2;
      const auto load_weights = [&](const Stages<P>& at, int i) {
        weights.load(at.tile_b(), slice.first_k_tile + i, i == 0, at.full(), row_bytes);
      };
      Stages<P> ahead = ring;
#pragma unroll 1
      for (int i = 0; i < least(early, slice.k_tiles); ++i, ahead.advance()) {
        if (elect_one()) load_weights(ahead, i);
      }
      if (early > 0 && !P::kGathers) await_earlier_kernels();

      const auto gather = gather_of(work);
      pipeline::with_instruction<P>(kCopies ? uniform(work.rows) : 0, [&](auto mma) {
        const auto load = [&](int i) {
          const int tile = slice.first_k_tile + i;
          if (elect_one()) {
            if (i >= early) load_weights(ring, i);
            if constexpr (P::kGathersByTma) gather.load(ring.tile_a(), tile, ring.full());
            if (!P::kGathers && first_warp_) this->load_sorted_rows(ring, work, tile);
          }
          if constexpr (kCopies) {
            gather.template load<decltype(mma)::kWidth>(ring.tile_a(), tile);
            ring.full().arrive_after_cp_async();
          }
        };
        pipeline::fill_stages(ring, slice.k_tiles, load, early);
      });
      if (P::kGathersByTma && !tiles.more() && launch_.choices.pairs) {
        // Waits for the last stage that was filled.
        ring.skip(2 * P::kStages - 1);
        ring.wait_full();
        if (elect_one()) prefetch_down(work);
      }
    }
    if constexpr (kCopies) cp_async_wait_all();
  }

 private:
  KDX_DEVICE u32 warp() const { return uniform(thread_ / 32); }

  // Keeps memory busy from this product's last load until the second product's first. Each warp
  // prefetches the start of its share of the expert's down weights.
  KDX_DEVICE void prefetch_down(const Work& work) const {
    constexpr u32 kMostBytes = 16 * 1024;
    const Product& down = launch_.moe.down;
    const u32 share = product_.column_tiles.quotient(down.n * down.weights.strides[1]) / 16 * 16;
    const auto* first =
        static_cast<const int32*>(down.weights.data) + down.weights.index(work.expert);
    if (share)
      bulk_prefetch(first + (work.column_tile * 4 + warp()) * share / 4, least(share, kMostBytes));
  }

  // The rows that this warp brings by TMA.
  KDX_DEVICE u32 own_rows(const Work& work) const {
    if constexpr (P::kGathersByTma) return RowLoader<P>::rows_of(work, warp());
    return P::kGathers || !first_warp_ ? 0 : ceil_div(work.rows, P::kBoxRows) * P::kBoxRows;
  }
  KDX_DEVICE auto gather_of(const Work& work) const {
    if constexpr (P::kGathersByTma) {
      return RowLoader<P>(launch_, work, warp());
    } else {
      return Plain::gather_of(work);
    }
  }
  KDX_DEVICE auto loader_of(const Work& work) const {
    const Strided& weights = product_.weights;
    return pipeline::PackedRowLoader<typename P::B>(
        static_cast<const int32*>(weights.data) + weights.index(work.expert), weights.strides[1],
        product_.k, packing_of<P>(launch_.moe).group_shift, warp(), Plain::eviction_of(work),
        [&](int group) {
          return packed_rows<P>(product_).in_memory(group, column_of<P>(work, 0), product_.n);
        });
  }
};

template <class Mma, class P, class Stages, class Queued>
KDX_DEVICE void multiply_weights(pipeline::WarpgroupTile<P>& tile, Stages& ring,
                                 const Arguments& args, const Product& product, const Slice& slice,
                                 Queued queued) {
  // Or the addresses of every width's loop would be kept in registers from tile to tile.
  tile.lane = opaque(tile.lane);
  const auto row_of = [&](u32 line) {
    return packed_rows<P>(product).in_stage(column_of<P>({}, line), part_of<P>(line));
  };
  pipeline::multiply_narrow<P, Mma, Mma::kWidth>(tile, ring, slice.first_k_tile, slice.k_tiles,
                                                 packing_of<P>(args), row_of, queued);
}

}  // namespace kdx::moe
