// Keeps memory busy while the kernels before a GEMM end, by prefetching its weights into L2.
// That is safe even if they are still being written, since every write goes through L2.
#pragma once

#include "gemm/arguments.h"
#include "pipeline/hopper/stages.h"

namespace kdx::gemm {

// Run by a warp, until the phase of `unblocked` is over or the plan's tiles are on their way.
//
// It keeps to the pace of memory, so that the loads of those kernels meet no queue. And it leaves
// out every other run of K: a loop that found all its first tiles in L2 would leave memory idle
// until it had used them up, and gain nothing.
template <class Operand, class Loader>
KDX_DEVICE void prefetch_weights(const Loader& loader, const Work& work, const Streaming& plan,
                                 Barrier unblocked) {
  constexpr int kRunTiles = ceil_div(4, StageTile<Operand>::kSlabs);
  u32 due = clock();
#pragma unroll 1
  for (int count = 0; count < plan.prefetched_tiles; ++count, due += plan.cycles_a_tile) {
    const int tile = count + count / kRunTiles * kRunTiles;
    if (tile >= work.k_tiles) return;
    do {
      if (__any_sync(~0u, unblocked.is_over(0))) return;
    } while (__any_sync(~0u, int(u32(clock()) - due) < 0));
    if (elect_one()) loader.prefetch(work.first_k_tile + tile);
  }
}

}  // namespace kdx::gemm
