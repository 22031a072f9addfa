// The shared memory of the Hopper gemm_gemm kernel. A, B0 and B1 each have a ring of their own, so
// that no operand waits behind another's full ring.
#pragma once

#include "gemm_gemm/hopper_bias.h"
#include "pipeline/hopper/stages.h"

namespace kdx::gemm_gemm {

// In order: the three rings, the buffers that C leaves through, the bias, then the barriers.
template <class I>
struct Rings {
  using A = pipeline::OperandStages<typename I::A>;
  using B0 = pipeline::OperandStages<typename I::B0>;
  using B1 = pipeline::OperandStages<typename I::B1>;
  using Turns = pipeline::PingPong<I::kWarpgroups>;
  static constexpr int kStaging = A::kBytes + B0::kBytes + B1::kBytes;
  static constexpr int kBias = kStaging + I::kStagingBytes,
                       kBarriers = kBias + BiasStages<I>::kBytes;
  static constexpr int kTurns =
      kBarriers + A::kBarrierBytes + B0::kBarrierBytes + B1::kBarrierBytes;
  static_assert(kTurns + Turns::kBytes <= I::kSharedBytes);

  u32 base;
  A a{base, base + kBarriers};
  B0 b0{a.tiles + A::kBytes, a.barriers + A::kBarrierBytes};
  B1 b1{b0.tiles + B0::kBytes, b0.barriers + B0::kBarrierBytes};
  BiasStages<I> bias{base + kBias};
  Turns ping_pong{base + kTurns};

  KDX_DEVICE void initialize(u32 lane) const {
    a.initialize(lane, /*producer_arrivals=*/1, I::kWarpgroups * 4);
    b0.initialize(lane, /*producer_arrivals=*/1, I::kWarpgroups * 4);
    b1.initialize(lane, /*producer_arrivals=*/1, I::kWarpgroups * 4);
    bias.initialize(lane);
    ping_pong.initialize(lane, /*warps_a_group=*/4);
  }
};

// If all of K fits in its ring, A is loaded once for a tile of C, and not once for each tile of S.
template <class I>
KDX_DEVICE bool a_stays(const Arguments& args) {
  return args.k_tiles <= I::A::kStages;
}

}  // namespace kdx::gemm_gemm
