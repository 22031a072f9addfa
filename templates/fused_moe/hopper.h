// Either product of the fused MoE on Hopper: a persistent, warp-specialised kernel on
// pipeline/hopper/warp_specialized.h. P is Instance::Up (the gate and up projections, for which
// P::kGathers holds) or Instance::Down. A work item is some of one expert's rows, as the sort
// ordered them, by one tile of that expert's weights (hopper_tiles.h).
//
//   load     Weights come by TMA, and by multicast in a cluster. The first product gathers its rows
//            from x by cp.async; the second reads y in order by TMA (hopper_load.h). Block scales
//            travel with the stage (hopper_scales.h). Packed weights come by bulk copies. They
//            and other narrow ones are widened in registers (hopper_narrow.h). With few tokens,
//            the first weights are prefetched while the sort runs (hopper_prefetch.h).
//   compute  The operands are swapped: the weights are wgmma's 64-line operand, and the rows
//            are its N, which is chosen for each tile. So an expert pays for the rows it has, not
//            for whole tiles. With wave_groups: 2, two warpgroups take alternate tiles (ping-pong).
//            Block scales also have a tile that is not swapped (hopper_unswapped.h).
//   finish   Scales, then the gated activation (first product) or the routing weight (second). The
//            results are stored straight from registers (hopper_epilogue.h). A tile of 128 columns
//            narrows an 8-bit y by itself, if its scales are by block (hopper_quantize.h).
#pragma once

#include "fused_moe/hopper_epilogue.h"
#include "fused_moe/hopper_narrow.h"
#include "fused_moe/hopper_unswapped.h"

namespace kdx::moe {

template <class I, class P>
class HopperKernel {
  using Tile = pipeline::WarpgroupTile<P>;
  using Epilogue = Choose<P::kSwapped, TileEpilogue<I, P>, UnswappedEpilogue<I, P>>;
  using Loads = Choose<P::B::kPacked, PackedProducer<P>, Producer<P>>;
  static constexpr int kGroupWarps = Stages<P>::kGroupWarps;

 public:
  static constexpr int kConsumerWarps = kGroupWarps * P::kWaveGroups;
  static constexpr int kCluster = Stages<P>::kCluster;

  KDX_DEVICE HopperKernel(const HopperArguments& launch, char* shared)
      : launch_(launch),
        product_(P::kGathers ? launch.moe.up : launch.moe.down),
        shared_(shared),
        ring_(uniform(shared_address(shared))) {}
  KDX_DEVICE void initialize(u32 lane) const {
    ring_.initialize(lane, Loads::kArrivals,
                     /*consumer_threads=*/P::kRowBlocks * kGroupWarps * 32);
    if constexpr (P::kGathers && P::kSwapped && I::kFusesQuantize)
      TileQuantizer<I>::initialize(shared_, lane);
  }
  KDX_DEVICE void prefetch() const {
    if constexpr (!P::B::kPacked) prefetch_tensor_map(launch_.weights_map);
    if constexpr (!P::kGathers || P::kGathersByTma) prefetch_tensor_map(launch_.rows_map);
  }

  KDX_DEVICE void produce(u32) const {
    Loads(launch_, product_, thread_index() % pipeline::kProducerThreads).run(ring_);
  }

  KDX_DEVICE void consume(u32 warp) {
    const u32 group = warp / kGroupWarps;
    const int k_tiles = ceil_div(product_.k, P::A::kDepth);
    Tile tile(warp % kGroupWarps);
    await_earlier_kernels();

    ExpertTiles<P> tiles(launch_.moe.routing, product_);
    for (u32 count = 0; tiles.more(); ++count) {
      Work work = tiles.take();
      const Slice slice = take_slice<P>(launch_, k_tiles, work);
      if (P::kWaveGroups == 2 && count % 2 != group) {
        ring_.skip(k_tiles);
        continue;
      }
      const Epilogue epilogue(launch_.moe, product_, work, tile, slice.number);
      ring_.ping_pong().wait_turn(group, count / 2);
      if constexpr (P::kSwapped) {
        compute(tile, work.rows, slice, [&] { ring_.ping_pong().pass_turn(group, tile.lane); });
      } else {
        compute_unswapped(tile, work.rows, k_tiles);
      }
      epilogue.finish(shared_);
    }
  }

 private:
  KDX_DEVICE auto block_scales(const Tile& tile) const {
    if constexpr (P::kRowBlocks) {
      return StageScales<P>{shared_, tile};
    } else {
      return pipeline::NoScales{};
    }
  }

  template <class Queued>
  KDX_DEVICE void compute(Tile& tile, int rows, const Slice& slice, Queued queued) {
    const int k_tiles = slice.k_tiles;
    tile.clear();
    pipeline::with_instruction<P>(uniform(rows), [&](auto mma) {
      using Mma = decltype(mma);
      if constexpr (!kSame<typename P::A::Type, typename P::B::Type>) {
        multiply_weights<Mma>(tile, ring_, launch_.moe, product_, slice, queued);
      } else if constexpr (P::kPromotes) {
        tile.template multiply_promoting<Mma, Mma::kWidth>(ring_, k_tiles, block_scales(tile));
        queued();
      } else {
        tile.template multiply<Mma, Mma::kWidth>(ring_, k_tiles, queued);
      }
    });
  }

  KDX_DEVICE void compute_unswapped(Tile& tile, int rows, int k_tiles) {
    const UnswappedScales<P> scales{{shared_, tile}};
    tile.clear();
    if (tile.first_row() >= int(uniform(rows))) return tile.discard(ring_, k_tiles, scales);
    tile.multiply_promoting(ring_, k_tiles, scales);
  }

  const HopperArguments& launch_;
  const Product& product_;
  char* shared_;
  Stages<P> ring_;
};

}  // namespace kdx::moe
