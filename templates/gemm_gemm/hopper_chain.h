// A warpgroup's 64 rows of both products. wgmma leaves its sums in the very arrangement in which it
// takes an A from registers, so S is only narrowed, and never moves between lanes.
#pragma once

#include "gemm_gemm/hopper_rings.h"
#include "tile/numeric.h"

namespace kdx::gemm_gemm {

// The conversion does ReLU for nothing, and keeps a NaN.
KDX_DEVICE u32 narrow_relu(f16, const float* x) {
  u32 word;
  asm("cvt.rn.relu.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(x[0]), "f"(x[1]));
  return word;
}
KDX_DEVICE u32 narrow_relu(bf16, const float* x) {
  u32 word;
  asm("cvt.rn.relu.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(x[0]), "f"(x[1]));
  return word;
}

template <class I>
class Chain {
  using T = typename I::A::Type;
  using TileA = typename Rings<I>::A::Tile;
  using TileB0 = typename Rings<I>::B0::Tile;
  using TileB1 = typename Rings<I>::B1::Tile;
  static constexpr int kTileN = I::B0::kLines;
  static_assert(I::SecondMma::kWidth == I::B1::kLines);

 public:
  float result[I::B1::kLines / 2];

  KDX_DEVICE Chain(const Arguments& args, const Rings<I>& rings, u32 warpgroup)
      : args_(args), rings_(rings), warpgroup_(warpgroup), lane_(thread_index() % 32) {}

  // Makes the first tile of S, with no second product to go with it.
  KDX_DEVICE void start() {
    multiply_first(0, [] {}, [] {});
  }

  // Adds tile `n` of S times B1 to the result. Right behind that it queues the next tile of S, if
  // there is one. Two warpgroups take turns at this, so one activates while the other multiplies.
  KDX_DEVICE void step(int n, bool followed) {
    const int next = n + 1 < args_.n_tiles ? n + 1 : 0;
    narrow_intermediate(n);
    if constexpr (I::kWarpgroups == 2) rings_.turn(warpgroup_).wait(parity_ ^ warpgroup_);
    parity_ ^= 1;
    const auto pass_turn = [&] {
      if (I::kWarpgroups == 2 && lane_ == 0) rings_.turn(warpgroup_ ^ 1).arrive();
    };

    if (followed) {
      queue_second(n);
      multiply_first(next, pass_turn, [&] { rings_.b1.template release<1>(lane_); });
    } else {
      queue_second(n);
      pass_turn();
      wgmma_wait<0>();
    }
    pin_registers(result);
    pin_intermediate();
  }

 private:
  KDX_DEVICE void queue_second(int n) {
    const u64 b1 = rings_.b1.take(0);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kTileN / 16; ++step) {
      I::SecondMma::multiply(result, intermediate_.words + step * 4,
                             b1 + TileB1{}.descriptor_step(0, step), step > 0 || n > 0);
    }
    wgmma_commit();
  }

  KDX_DEVICE void queue_first(bool accumulate) {
    const u64 a = rings_.a.take(warpgroup_ * 64), b0 = rings_.b0.take(0);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < I::A::kDepth / 16; ++step) {
#pragma unroll
      for (int line = 0; line < kTileN; line += I::FirstMma::kWidth) {
        I::FirstMma::multiply(sums_ + line / 2, a + TileA{}.descriptor_step(0, step),
                              b0 + TileB0{}.descriptor_step(line, step), step > 0 || accumulate);
      }
    }
    wgmma_commit();
  }

  // `queued` is called after the first tile of K and not the last, since the ring may need the
  // other warpgroup to move before it can deliver more. `drained` is called once all that was
  // queued earlier has finished.
  template <class Queued, class Drained>
  KDX_DEVICE void multiply_first(int n, Queued queued, Drained drained) {
    const bool keeps_a = a_stays<I>(args_) && n + 1 < args_.n_tiles;
    const auto a_start = rings_.a;
    queue_first(false);
    queued();
    wgmma_wait<1>();
    drained();
#pragma unroll 1
    for (int k = 1; k < args_.k_tiles; ++k) {
      queue_first(true);
      wgmma_wait<1>();
      rings_.b0.template release<2>(lane_);
      if (!keeps_a) rings_.a.template release<2>(lane_);
    }
    wgmma_wait<0>();
    pin_registers(sums_);
    rings_.b0.template release<1>(lane_);
    if (keeps_a) {
      rings_.a = a_start;
    } else {
      rings_.a.template release<1>(lane_);
    }
  }

  KDX_DEVICE int column_of(int e) const { return e / 4 * 8 + lane_ % 4 * 2 + e % 2; }

  KDX_DEVICE void narrow_intermediate(int n) {
    const bool relu = args_.activation == Activation::kRelu;
    if (args_.bias) rings_.bias.add_to(sums_, lane_);
    // Unlikely, so that its long code lies apart from the loop.
    if (__builtin_expect(!relu && args_.activation != Activation::kNone, 0))
      activate(sums_, args_.activation);
    // B1 is zero there too, but an infinite A would have left a NaN to multiply it by.
    if (const int columns = args_.n - n * kTileN; I::kPadN && columns < kTileN) {
#pragma unroll
      for (int e = 0; e < kTileN / 2; ++e) sums_[e] = column_of(e) < columns ? sums_[e] : 0.0f;
    }
    if (relu) {
#pragma unroll
      for (int w = 0; w < kTileN / 4; ++w) intermediate_.words[w] = narrow_relu(T{}, sums_ + w * 2);
    } else {
      intermediate_ = narrow_all<T, kTileN / 2>(sums_);
    }
    pin_intermediate();
  }

  // wgmma reads these registers until it has finished, which the compiler cannot see.
  KDX_DEVICE void pin_intermediate() {
#pragma unroll
    for (u32& word : intermediate_.words) asm volatile("" : "+r"(word)::"memory");
  }

  const Arguments& args_;
  Rings<I> rings_;
  u32 warpgroup_, lane_, parity_ = 1;
  float sums_[kTileN / 2];
  Pack<T, kTileN / 2> intermediate_;
};

}  // namespace kdx::gemm_gemm
