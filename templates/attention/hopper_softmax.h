// The online softmax of a warp's 16 rows, in wgmma's layout. A lane has two rows, 8 apart, and of
// each 8 keys it has two.
//
// A row's weights are relative to its `top`, which is raised only once a score exceeds it by a
// margin, as in FlashAttention-4. Most tiles then need no exact maximum, and rescale nothing.
#pragma once

#include "attention/hopper_rings.h"
#include "attention/hopper_softcap.h"

namespace kdx::attention {

template <class I>
class HopperSoftmax {
  static constexpr int kCount = I::kKeys / 2;
  using Scores = float[kCount];

 public:
  // What the rows' earlier sums must be multiplied by, since the last `weigh`.
  float factors[2];

  // Begins an item, in whose tile this lane's first row is `in_tile`.
  KDX_DEVICE void start(const Arguments& args, const Assignment& own, int in_tile) {
    const Item<I> item = own.item<I>(args);
    scale_ = own.scale;
    is_plain_ = uniform(scale_ > 0x1p-100f && !has_softcap(args) && !has_alibi(args));
    const int first_token = args.packed_heads.quotient(item.row_tile * I::kRows);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const Row row = item.row(in_tile + r * 8);
      const int later = row.token - first_token;
      kept_[r] = {own.reach.first + later, least(own.reach.end + later, item.keys)};
      positions_[r] = row.token + item.keys - item.queries;
      slopes_[r] = has_alibi(args) ? *args.alibi_slopes.at<float>(item.sequence, 0, row.head) : 0;
      tops_[r] = -kInfinity, totals_[r] = 0;
    }
    // Later rows keep later keys.
    kept_by_all_ = {I::kWindow ? __shfl_sync(~0u, kept_[1].first, 31) : 0,
                    __shfl_sync(~0u, kept_[0].end, 0)};
  }

  // Turns the products for the keys from `first` on into their weights.
  KDX_DEVICE void weigh(const Arguments& args, Scores& scores, int first) {
    if (__builtin_expect(!is_plain_, 0)) adjust(args, scores, first);
    if (first < kept_by_all_.first || first + I::kKeys > kept_by_all_.end) mask(scores, first);

    const float to_exponent = unit() * kLog2E;
    float offsets[2];
    bool is_usual = true;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      factors[r] = 1, offsets[r] = -tops_[r] * to_exponent;
      is_usual &= (upper_bound(scores, r) - tops_[r]) * to_exponent <= kMargin;
      is_usual &= !is_large(offsets[r]);
    }
    if (!__all_sync(~0u, is_usual)) raise_tops(scores, to_exponent, offsets);
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      scores[i] = fast_exp2(fused_multiply_add(scores[i], to_exponent, offsets[row_of(i)]));
#pragma unroll
    for (int r = 0; r < 2; ++r)
      totals_[r] = fused_multiply_add(totals_[r], factors[r],
                                      reduce(scores, r, [](float a, float b) { return a + b; }));
  }

  KDX_DEVICE RunningRows rows() const { return {{tops_[0], tops_[1]}, {totals_[0], totals_[1]}}; }
  // Goes on from another warpgroup's `weigh`.
  KDX_DEVICE void adopt(const RunningRows& rows) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float top = rows.tops[r];
      factors[r] = top == tops_[r] ? 1 : fast_exp2((tops_[r] - top) * (unit() * kLog2E));
      tops_[r] = top, totals_[r] = rows.totals[r];
    }
  }

  KDX_DEVICE void denominators(Denominator (&rows)[2]) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float pair = totals_[r] + shuffle_xor(totals_[r], 1);
      rows[r] = {tops_[r] * unit(), pair + shuffle_xor(pair, 2)};
    }
  }

  // Which of the lane's rows an element of wgmma's result is in.
  static KDX_DEVICE constexpr int row_of(int i) { return i / 2 % 2; }

 private:
  // A weight is at most 2 to this power.
  static constexpr float kMargin = 6;

  // One multiply-add gives an exponent, unless the offset is so large that its rounding matters.
  static KDX_DEVICE bool is_large(float offset) { return __builtin_fabsf(offset) > 0x1p10f; }

  // The largest of 0 and the lane's part of a row. Positive floats compare as integers do, and
  // Hopper compares three integers at once.
  static KDX_DEVICE float upper_bound(const Scores& scores, int r) {
    int bounds[2] = {};
#pragma unroll
    for (int i = r * 2; i < kCount; i += 4) {
      int& bound = bounds[i / 4 % 2];
      bound = __vimax3_s32(bound, bit_cast<int>(scores[i]), bit_cast<int>(scores[i + 1]));
    }
    return bit_cast<float>(most(bounds[0], bounds[1]));
  }

  // It changes nothing for a row within the margin, so no row depends on those beside it.
  KDX_DEVICE void raise_tops(Scores& scores, float to_exponent, float (&offsets)[2]) {
    keep_branch();
    float bases[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float top = reduce(scores, r, [](float a, float b) { return __builtin_fmaxf(a, b); });
      top = __builtin_fmaxf(top, shuffle_xor(top, 1));
      top = __builtin_fmaxf(top, shuffle_xor(top, 2));
      top = (top - tops_[r]) * to_exponent > kMargin ? top : tops_[r];
      bases[r] = top == -kInfinity ? 0.0f : top;
      factors[r] = fast_exp2((tops_[r] - bases[r]) * to_exponent);
      offsets[r] = -bases[r] * to_exponent;
      tops_[r] = top;
    }
    if (__builtin_expect(__any_sync(~0u, is_large(offsets[0]) || is_large(offsets[1])), 0)) {
      keep_branch();
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        bases[r] = is_large(offsets[r]) ? bases[r] : 0;
        offsets[r] = is_large(offsets[r]) ? 0 : offsets[r];
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) scores[i] -= bases[row_of(i)];
    }
  }

  static KDX_DEVICE bool has_softcap(const Arguments& args) {
    return I::kSoftcap && args.softcap != 0;
  }
  static KDX_DEVICE bool has_alibi(const Arguments& args) {
    return I::kAlibi && args.alibi_slopes.data;
  }
  // Plain scores stay unscaled, and their scale joins the factor in the exponent.
  KDX_DEVICE float unit() const { return is_plain_ ? scale_ : 1.0f; }

  // An element's key is the lane's first, and then so many more.
  static KDX_DEVICE int first_key_of_lane(int first) {
    return opaque(first + thread_index() % 4 * 2);
  }
  static KDX_DEVICE constexpr int key_of(int i) { return i / 4 * 8 + i % 2; }

  // Over the lane's part of a row, in two chains, so that no step waits for the one before.
  template <class Join>
  static KDX_DEVICE float reduce(const Scores& scores, int r, Join join) {
    float even = scores[r * 2], odd = scores[r * 2 + 1];
#pragma unroll
    for (int i = 4 + r * 2; i < kCount; i += 4)
      even = join(even, scores[i]), odd = join(odd, scores[i + 1]);
    return join(even, odd);
  }

  KDX_DEVICE void mask(Scores& scores, int first) const {
    const int own = first_key_of_lane(first);
    const int ends[2] = {kept_[0].end - own, kept_[1].end - own};
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      scores[i] = key_of(i) < ends[row_of(i)] ? scores[i] : -kInfinity;
    if (first >= kept_by_all_.first) return;
    keep_branch();
    const int firsts[2] = {kept_[0].first - own, kept_[1].first - own};
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      scores[i] = key_of(i) >= firsts[row_of(i)] ? scores[i] : -kInfinity;
  }

  KDX_DEVICE void adjust(const Arguments& args, Scores& scores, int first) const {
    keep_branch();
    if (has_softcap(args)) {
      cap_scores(scores, scale_, args.softcap);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) scores[i] *= scale_;
    }
    if (has_alibi(args)) {
      const int own = first_key_of_lane(first);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const int distance = positions_[row_of(i)] - own - key_of(i);
        scores[i] -= slopes_[row_of(i)] * __builtin_fabsf(float(distance));
      }
    }
  }

  float scale_;
  bool is_plain_;
  Span kept_by_all_, kept_[2];
  int positions_[2];
  float slopes_[2], tops_[2];
  // Each lane adds up its own weights. The lanes of a row join theirs at the end.
  float totals_[2];
};

}  // namespace kdx::attention
