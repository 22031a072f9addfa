// The bias reaches the Hopper gemm_gemm kernel's warpgroups through shared memory. A warp of its
// own loads and widens it, since any instruction between the two products delays the second.
#pragma once

#include "gemm_gemm/arguments.h"
#include "tile/hopper.h"
#include "tile/numeric.h"

namespace kdx::gemm_gemm {

// Two stages of f32. Within each 16 columns, the four that one lane holds lie together.
template <class I>
struct BiasRing {
  static constexpr int kColumns = I::B0::kLines, kStageBytes = kColumns * 4;
  static constexpr int kBytes = 2 * kStageBytes + 4 * 8;

  u32 base;
  u32 count = 0;

  KDX_DEVICE u32 tile() const { return base + count % 2 * kStageBytes; }
  KDX_DEVICE Barrier full(u32 stage) const { return {base + 2 * kStageBytes + stage * 8}; }
  KDX_DEVICE Barrier empty(u32 stage) const { return full(2 + stage); }
  // Every lane arrives, since racecheck does not let one speak for its warp.
  KDX_DEVICE void initialize(u32 lane) const {
    if (lane < 2) {
      full(lane).initialize(32);
      empty(lane).initialize(I::kWarpgroups * 128);
    }
  }

  KDX_DEVICE void fill(const Arguments& args, int n_tile, u32 lane) {
    u32 bits[kColumns / 32];
#pragma unroll
    for (int i = 0; i < kColumns / 32; ++i) {
      const int column = n_tile * kColumns + i * 32 + lane;
      const i64 index = (I::kPadN ? least(column, args.n - 1) : column) * args.bias_stride;
      bits[i] = load_bits(args.bias, index, args.bias_type);
    }
    empty(count % 2).wait(count / 2 % 2 ^ 1);
    const u32 place = lane / 16 * 16 + lane % 8 / 2 * 4 + lane / 8 % 2 * 2 + lane % 2;
#pragma unroll
    for (int i = 0; i < kColumns / 32; ++i) {
      asm volatile("st.shared.f32 [%0], %1;" ::"r"(tile() + (i * 32 + place) * 4),
                   "f"(widen_bits(bits[i], args.bias_type))
                   : "memory");
    }
    full(count % 2).arrive();
    ++count;
  }

  KDX_DEVICE void add_to(float (&sums)[kColumns / 2], u32 lane) {
    full(count % 2).wait(count / 2 % 2);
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
    empty(count % 2).arrive();
    ++count;
  }
};

}  // namespace kdx::gemm_gemm
