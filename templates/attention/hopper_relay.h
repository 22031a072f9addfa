// Where two warpgroups divide the head, they take turns to make a tile's weights, and relay them to
// each other. Each thread gets those of its counterpart, so they stay in wgmma's layout.
#pragma once

#include "attention/results.h"
#include "pipeline/hopper/barrier_ring.h"

namespace kdx::attention {

// The softmax of a lane's two rows so far. Each lane adds up its own weights.
struct alignas(16) RunningRows {
  float tops[2], totals[2];
};

// The ring's stage is the warpgroup whose turn it is. One buffer will do, since a thread sends only
// after it has received.
template <class I>
struct Relay : pipeline::BarrierRing<> {
  using Weights = Pack<typename I::T, I::kKeys / 2>;
  static constexpr int kWeightBytes = 128 * Weights::kBytes;
  static constexpr int kBytes = kWeightBytes + 128 * sizeof(RunningRows);

  char* buffer;

  KDX_DEVICE void send(const Weights& weights, const RunningRows& rows) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) weights.template part<8>(run).store(place_of(run));
    *reinterpret_cast<RunningRows*>(place_of(kRuns)) = rows;
    full().arrive();
    advance();
  }

  KDX_DEVICE RunningRows receive(Weights& weights) {
    wait_full();
    advance();
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const auto part = Pack<typename I::T, 8>::load(place_of(run));
#pragma unroll
      for (int w = 0; w < 4; ++w) weights.words[run * 4 + w] = part.words[w];
    }
    return *reinterpret_cast<RunningRows*>(place_of(kRuns));
  }

 private:
  static constexpr int kRuns = Weights::kBytes / 16;

  KDX_DEVICE char* place_of(int run) const {
    return buffer + (run * 128 + thread_index() % 128) * 16;
  }
};

}  // namespace kdx::attention
