// The bias reaches the Hopper gemm_gemm kernel's warpgroups through shared memory. A warp of its
// own loads and widens it, since any instruction between the two products delays the second.
#pragma once

#include "gemm_gemm/arguments.h"
#include "pipeline/hopper/barrier_ring.h"
#include "tile/numeric.h"

namespace kdx::gemm_gemm {

// Two stages of f32. Within each 16 columns, the four that one lane holds lie together.
template <class I>
class BiasStages {
  using Ring = pipeline::BarrierRing<>;
  static constexpr int kColumns = I::B0::kLines, kStages = 2, kStageBytes = kColumns * 4;

 public:
  static constexpr int kBytes = kStages * (kStageBytes + Ring::kBytesAStage);

  KDX_DEVICE explicit BiasStages(u32 base)
      : base_(base), ring_{base + kStages * kStageBytes, kStages} {}

  // These are ordinary stores and loads, so every thread arrives for itself.
  KDX_DEVICE void initialize(u32 lane) const {
    ring_.initialize(lane, /*producer_arrivals=*/32, /*consumer_warps=*/0, I::kWarpgroups * 128);
  }

  KDX_DEVICE void load(const Arguments& args, int n_tile, u32 lane) {
    u32 bits[kColumns / 32];
#pragma unroll
    for (int i = 0; i < kColumns / 32; ++i) {
      const int column = n_tile * kColumns + i * 32 + lane;
      const i64 index = (I::kPadN ? least(column, args.n - 1) : column) * args.bias_stride;
      bits[i] = load_bits(args.bias, index, args.bias_type);
    }
    ring_.wait_empty();
    const u32 place = lane / 16 * 16 + lane % 8 / 2 * 4 + lane / 8 % 2 * 2 + lane % 2;
#pragma unroll
    for (int i = 0; i < kColumns / 32; ++i) {
      asm volatile("st.shared.f32 [%0], %1;" ::"r"(tile() + (i * 32 + place) * 4),
                   "f"(widen_bits(bits[i], args.bias_type))
                   : "memory");
    }
    ring_.full().arrive();
    ring_.advance();
  }

  KDX_DEVICE void add_to(float (&sums)[kColumns / 2], u32 lane) {
    ring_.wait_full();
#pragma unroll
    for (int group = 0; group < kColumns / 16; ++group) {
      float bias[4];
      asm volatile("ld.shared.v4.f32 {%0,%1,%2,%3}, [%4];"
                   : "=f"(bias[0]), "=f"(bias[1]), "=f"(bias[2]), "=f"(bias[3])
                   : "r"(tile() + group * 64 + lane % 4 * 16)
                   : "memory");
#pragma unroll
      for (int e = 0; e < 8; ++e) sums[group * 8 + e] += bias[e / 4 * 2 + e % 2];
    }
    ring_.release_by_thread();
    ring_.advance();
  }

 private:
  KDX_DEVICE u32 tile() const { return base_ + ring_.stage * kStageBytes; }

  u32 base_;
  Ring ring_;
};

}  // namespace kdx::gemm_gemm
