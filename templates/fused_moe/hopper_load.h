// The producer of the Hopper kernels: fills each stage with rows, weights and any block scales.
#pragma once

#include "fused_moe/hopper_prefetch.h"
#include "fused_moe/hopper_scales.h"

namespace kdx::moe {

// One thread, the leader, issues all the TMA loads. The other threads run only if there is
// something to copy by cp.async: gathered rows, or block scales.
template <class P>
class Producer {
  using TileA = typename Stages<P>::TileA;
  using TileB = typename Stages<P>::TileB;
  static constexpr int kSharers = P::B::kSharers;
  static constexpr bool kCopies = P::kGathers || P::kRowBlocks;
  // With few rows, L2 can hold x, y and the terms if the weights do not displace them.
  static constexpr bool kStreams = P::A::kLines <= 64;

 public:
  // On a stage's full barrier.
  static constexpr int kArrivals = 1 + kCopies * pipeline::kProducerThreads;

  KDX_DEVICE Producer(const HopperArguments& launch, const Product& product, u32 thread)
      : launch_(launch), product_(product), thread_(thread), first_warp_(uniform(thread) == 0) {}

  KDX_DEVICE void run(Stages<P> ring) const {
    if constexpr (kCopies) {
      load_items(ring);
      cp_async_wait_all();
    } else if (first_warp_) {
      if (elect_one()) load_items(ring);
    }
  }

 protected:
  KDX_DEVICE void load_items(Stages<P> ring) const {
    const int k_tiles = ceil_div(product_.k, P::A::kDepth);
    // The second product starts only after the first has waited for the sort. So its routing and
    // its weights are ready, and only its rows wait for the first product. The weights of so many
    // stages are loaded `early`.
    if constexpr (P::kGathers) {
      as_leader([&] { prefetch(k_tiles); });
      await_earlier_kernels();
    }
    ExpertTiles<P> tiles(launch_.moe.routing, product_);
    int early = P::kGathers ? least(k_tiles, P::kStages) : P::kStages;
    as_leader([&] { load_early(ring, tiles, k_tiles, early); });
    if constexpr (!P::kGathers) await_earlier_kernels();
    for (; tiles.more(); early = most(early - k_tiles, 0)) {
      const Work work = tiles.take();
      const auto gather = gather_of(work);
      const auto scales = scale_loader_of(work);
      // A gather's loop is compiled for each width.
      pipeline::with_instruction<P>(P::kGathers ? uniform(work.rows) : 0, [&](auto mma) {
        const auto load = [&](int tile) {
          as_leader([&] {
            if (tile >= early) load_weights(ring, work, tile);
            if constexpr (!P::kGathers) load_sorted_rows(ring, work, tile);
          });
          if constexpr (P::kGathers)
            gather.template load<decltype(mma)::kWidth>(ring.tile_a(), tile);
          if constexpr (P::kRowBlocks) scales.load(ring, tile);
          if constexpr (kCopies) ring.full().arrive_after_cp_async();
        };
        // A stage always needs the threads that copy, so they may wait for it.
        pipeline::fill_stages(ring, k_tiles, load, kCopies ? 0 : early);
      });
    }
    ring.producer_tail();
  }

  KDX_DEVICE void prefetch(int k_tiles) const {
    prefetch_before_sort<P>(launch_, [&](const Work& work) {
#pragma unroll 1
      for (int tile = 0; tile < least(k_tiles, kPrefetchedTiles<P>); ++tile) {
        each_box(work, tile, [&](u32, const TensorMap& map, BoxOrigin at) {
          kSharesPanel<P> ? tma_prefetch_5d(map, at) : tma_prefetch(map, at);
        });
      }
    });
  }

  // The weights of so many `stages`, which may be those of several items.
  KDX_DEVICE void load_early(Stages<P> ring, ExpertTiles<P> tiles, int k_tiles, int stages) const {
#pragma unroll 1
    for (; tiles.more() && stages > 0; stages -= k_tiles) {
      const Work work = tiles.take();
#pragma unroll 1
      for (int tile = 0; tile < least(k_tiles, stages); ++tile, ring.advance())
        load_weights(ring, work, tile);
    }
  }

  template <class Task>
  KDX_DEVICE void as_leader(Task task) const {
    if constexpr (!kCopies) {
      task();
    } else if (first_warp_) {
      if (elect_one()) task();
    }
  }

  // The first product's rows are the tokens of x. Lines past the tile's last row repeat that row.
  KDX_DEVICE auto gather_of(const Work& work) const {
    if constexpr (P::kGathers) {
      const Strided& x = product_.rows;
      const u32 pitch = u64(x.strides[0]) / elements_in<typename P::A::Type>(16);
      const u32* tokens = launch_.moe.routing.tokens;
      return pipeline::GatherLoader<typename P::A>(
          x.data, product_.k, opaque(thread_),
          [&](int line) { return tokens[work.nearest(line)] * pitch; });
    } else {
      return nullptr;
    }
  }

  KDX_DEVICE auto scale_loader_of(const Work& work) const {
    if constexpr (P::kRowBlocks) {
      return ScaleLoader<P>(launch_.moe.routing, product_, work, opaque(thread_));
    } else {
      return nullptr;
    }
  }

  // The second product's rows lie in order, and come by TMA. A box may reach into the next expert's
  // rows, whose sums are never looked at.
  KDX_DEVICE void load_sorted_rows(const Stages<P>& ring, const Work& work, int tile) const {
#pragma unroll 1
    for (int row = 0; row < work.rows; row += P::kBoxRows) {
#pragma unroll
      for (int slab = 0; slab < TileA::kSlabs; ++slab) {
        tma_load<1>(ring.tile_a() + slab * TileA::kSlabBytes + row * 128, launch_.rows_map,
                    {tile * P::A::kDepth + slab * TileA::kSlabK, int(work.first_row) + row, 0},
                    ring.full());
      }
    }
  }

  // Also makes the leader's arrival, which expects the bytes of load_sorted_rows too.
  KDX_DEVICE void load_weights(const Stages<P>& ring, const Work& work, int tile) const {
    const u32 sorted_rows = P::kGathers ? 0 : ceil_div(work.rows, P::kBoxRows) * P::kBoxRows;
    ring.full().arrive_expect_tx(TileB::kBytes + sorted_rows * 128 * TileA::kSlabs);
    each_box(work, tile, [&](u32 offset, const TensorMap& map, BoxOrigin at) {
      constexpr u16 kAll = (1 << kSharers) - 1;
      if constexpr (kSharesPanel<P>) {
        tma_load_5d<1>(ring.tile_b() + offset, map, at, ring.full(), kAll, eviction_of(work));
      } else {
        tma_load<kSharers>(ring.tile_b() + offset, map, at, ring.full(), kAll, eviction_of(work));
      }
    });
  }

  KDX_DEVICE Eviction eviction_of(const Work& work) const {
    const bool streams = kStreams || (!P::kGathers && launch_.caches_terms);
    return streams && work.is_alone ? Eviction::kFirst : Eviction::kNormal;
  }

  // Calls visit(offset in the stage's tile, map, origin) for this block's boxes of the weights.
  template <class Visit>
  KDX_DEVICE void each_box(const Work& work, int tile, Visit visit) const {
#pragma unroll
    for (int first = 0; first < P::B::kLines; first += kPanelLines * kSharers) {
      const int line = first + block_index() % kSharers * kPanelLines;
      const int part = part_of<P>(line), column = column_of<P>(work, line);
      const int row = P::kAnyOrder ? column : weight_row<P>(product_, part, column);
      const TensorMap& map = P::kAnyOrder && part ? launch_.rows_map : launch_.weights_map;
#pragma unroll
      for (int slab = 0; slab < TileB::kSlabs; ++slab) {
        visit(slab * TileB::kSlabBytes + line * 128, map,
              BoxOrigin{tile * P::A::kDepth + slab * TileB::kSlabK,
                        kSharesPanel<P> ? column / kTurnLines<P> : row, int(work.expert)});
      }
    }
  }

  const HopperArguments& launch_;
  const Product& product_;
  u32 thread_;
  bool first_warp_;
};

}  // namespace kdx::moe
