// A warpgroup's 64 rows of both products. wgmma's accumulator layout is also the layout of its
// register operand, so S is only narrowed, and never moves between lanes.
#pragma once

#include "gemm_gemm/hopper_rings.h"
#include "tile/numeric.h"

namespace kdx::gemm_gemm {

// The conversion does ReLU at no cost, and keeps a NaN.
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
  // this step is `followed` by another. That is one turn of the ping-pong.
  KDX_DEVICE void step(int n, bool followed) {
    const int next = n + 1 < args_.n_tiles ? n + 1 : 0;
    narrow_intermediate(n);
    rings_.ping_pong.wait_turn(warpgroup_, turns_++);
    const auto pass_turn = [&] { rings_.ping_pong.pass_turn(warpgroup_, lane_); };

    if (followed) {
      queue_second(n);
      multiply_first(next, pass_turn, [&] { rings_.b1.release_taken(1, lane_); });
    } else {
      queue_second(n);
      pass_turn();
      wgmma_wait<0>();
      // Only the producer's tail, in a cluster, waits for this last stage.
      if constexpr (I::B1::kSharers > 1) rings_.b1.release_taken(1, lane_);
    }
    pin_registers(result);
    // wgmma read these until now, which the compiler cannot see.
    pin_registers(intermediate_.words);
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
      rings_.b0.release_taken(2, lane_);
      if (!keeps_a) rings_.a.release_taken(2, lane_);
    }
    wgmma_wait<0>();
    pin_registers(sums_);
    rings_.b0.release_taken(1, lane_);
    if (keeps_a) {
      rings_.a = a_start;
    } else {
      rings_.a.release_taken(1, lane_);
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
    pin_registers(intermediate_.words);
  }

  const Arguments& args_;
  Rings<I> rings_;
  u32 warpgroup_, lane_, turns_ = 0;
  float sums_[kTileN / 2];
  Pack<T, kTileN / 2> intermediate_;
};

}  // namespace kdx::gemm_gemm
