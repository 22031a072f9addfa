// The online softmax of a wave's rows, with all that changes a score on its way there.
//
// A trait that the instance has is tested once a tile, so a call without it pays for one branch.
#pragma once

#include "attention/products.h"
#include "attention/results.h"

namespace kdx::attention {

template <class I>
class OnlineSoftmax {
  using Shape = WaveShape<I>;
  using Scores = typename Shape::Scores;
  using PerRow = typename Shape::PerRow;
  using Mma = typename Shape::Mma;
  static constexpr int kLaneRows = PerRow::kCount;

 public:
  KDX_DEVICE OnlineSoftmax(const Item<I>& item, Shape wave)
      : item_(item), wave_(wave), mask_(for_the_loop<I>(item.args.mask)) {
    const Arguments& args = item.args;
    scale_ = args.scale * scale_of<I>(args.q_scale, item.kv_head) *
             scale_of<I>(args.k_scale, item.kv_head);
    scale_ = bit_cast<float>(uniform(bit_cast<u32>(scale_)));
    is_plain_ = scale_ > 0x1p-100f && !has_softcap() && !has_alibi() && !has_mask();
    kept_by_all_ = {item.keys_of(I::kRows - 1).first, item.keys_of(0).end};
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      const Row row = item.row(wave.row(r));
      kept_[r] = item.keys_of(wave.row(r));
      positions_[r] = row.token + item.keys - item.queries;
      slopes_[r] = has_alibi() ? *args.alibi_slopes.at<float>(item.sequence, 0, row.head) : 0.0f;
      if (I::kMask) mask_rows_[r] = mask_.index(item.batch, row.token, row.head);
    }
  }

  // Starts loading the mask for the keys from `first` on. It must come before the loads of K and V,
  // since to wait for a load is to wait for all those before it.
  KDX_DEVICE void fetch_mask(int first) {
    if (!has_mask()) return;
    if (item_.args.mask_type == DataType::kBool) {
      load_mask<u8>(first);
    } else if (item_.args.mask_type == DataType::kF32) {
      load_mask<u32>(first);
    } else {
      load_mask<u16>(first);
    }
  }

  // Turns the products for the keys from `first` on into their weights. Returns the factors by
  // which the rows' earlier sums must be multiplied.
  KDX_DEVICE PerRow weigh(Scores& scores, int first) {
    if (!is_plain_) adjust(scores, first);
    if constexpr (I::kPadSeqlen || I::kCausal || I::kWindow) {
      if (first < kept_by_all_.first || first + I::kKeys > kept_by_all_.end) {
        keep_branch();
        change(scores, first, [&](float s, int r, int key) {
          return key >= kept_[r].first && key < kept_[r].end ? s : -kInfinity;
        });
      }
    }

    const auto larger = [](float a, float b) { return __builtin_fmaxf(a, b); };
    const float to_exponent = unit() * kLog2E;
    PerRow factors = tops_;
    zip(tops_, row_reduce(scores, larger), larger);
    PerRow base = tops_;
    map(base, [](float top, int, int) { return top == -kInfinity ? 0.0f : top; });
    const auto weight = [&](float s, float top) { return fast_exp2((s - top) * to_exponent); };
    zip(factors, base, weight);
    zip(scores, base, weight);

    totals_ *= factors;
#pragma unroll
    for (int i = 0; i < scores.kCount; ++i)
      totals_.values[PerRow::template index_of<I::kKeys>(i)] += scores.get(i);
    return factors;
  }

  // The whole wave must call this together.
  KDX_DEVICE void denominators(Denominator (&rows)[kLaneRows]) const {
    Accumulator<typename I::T, Shape::kRows, Mma::kN> shares;
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) shares.set(r * Shape::kEach, totals_.get(r));
    const PerRow totals = row_sum(shares);
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) rows[r] = {tops_.get(r) * unit(), totals.get(r)};
  }

 private:
  KDX_DEVICE bool has_softcap() const { return I::kSoftcap && item_.args.softcap != 0; }
  KDX_DEVICE bool has_alibi() const { return I::kAlibi && item_.args.alibi_slopes.data; }
  KDX_DEVICE bool has_mask() const { return I::kMask && item_.args.mask.data; }
  // Plain scores stay unscaled, and their scale joins the factor in the exponent.
  KDX_DEVICE float unit() const { return is_plain_ ? scale_ : 1.0f; }

  // Calls visit(element, which of the lane's rows, key) for each of the lane's scores.
  template <class Visit>
  KDX_DEVICE void each_score(int first, Visit visit) const {
    // Else what does not depend on the tile is worked out ahead of the loop, in many registers.
    const int own_first = opaque(first + Mma::column(wave_.lane, 0));
#pragma unroll
    for (int i = 0; i < Scores::kCount; ++i)
      visit(i, PerRow::template index_of<I::kKeys>(i), own_first + Scores::column(0, i));
  }

  template <class F>
  KDX_DEVICE void change(Scores& scores, int first, F f) const {
    each_score(first, [&](int i, int r, int key) { scores.set(i, f(scores.get(i), r, key)); });
  }

  KDX_DEVICE void adjust(Scores& scores, int first) const {
    keep_branch();
    scores *= scale_;
    if (has_softcap()) {
      const float cap = item_.args.softcap, inverse = fast_reciprocal(cap);
      change(scores, first, [&](float s, int, int) { return cap * math::tanh(s * inverse); });
    }
    if (has_alibi()) {
      change(scores, first, [&](float s, int r, int key) {
        return s - slopes_[r] * __builtin_fabsf(float(positions_[r] - key));
      });
    }
    if (has_mask()) add_mask(scores);
  }

  template <class Element>
  KDX_DEVICE void load_mask(int first) {
    const Element* data = static_cast<const Element*>(mask_.data);
    each_score(first, [&](int i, int r, int key) {
      mask_bits_[i] = data[mask_rows_[r] + least(key, item_.keys - 1) * mask_.column_stride];
    });
  }

  KDX_DEVICE void add_mask(Scores& scores) const {
    const DataType type = item_.args.mask_type;
#pragma unroll
    for (int i = 0; i < scores.kCount; ++i) {
      const float kept = mask_bits_[i] ? scores.get(i) : -kInfinity;
      scores.set(i,
                 type == DataType::kBool ? kept : scores.get(i) + widen_bits(mask_bits_[i], type));
    }
  }

  const Item<I>& item_;
  Shape wave_;
  Strided mask_;
  float scale_;
  bool is_plain_;
  Span kept_by_all_, kept_[kLaneRows];
  int positions_[kLaneRows];
  float slopes_[kLaneRows];
  i64 mask_rows_[kLaneRows];
  u32 mask_bits_[Scores::kCount] = {};
  PerRow tops_{-kInfinity};
  // Each lane adds up its own weights. The lanes of a row join theirs at the end.
  PerRow totals_;
};

}  // namespace kdx::attention
