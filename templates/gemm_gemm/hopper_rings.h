// The shared memory of the Hopper gemm_gemm kernel. A, B0 and B1 each have a ring of their own, so
// that no operand waits behind another's full ring.
#pragma once

#include "gemm_gemm/hopper_bias.h"
#include "pipeline/hopper/stages.h"

namespace kdx::gemm_gemm {

// A barrier ring whose stages hold one operand's tiles.
template <class Operand>
struct OperandStages : pipeline::BarrierRing<Operand::kSharers> {
  using Ring = pipeline::BarrierRing<Operand::kSharers>;
  using Tile = pipeline::StageTile<Operand>;
  static constexpr int kBytes = Operand::kStages * Tile::kBytes;
  static constexpr int kBarrierBytes = Operand::kStages * Ring::kBytesAStage;

  u32 tiles;

  KDX_DEVICE OperandStages(u32 tiles, u32 barriers)
      : Ring{barriers, Operand::kStages}, tiles(tiles) {}

  KDX_DEVICE u32 tile() const { return tiles + this->stage * Tile::kBytes; }

  // Waits for the next tile, and gives its descriptor from that line on.
  KDX_DEVICE u64 take(int line) {
    const u64 descriptor = Tile::descriptor(tile(), line);
    this->wait_full();
    this->advance();
    return descriptor;
  }
  // Releases the tile taken last (1), or the one before it (2).
  KDX_DEVICE void release_taken(u32 ago, u32 lane) const {
    this->release(this->previous(ago), lane);
  }
};

// In order: the three rings, the buffers that C leaves through, the bias, then the barriers.
template <class I>
struct Rings {
  using A = OperandStages<typename I::A>;
  using B0 = OperandStages<typename I::B0>;
  using B1 = OperandStages<typename I::B1>;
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
