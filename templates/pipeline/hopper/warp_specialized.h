// The skeleton of every Hopper kernel. A block is one to three consumer warpgroups, which multiply
// and store, and then one producer warpgroup, which loads. They meet only at barrier rings.
//
//   producer:  for each work item, for each tile of K:  wait for an empty stage, start its loads
//   consumer:  for each work item, for each tile of K:  wait for a full stage, wgmma, release it
//              then the epilogue, while the producer already loads the next item
//
// The rest of this folder is what an op fills the skeleton with:
//
//   tile_scheduler.h  which work items a persistent block takes
//   barrier_ring.h    the full and empty barriers of a ring of stages; ping-pong
//   stages.h          how an operand's tile lies in shared memory; a ring of A and B tiles
//   loaders.h         the producer's loop, and the ways to fill a stage: TMA, or a gather
//   main_loop.h       the consumer's accumulators and loops
//   narrow_weights.h  the loop for 4-bit and 8-bit weights, with packed_stages.h's loader
//   wgmma.j2          the matrix instruction
//   store_buffers.h   results from registers to shared memory, for a TMA store
#pragma once

#include "tile/hopper.h"

namespace kdx::pipeline {

constexpr int kProducerThreads = 128;

// Runs a Kernel, which is constructed from the launch's arguments and shared memory, and has:
//
//   kConsumerWarps    4, 8 or 12
//   kCluster          the blocks that multicast to one another, or 1
//   initialize(lane)  sets up the barriers; run by one warp
//   prefetch()        prefetches tensor maps; run by one producer thread
//   produce(warp)     run by producer warps 0 to 3
//   consume(warp)     run by consumer warps 0 to kConsumerWarps - 1
//
// The kernel before may still be running (PDL), so both roles call await_earlier_kernels() before
// they touch global memory.
// Each consumer warpgroup, if there are several, may leave the producer kLent more registers a
// thread.
template <class Kernel, int kLent = 0, class Launch>
KDX_DEVICE void run_warp_specialized(const Launch& launch, char* shared) {
  constexpr u32 kConsumerWarps = Kernel::kConsumerWarps;
  const u32 warp = uniform(thread_index() / 32);
  Kernel kernel(launch, shared);
  if (warp == 0) {
    kernel.initialize(thread_index());
    fence_barrier_init();
  }
  if (thread_index() == kConsumerWarps * 32) kernel.prefetch();
  block_barrier();
  if constexpr (Kernel::kCluster > 1) cluster_barrier_relaxed();

  // Three warpgroups start with 168 registers a thread, and four with 128. The producer gives most
  // of its own away.
  if (warp >= kConsumerWarps) {
    if constexpr (kConsumerWarps > 4)
      setmaxnreg_dec<(kConsumerWarps > 8 ? 32 + 3 * kLent : 40 + 2 * kLent)>();
    kernel.produce(warp - kConsumerWarps);
  } else {
    if constexpr (kConsumerWarps > 4) setmaxnreg_inc<(kConsumerWarps > 8 ? 160 : 232) - kLent>();
    kernel.consume(warp);
  }
}

}  // namespace kdx::pipeline
