// Either product on Hopper. The weights are wgmma's 64-line operand and the rows its other, whose
// width is chosen for each tile. So an expert pays for the rows that it has, not for whole tiles.
#pragma once

#include "fused_moe/hopper_results.h"

namespace kdx::moe {

template <class P>
struct GatheredRing : gemm::Ring<P> {
  // Gathered rows did not come by TMA, so wgmma sees them only through a fence.
  KDX_DEVICE void await_stage() const {
    gemm::Ring<P>::await_stage();
    if constexpr (P::kGathers) fence_async_proxy();
  }
};

// As WarpgroupTile's loop of that name, but for a narrower tile whose scales come with the stage.
template <class P, class Mma>
KDX_DEVICE void multiply_promoting(gemm::WarpgroupTile<P>& tile, GatheredRing<P>& ring, int k_tiles,
                                   const char* shared) {
  using Tile = gemm::WarpgroupTile<P>;
  constexpr int kSums = Mma::kWidth / 2, kPieces = Tile::TileX::kSlabs * Tile::kRepeatsX;
  typename Mma::Sum partial[kSums] = {};
#pragma unroll 1
  for (int k_tile = 0; k_tile < k_tiles; ++k_tile, ring.advance()) {
    ring.await_stage();
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const int slab = piece / Tile::kRepeatsX, panel = piece % Tile::kRepeatsX;
      tile.template start_slab<Mma>(partial, ring, slab, panel, 0);
      wgmma_wait<0>();
      pin_registers(partial);
      const auto* scales =
          reinterpret_cast<const float*>(shared + StageScales<P>::offset(ring.stage, slab));
      const float panel_scale =
          P::kWeightBlocks ? scales[P::A::kLines + tile.first_x / kPanelLines + panel] : 1.0f;
#pragma unroll
      for (int e = 0; e < kSums; ++e) {
        const float row_scale = P::kRowBlocks ? scales[tile.line_y(e)] : 1.0f;
        tile.sums[panel][e] += float(partial[e]) * (row_scale * panel_scale);
      }
    }
    if constexpr (StageScales<P>::kInUse) ring.empty(ring.stage).arrive();
    __syncwarp();
    ring.release(ring.stage, tile.lane);
  }
}

// With two wave groups, each takes every other item, and stores one while the other multiplies.
template <class I, class P>
KDX_DEVICE void consume(const Arguments& args, const Product& product, GatheredRing<P> ring,
                        const char* shared, u32 warp) {
  const u32 group = warp / ring.kGroupWarps;
  const int k_tiles = ceil_div(product.k, P::A::kDepth);
  gemm::WarpgroupTile<P> tile(warp % ring.kGroupWarps);
  await_earlier_kernels();
  Route<P> route(args.routing, product);
  for (u32 count = 0; route.more(); ++count) {
    const Work work = route.take();
    if (P::kWaveGroups == 2 && count % 2 != group) {
      ring.skip(k_tiles);
      continue;
    }
    const TileResults<I, P> results(args, product, work, tile);
    const auto hand_over = [&] {
      if (P::kWaveGroups == 2 && tile.lane == 0) ring.turn(group ^ 1).arrive();
    };
    if constexpr (P::kWaveGroups == 2) ring.turn(group).wait((count / 2 + group + 1) % 2);
    tile.clear();
    gemm::with_instruction<P>(uniform(work.rows), [&](auto mma) {
      using Mma = decltype(mma);
      if constexpr (P::kPromotes) {
        multiply_promoting<P, Mma>(tile, ring, k_tiles, shared);
        hand_over();
      } else {
        tile.template multiply_in_place<Mma, Mma::kWidth>(ring, k_tiles, hand_over);
      }
    });
    results.store();
  }
}

template <class I, class P>
KDX_DEVICE void hopper(const HopperArguments& launch, char* shared) {
  constexpr u32 kConsumerWarps = gemm::Ring<P>::kGroupWarps * P::kWaveGroups;
  const Product& product = P::kGathers ? launch.moe.up : launch.moe.down;
  const u32 warp = uniform(thread_index() / 32);
  const GatheredRing<P> ring{{uniform(shared_address(shared))}};
  // racecheck wants each thread that reads a stage's scales to say so itself.
  constexpr u32 kReaders = StageScales<P>::kInUse * gemm::Ring<P>::kGroupWarps * 32;
  if (warp == 0) ring.initialize(thread_index(), Feeder<P>::kCopiers + 1, kReaders);
  if (thread_index() == kConsumerWarps * 32) prefetch_tensor_map(launch.weights_map);
  block_barrier();
  if constexpr (ring.kCluster > 1) cluster_barrier_relaxed();
  if (warp >= kConsumerWarps) {
    if constexpr (kConsumerWarps > 4) setmaxnreg_dec<40>();
    Feeder<P>(launch, product, thread_index() % kFeederThreads).run(ring);
  } else {
    if constexpr (kConsumerWarps > 4) setmaxnreg_inc<232>();
    consume<I>(launch.moe, product, ring, shared, warp);
  }
}

}  // namespace kdx::moe
