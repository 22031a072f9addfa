// A consumer lane's share of a stage of narrow weights, widened for wgmma's register operand.
//
// For each instruction along K, a lane needs the pairs at k = 2 (lane % 4) and 8 further on, in an
// upper and a lower line of each 64. A packed row holds a lane's pairs for two steps in one word.
#pragma once

#include "pipeline/hopper/main_loop.h"
#include "pipeline/hopper/packed_stages.h"

namespace kdx::pipeline {

template <class T>
KDX_DEVICE T shared_at(u32 address) {
  return *static_cast<const T*>(__cvta_shared_to_generic(address));
}

// Of packed rows. Each of a line's four lanes makes the scales of one span of K ready, and shuffles
// share them as their turn comes.
template <class I, int kSpan>
class PackedFragments {
  using T = typename I::A::Type;
  using Q = typename I::B::Stored;
  using Tile = StageTile<typename I::B>;
  using Widener = Dequantizer<T, Q>;
  static constexpr int kRepeats = WarpgroupTile<I>::kRepeatsX, kRuns = Tile::kRuns;
  static constexpr bool kInt4 = kSame<Q, int4>;

 public:
  // 16-bit arithmetic takes its time from wgmma. So where registers allow, each pair gets one such
  // instruction, and what is left of the scale multiplies each stage's sums in f32.
  // kerndex/pipeline/order.py knows of this.
  static constexpr bool kPromotes = kSpan == I::B::kDepth && (kInt4 || kSame<T, bf16>) &&
                                    kRepeats * WarpgroupTile<I>::kSums <= 64;

  // row_of(line) is the stage's row for a line of the tile. It only moves the line's bits about, so
  // the offsets of a line's parts add up. They are opaque, or each stage would work them out again.
  template <class RowOf>
  KDX_DEVICE PackedFragments(const WarpgroupTile<I>& tile, u32 group_shift, RowOf row_of)
      : group_shift_(group_shift), lane_k_(opaque(tile.lane % 4 * kSpan)) {
    const u32 first = tile.first_x + tile.warp * 16;
    weights_ = opaque(Tile::offset(row_of(first + tile.lane % 16)) + tile.lane / 16 * kChunkBytes);
    scales_ = opaque(Tile::offset(row_of(first + tile.lane / 4)) + Tile::kScales);
    lower_ = opaque(Tile::offset(row_of(8)));
#pragma unroll
    for (int i = 0; i < kRepeats; ++i) repeats_[i] = i ? opaque(Tile::offset(row_of(i * 64))) : 0;
  }

  // Reads the stage at `address`, which starts at that k.
  KDX_DEVICE void start(u32 address, u32 k, bool is_first) {
    span_ = k / kSpan;
#pragma unroll
    for (int run = 0; run < kRuns; run += 2) {
#pragma unroll
      for (int i = 0; i < kRepeats; ++i)
        load_matrices(address + weights_ + repeats_[i] + run * kChunkBytes, words_[i] + 2 * run);
    }
    if (is_first || k % (4 * kSpan) == 0) {
#pragma unroll
      for (int l = 0; l < 2 * kRepeats; ++l) {
        prepare(held_[l / 2][l % 2], address + scales_ + repeats_[l / 2] + l % 2 * lower_,
                k / (4 * kSpan) * (4 * kSpan) + lane_k_);
      }
    }
  }

  // The two pairs for instruction `step` of the upper (0) or lower line of 64 lines `i`.
  KDX_DEVICE Pack<T, 4> pairs(int i, int lower, int step) {
    const int run = step / 2;
    u32(&scales)[kWords] = current_[i][lower];
    if (step * 16 % kSpan == 0) {
#pragma unroll
      for (int w = 0; w < kWords; ++w) scales[w] = shared(held_[i][lower].words[w], run);
    }
    const auto pair = [&](int p) {
      const u32 word = words_[i][2 * run + lower];
      if constexpr (kInt4 && kPromotes) {
        return Widener::steps(word, p, scales[0]);
      } else if constexpr (kInt4) {
        return Widener::pair(word, p, scales[0], scales[1]);
      } else {
        const u32 power = run % 2 ? half_twice<1>(scales[run / 2]) : half_twice<0>(scales[run / 2]);
        return kPromotes ? Widener::tiny_pair(word, p, power) : Widener::pair(word, p, power);
      }
    };
    return {{pair(step % 2 * 2), pair(step % 2 * 2 + 1)}};
  }

  // With kPromotes, what multiplies the stage's sums in that line.
  KDX_DEVICE float factor(int i, int lower) const {
    return bit_cast<float>(shared(bit_cast<u32>(held_[i][lower].factor), 0));
  }

 private:
  // What `pairs` takes of a span's scales. fp4 has a word for two runs.
  static constexpr int kWords = kInt4 ? 2 - kPromotes : kRuns / 2;
  struct Scales {
    u32 words[kWords];
    float factor;
  };

  KDX_DEVICE u32 shared(u32 held, int run) const { return __shfl_sync(~0u, held, span_ + run, 4); }

  // Those of the span at that k, from a row's 16 bytes at `address`.
  KDX_DEVICE void prepare(Scales& scales, u32 address, u32 k) const {
    u32 bits[kInt4 ? 1 : kRuns];
#pragma unroll
    for (int run = 0; run < (kInt4 ? 1 : kRuns); ++run) {
      const u32 byte = Tile::scale_byte(k + run * kRunWeights, group_shift_) % 16;
      bits[run] = shared_at<Unsigned<Tile::kScaleBytes>>(address + byte);
    }
    if constexpr (kInt4) {
      const Widener widener(bits[0]);
      scales.words[0] = widener.minus_zero();
      if constexpr (!kPromotes) scales.words[1] = widener.terms();
      scales.factor = widener.scale();
    } else {
      // tiny_pair needs 2^126 times the scale, which a bf16 holds for scales up to 2. The factor
      // takes what the span's largest has beyond that.
      u32 largest = 128;
#pragma unroll
      for (u32 own : bits) largest = most(largest, own);
      scales.factor = widen_e8m0(largest) / 2;
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        const u32 both = bits[2 * w] | bits[2 * w + 1] << 16;
        scales.words[w] = kPromotes ? (both + (254 - largest) * 0x10001) << 7 : e8m0_pair(both);
      }
    }
  }

  u32 group_shift_, lane_k_, span_;
  // Offsets in a stage: for the lane, and what to add to those for its other lines.
  u32 weights_, scales_, lower_, repeats_[kRepeats];
  u32 words_[kRepeats][2 * kRuns], current_[kRepeats][2][kWords];
  Scales held_[kRepeats][2] = {};
};

// The same of plain 8-bit rows, whose scales the epilogue applies.
template <class I>
class ByteFragments {
  using T = typename I::A::Type;
  using Q = typename I::B::Stored;

 public:
  static constexpr bool kPromotes = false;

  KDX_DEVICE explicit ByteFragments(const WarpgroupTile<I>& tile)
      : offset_(opaque(swizzled<128>(tile.line_x(0, 0) * 128) + tile.lane / 2 % 2 * 4)),
        selector_(opaque(tile.lane % 2 ? 0x7632 : 0x5410)) {}

  KDX_DEVICE void start(u32 address, u32, bool) { address_ = address + offset_; }

  KDX_DEVICE Pack<T, 4> pairs(int i, int lower, int step) const {
    const u32 line = step / 8 * I::B::kLines + i * 64 + lower * 8;
    const u32 chunk = (address_ ^ step % 8 * 16) + line * 128;
    const u32 word = __byte_perm(shared_at<u32>(chunk), shared_at<u32>(chunk + 8), selector_);
    if constexpr (kSame<Q, fp8> && kSame<T, f16>) return {{fp8_pair<0>(word), fp8_pair<1>(word)}};
    float values[4];
    widen_word<Q>(word, 1, values);
    return narrow_exact<T, 4>(values);
  }

 private:
  u32 offset_, selector_, address_;
};

}  // namespace kdx::pipeline
