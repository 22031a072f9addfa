// What rope, cache_append and norm_rope_append share. A thread takes the same columns of kRuns
// heads of one token, so that it looks up the token's angles or its slot once for all of them.
#pragma once

#include "pipeline/runs.h"
#include "tile/quantize.h"
#include "tile/tensor_view.h"

namespace kdx::heads {

using namespace pipeline;

// A token has `groups` groups of heads, and a group `lanes` threads.
struct Item {
  u32 token, group, lane;

  KDX_DEVICE Item(u32 thread, Divisor groups, Divisor lanes) : token(thread) {
    if (thread >> 31) {
      // Past what a Divisor is exact for.
      lane = thread % lanes.value;
      group = thread / lanes.value % groups.value;
      token = thread / lanes.value / groups.value;
    } else {
      lane = lanes.split(token);
      group = groups.split(token);
    }
  }
};

// One group of a tensor's heads. They are dealt out in turn, so neighbouring threads have
// neighbouring heads.
template <int kRuns>
struct HeadGroup {
  u32 group, count;

  static KDX_DEVICE u32 groups_in(u32 count) { return ceil_div<u32>(count, kRuns); }
  KDX_DEVICE u32 operator[](int run) const { return least(unclamped(run), count - 1); }
  KDX_DEVICE bool holds(int run) const { return unclamped(run) < count; }
  KDX_DEVICE u32 unclamped(int run) const { return group + run * groups_in(count); }
};

// The heads of one token, in a tensor or in a cache.
template <class T>
struct Heads {
  T* data;
  i64 stride, step;

  KDX_DEVICE Line<T> operator[](u32 head) const { return {data + head * stride, step}; }
};

template <class T, class View>
KDX_DEVICE Heads<T> heads_of(const View& tensor, u32 token) {
  return {const_cast<T*>(tensor.data) + token * tensor.strides[0], tensor.strides[1],
          tensor.strides[2]};
}

// `opaque` for 64 bits: the value is computed here, and not where it is used.
KDX_DEVICE i64 opaque64(i64 value) { return u64(opaque(value >> 32)) << 32 | opaque(value); }

// Between two kernel arguments, `?:` becomes a choice of address and a load for each lane, which is
// a further trip to memory.
template <class T>
KDX_DEVICE T choose(bool first, T a, T b) {
  return first ? +a : +b;
}
// On AMD so does `choose`, for arguments that have no other use.
KDX_DEVICE i64 choose_once(bool first, i64 a, i64 b) { return choose(first, opaque64(a), b); }
template <class T>
KDX_DEVICE Heads<T> choose(bool first, Heads<T> a, Heads<T> b) {
  return {first ? a.data : b.data, first ? a.stride : b.stride, first ? a.step : b.step};
}

template <class Loaded, int kRuns, class T, class Where>
KDX_DEVICE void prefetch_heads(const Loaded (&)[kRuns], Heads<T> tensor, HeadGroup<kRuns> group,
                               Where columns) {
#pragma unroll
  for (int run = 0; run < kRuns; ++run) Loaded::prefetch(tensor[group[run]], columns);
}

// The cosines and sines of a run of pairs, at one position.
template <int kVector>
class Angles {
  static constexpr int kLength = kRunLength<kVector>;

 public:
  // A position outside the table reads its first row, and turns nothing.
  template <class Arguments>
  KDX_DEVICE Angles(const Arguments& args, i64 position, u32 first_pair) {
    const bool is_inside = u64(position) < u64(args.length);
    const auto& table = args.cos_sin;
    const u32 half = args.r / 2;
    const AnyLine row{table.data, is_inside ? position * table.strides[0] : 0, table.strides[1],
                      table.type};
    loaded_ = loaded_.load(row, PairColumns<kVector>{{first_pair, half}, half});
    schedule_boundary();
    turned_ = {first_pair, is_inside ? half : 0};
  }

  // Waits for the loads. It must come before `turn`.
  KDX_DEVICE void widen() {
    loaded_.first.widen_to(cos_);
    loaded_.second.widen_to(sin_);
  }
  KDX_DEVICE bool turns(int part) const { return turned_.holds(part); }

  KDX_DEVICE void turn(float& a, float& b, int i) const {
    const float first = a;
    a = fused_multiply_add(a, cos_[i], -(b * sin_[i]));
    b = fused_multiply_add(b, cos_[i], first * sin_[i]);
  }

 private:
  Pairs<AnyRun<kVector>> loaded_;
  Columns<kVector> turned_;
  float cos_[kLength], sin_[kLength];
};

template <class Arguments>
KDX_DEVICE u32 pairs_apart(const Arguments& args) {
  return args.style == Arguments::Style::kNeox ? args.r / 2 : 0;
}

// The scales of a thread's heads in k's cache or in v's. They are 1 unless they are loaded.
template <int kRuns>
class CacheScales {
 public:
  // As two halves, or one half twice, so that no load is behind a test of the type.
  template <class Arguments>
  KDX_DEVICE void load(const Arguments& args, bool is_k, HeadGroup<kRuns> heads) {
    const void* data = choose(is_k, args.k_scale.data, args.v_scale.data);
    const i64 stride = choose_once(is_k, args.k_scale.strides[0], args.v_scale.strides[0]);
    type_ = DataType(choose_once(is_k, int(args.k_scale.type), int(args.v_scale.type)));
    if (!data) return;
    const int wide = type_ == DataType::kF32;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const u16* halves = static_cast<const u16*>(data) + heads[run] * stride * (1 + wide);
      low_[run] = halves[0];
      high_[run] = halves[wide];
    }
  }
  KDX_DEVICE float operator[](int run) const {
    const float scale = widen_bits(opaque(low_[run]) | opaque(high_[run]) << 16, type_);
    return type_ == DataType::kNone ? 1 : scale;
  }

 private:
  u32 low_[kRuns] = {}, high_[kRuns] = {};
  DataType type_ = DataType::kNone;
};

template <class Arguments>
KDX_DEVICE bool is_in_cache(const Arguments& args, i64 slot) {
  return u64(slot) < u64(args.pages * args.page_size.value);
}

// k's cache or v's. It is chosen at once, so that little is left to do when the slot has come.
template <class C>
class Cache {
 public:
  template <class Arguments>
  KDX_DEVICE Cache(const Arguments& args, bool is_k) {
    const auto &k = args.k_cache, &v = args.v_cache;
    // As an offset, so that the compiler still knows the address to be global.
    data_ = v.data + opaque64(choose_once(is_k, (i64(k.data) - i64(v.data)) / i64(sizeof(C)), 0));
#pragma unroll
    for (int i = 0; i < 3; ++i)
      strides_[i] = opaque64(choose_once(is_k, k.strides[i], v.strides[i]));
    step_ = choose_once(is_k, k.strides[3], v.strides[3]);
  }

  // For a slot that is in the cache.
  KDX_DEVICE Heads<C> at(i64 slot, Divisor size) const {
    const u32 page = slot >> 31 ? u64(slot) / size.value : size.quotient(slot);
    const u32 place = u32(slot) - page * size.value;
    return {data_ + page * strides_[0] + place * strides_[1], strides_[2], step_};
  }

 private:
  C* data_;
  i64 strides_[3], step_;
};

template <class C, int kVector>
KDX_DEVICE Run<C, kVector> for_cache(float (&values)[kRunLength<kVector>], float scale) {
  if constexpr (kBitsOf<C> == 8) divide_all(values, scale);
  return Run<C, kVector>::narrowed(values);
}

}  // namespace kdx::heads
