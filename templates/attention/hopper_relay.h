// Where two warpgroups divide the head, the first makes all the weights, and relays them to the
// second. Each thread gets those of its counterpart, so they stay in wgmma's layout.
#pragma once

#include "attention/results.h"
#include "pipeline/hopper/barrier_ring.h"

namespace kdx::attention {

template <class I>
struct Relay : pipeline::BarrierRing<> {
  using Weights = Pack<typename I::T, I::kKeys / 2>;
  // Of a lane's two rows. The denominators come only with an item's last weights.
  struct Rows {
    float factors[2];
    Denominator denominators[2];
  };
  static constexpr int kWeightBytes = 128 * Weights::kBytes, kBytes = kWeightBytes + 1024;
  static_assert(32 * sizeof(Rows) <= kBytes - kWeightBytes);

  char* buffer;

  KDX_DEVICE void put(const Weights& weights, const Rows& rows) {
    wait_empty();
#pragma unroll
    for (int run = 0; run < kRuns; ++run) weights.template part<8>(run).store(place_of(run));
    if (thread_index() % 4 == 0) own_rows() = rows;
  }
  KDX_DEVICE void send() {
    full().arrive();
    advance();
  }

  // The buffer is the receiver's, until it calls `finish`.
  KDX_DEVICE Rows receive(Weights& weights) const {
    wait_full();
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const auto part = Pack<typename I::T, 8>::load(place_of(run));
#pragma unroll
      for (int w = 0; w < 4; ++w) weights.words[run * 4 + w] = part.words[w];
    }
    return own_rows();
  }
  KDX_DEVICE void finish() {
    release_by_thread();
    advance();
  }

 private:
  static constexpr int kRuns = Weights::kBytes / 16;

  KDX_DEVICE char* place_of(int run) const {
    return buffer + (run * 128 + thread_index() % 128) * 16;
  }
  KDX_DEVICE Rows& own_rows() const {
    return reinterpret_cast<Rows*>(buffer + kWeightBytes)[thread_index() % 128 / 4];
  }
};

}  // namespace kdx::attention
