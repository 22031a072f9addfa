// gfx950's main loop, whose loads go straight into shared memory and take no registers. Each round
// waits for one stage, and multiplies it while the other fills. A tile's last step, and so its
// block scales, are left to the start of the next round.
#pragma once

#include "pipeline/portable_loop.h"

namespace kdx::pipeline {

template <class I>
using DirectStream = OperandStream<I, TileLoader<typename I::A, WaveTile<I>::kThreads, true>,
                                   TileLoader<typename I::B, WaveTile<I>::kThreads, true>>;

template <class I>
KDX_DEVICE void fill(DirectStream<I>& stream, char* stage) {
  stream.a.fetch_into(stage);
  stream.b.fetch_into(stage + WaveTile<I>::SharedA::kBytes);
}

// Reads one stage while the other fills. Fragments come a step ahead, so this starts with the last
// step of the tile before. Without __restrict__, the compiler has each read wait for the loads.
template <class I, class Scaling>
KDX_DEVICE_INLINED_LAST void multiply_stage(WaveTile<I>& wave,
                                            typename WaveTile<I>::Fragments& fragments,
                                            DirectStream<I>& stream, Scaling& scaling,
                                            const char* __restrict__ ready,
                                            char* __restrict__ filling) {
  using Wave = WaveTile<I>;
#pragma unroll
  for (int step = 0; step < Wave::kSteps; ++step) {
    const auto following = wave.read(ready, step);
    if (step == 0) {
      fill<I>(stream, filling);
      scaling.fetch();
    }
    wave.multiply(fragments);
    if (step == 0) scaling.promote(wave);
    fragments = following;
    if (step == 0 && Wave::kSteps > 1) {
      interleave<Wave::kMultiplies, Wave::kReads, 0, DirectStream<I>::kLoads>();
    } else {
      // With no later step to hide them, the loads go first.
      if constexpr (Wave::kSteps == 1) schedule<Unit::kGlobalLoad, DirectStream<I>::kLoads>();
      interleave<Wave::kMultiplies, Wave::kReads, 0, 0>();
    }
    schedule_boundary();
  }
}

template <class I, class Scaling>
KDX_DEVICE void multiply_directly(WaveTile<I>& wave, const TileSource& a, const TileSource& b,
                                  u32 thread, char* shared, int k_tiles, Scaling&& scaling) {
  DirectStream<I> stream{{a, thread, I::A::kDepth}, {b, thread, I::A::kDepth}};
  fill<I>(stream, shared);
  typename WaveTile<I>::Fragments fragments = {};
  u32 current = 0;
  wave.hold();
#pragma unroll 1
  for (int tile = 0; tile < k_tiles; ++tile) {
    const u32 next = DirectStream<I>::kStageBytes - current;
    stream.trim();
    await_direct_loads();
    block_barrier();
    scaling.prepare();
    schedule_boundary();
    multiply_stage(wave, fragments, stream, scaling, shared + current, shared + next);
    current = next;
  }
  wave.hold();
  wave.multiply(fragments);
  scaling.prepare();
  scaling.promote(wave);
  wave.hold();
  // A tile of zeros is still on its way, to where the results will pass.
  await_direct_loads();
}

}  // namespace kdx::pipeline
