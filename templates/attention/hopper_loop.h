// A consumer warpgroup of the Hopper kernel. wgmma's accumulator layout is also the layout of its
// register operand, so the weights are only narrowed, and never move between lanes.
//
// A step queues the scores of one tile of keys, and then the product of the last tile's weights and
// V. The steps run on across items: an item's first scores go with the last product of the one
// before, whose rows are stored while another warpgroup multiplies.
#pragma once

#include "attention/hopper_results.h"
#include "attention/hopper_rings.h"
#include "attention/hopper_softmax.h"

namespace kdx::attention {

template <class I, bool kSharedKv>
class HopperLoop {
  using T = typename I::T;
  using Shared = Rings<I, kSharedKv>;
  using QTile = typename Shared::Q::Tile;
  using KTile = typename Shared::K::Tile;
  static constexpr int kColumns = I::kVDim / I::kWavesN;

 public:
  KDX_DEVICE HopperLoop(const Arguments& args, const Shared& rings, u32 warp)
      : args_(args),
        rings_(rings),
        warp_(warp),
        q_(rings.q(I::kWavesN > 1 ? 0 : warp / 4)),
        k_(rings.k()),
        v_(rings.v()),
        items_(rings.assignments()),
        relay_(rings.relay()) {}

  KDX_DEVICE void run() {
    int tiles = items_.await();
    if (tiles == 0) return;
    take_queries();
    queue</*kScores=*/true, /*kValues=*/false>();
    start_item();
    weigh</*kPending=*/0>(tiles == 1);
    narrow_weights();
    while (true) {
#pragma unroll 1
      while (--tiles) {
        queue<true, true>();
        key_ += I::kKeys, has_sums_ = true;
        weigh<1>(tiles == 1);
        await_values();
        narrow_weights();
        rescale();
      }

      Assignments finished = items_;
      Denominator denominators[2];
      items_.advance();
      tiles = items_.await();
      if (tiles == 0) {
        queue<false, true>();
        softmax_.denominators(denominators);
        await_values();
        return write(finished, denominators);
      }
      take_queries();
      queue<true, true>();
      softmax_.denominators(denominators);
      start_item();
      weigh<1>(tiles == 1);
      await_values();
      narrow_weights();
      write(finished, denominators);
    }
  }

  // For two warpgroups that divide the columns of V. Each scores every other tile, so that one's
  // softmax runs under the other's scores, and each multiplies the weights of all the tiles.
  KDX_DEVICE void alternate() {
    while (int tiles = items_.await()) {
      take_queries();
      start_item();
      if (relay_.stage == warpgroup()) {
        queue_scores(k_.take(0));
        weigh<0>(tiles <= 2);
        multiply_own_weights();
        --tiles;
      } else if (tiles == 1 && !I::kQInRegisters) {
        q_.release_taken(1, lane());
      }
#pragma unroll 1
      for (; tiles >= 2; tiles -= 2) {
        k_.advance();
        queue_scores(k_.take(0));
        queue_relayed_weights();
        weigh<1>(tiles <= 3);
        await_values();
        multiply_own_weights();
      }
      if (tiles) {
        k_.advance();
        queue_relayed_weights();
        await_values();
      }
      Denominator denominators[2];
      softmax_.denominators(denominators);
      // The second warpgroup stages its results in the relay's buffer.
      named_barrier<256>(3);
      write(items_, denominators);
      named_barrier<256>(3);
    }
  }

 private:
  static KDX_DEVICE u32 lane() { return thread_index() % 32; }
  KDX_DEVICE u32 warpgroup() const { return warp_ / 4; }
  KDX_DEVICE int first_row() const {
    return warpgroup() / I::kWavesN * 64 + warp_ % 4 * 16 + lane() / 4;
  }
  KDX_DEVICE int first_column() const { return warpgroup() % I::kWavesN * kColumns; }

  KDX_DEVICE void take_queries() {
    q_.wait_full();
    if constexpr (I::kQInRegisters) {
      const u32 line = warp_ % 4 * 16 + lane() % 16;
#pragma unroll
      for (int step = 0; step < I::kHeadDim / 16; ++step) {
        const u32 in_slab = swizzled<128>(line * 128 + step % 4 * 32 + lane() / 16 * 16);
        load_matrices(q_.tile() + step / 4 * QTile::kSlabBytes + in_slab, queries_ + step * 4);
      }
      pin_registers(queries_);
      q_.release_by_thread();
    } else {
      q_tile_ = q_.tile();
      fence_async_proxy();
    }
    q_.advance();
  }

  KDX_DEVICE void start_item() {
    const Assignment& own = items_.current();
    key_ = uniform(own.first_key), has_sums_ = false;
    valid_ = {I::kWindow ? int(uniform(own.valid.first)) : 0, int(uniform(own.valid.end))};
    softmax_.start(args_, own, first_row());
  }

  // One turn at the tensor cores.
  template <bool kScores, bool kValues>
  KDX_DEVICE void queue() {
    if constexpr (kValues) clear_invalid_values();
    const u64 k = kScores ? k_.take(0) : 0;
    rings_.turns().wait_turn(warpgroup(), turns_++);
    if constexpr (kScores) queue_scores(k);
    if constexpr (kValues) queue_values();
    rings_.turns().pass_turn(warpgroup(), lane());
  }

  KDX_DEVICE void queue_scores(u64 k) {
    // Opaque, or each step's descriptor would be worked out ahead of the loop, and kept.
    const u64 q = I::kQInRegisters ? 0 : QTile::descriptor(opaque(q_tile_), 0);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < I::kHeadDim / 16; ++step) {
      const u64 keys = k + KTile{}.descriptor_step(0, step);
      if constexpr (I::kQInRegisters) {
        I::ScoreMma::multiply(scores_, queries_ + step * 4, keys, step > 0);
      } else {
        I::ScoreMma::multiply(scores_, q + QTile{}.descriptor_step(0, step), keys, step > 0);
      }
    }
    wgmma_commit();
  }

  // This product sums over the keys, so to wgmma V is MN-major, and its slabs are panels.
  KDX_DEVICE void queue_values() {
    const u64 v = matrix_descriptor(own_values(), KTile::kSlabBytes);
    v_.wait_full();
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < I::kKeys / 16; ++step) {
      I::ValueMma::multiply(sums_, weights_.words + step * 4, v + step * (16 * 128 >> 4),
                            step > 0 || has_sums_);
    }
    wgmma_commit();
  }

  KDX_DEVICE u32 own_values() const { return v_.tile() + first_column() / 64 * KTile::kSlabBytes; }

  // A weight of 0 would not hide a NaN. Each warpgroup clears all that it is about to read.
  KDX_DEVICE void clear_invalid_values() const {
    if (__builtin_expect(key_ >= valid_.first && key_ + I::kKeys <= valid_.end, 1)) return;
    v_.wait_full();
    char* tile = rings_.pointer(own_values());
#pragma unroll 1
    for (int first = 0; first < I::kKeys; first += 16) {
      const int at = first * 8 + thread_index() % 128;
      if (key_ + at / 8 >= valid_.first && key_ + at / 8 < valid_.end) continue;
#pragma unroll
      for (int slab = 0; slab < kColumns / 64; ++slab)
        Pack<T, 8>{}.store(tile + slab * KTile::kSlabBytes + at * 16);
    }
    fence_async_proxy();
    named_barrier<128>(1 + warpgroup());
  }

  // The softmax of the scores, behind which kPending products are queued.
  template <int kPending>
  KDX_DEVICE void weigh(bool is_last) {
    wgmma_wait<kPending>();
    pin_registers(scores_);
    if constexpr (!kSharedKv) k_.release_taken(1, lane());
    if constexpr (I::kQInRegisters) {
      pin_registers(queries_);
    } else if (is_last) {
      q_.release_taken(1, lane());
    }
    softmax_.weigh(args_, scores_, key_);
    pin_registers(scores_);
  }

  KDX_DEVICE void await_values() {
    wgmma_wait<0>();
    pin_registers(sums_);
    // wgmma read these until now, which the compiler cannot see.
    pin_registers(weights_.words);
    if constexpr (Shared::kWidens) {
      // This thread may have cleared what ordinary stores will overwrite.
      v_.release_by_thread();
    } else {
      v_.release(v_.stage, lane());
    }
    v_.advance();
  }

  KDX_DEVICE void narrow_weights() {
    weights_ = narrow_all<T, I::kKeys / 2>(scores_);
    pin_registers(weights_.words);
  }

  KDX_DEVICE void queue_weights() {
    rescale();
    clear_invalid_values();
    queue_values();
    key_ += I::kKeys, has_sums_ = true;
  }
  KDX_DEVICE void multiply_own_weights() {
    narrow_weights();
    relay_.send(weights_, softmax_.rows());
    queue_weights();
    await_values();
  }
  KDX_DEVICE void queue_relayed_weights() {
    softmax_.adopt(relay_.receive(weights_));
    pin_registers(weights_.words);
    queue_weights();
  }

  KDX_DEVICE void rescale() {
    const auto& factors = softmax_.factors;
    if (__any_sync(~0u, factors[0] != 1 || factors[1] != 1)) {
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) sums_[i] *= factors[softmax_.row_of(i)];
    }
    pin_registers(sums_);
  }

  KDX_DEVICE void write(Assignments& finished, const Denominator (&denominators)[2]) {
    const Item<I> item = finished.current().item<I>(args_);
    if (int(uniform(first_row())) < int(uniform(item.rows))) {
      write_rows(item, opaque(first_row()), first_column(), sums_, denominators,
                 ResultBuffers<I, Shared::kMultiplyingWarps>(rings_.staging(), warp_));
    }
    finished.finish();
  }

  const Arguments& args_;
  const Shared& rings_;
  u32 warp_, turns_ = 0;
  typename Shared::Q q_;
  typename Shared::K k_;
  typename Shared::V v_;
  Assignments items_;
  Relay<I> relay_;
  HopperSoftmax<I> softmax_;
  // The first key of the newest weights, and whether their item has had others.
  int key_;
  bool has_sums_;
  Span valid_;
  u32 q_tile_;
  u32 queries_[I::kHeadDim / 4];
  float scores_[I::kKeys / 2], sums_[kColumns / 2];
  Pack<T, I::kKeys / 2> weights_;
};

}  // namespace kdx::attention
