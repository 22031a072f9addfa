// From a row's sums to its results: directly, or with split keys through the workspace and the
// combine kernel. Nothing here depends on the main loop.
#pragma once

#include "attention/schedule.h"
#include "tile/tile_ops.h"

namespace kdx::attention {

// The sum of exp(s - top) over some of a row's scores s, where top is their largest.
struct Denominator {
  float top, total;

  // Returns the factors that bring sums over the old scores, and over the other's, to the new top.
  KDX_DEVICE Denominator absorb(Denominator other, float* old_factor, float* other_factor) const {
    const float larger = most(top, other.top);
    const auto factor = [&](float own) {
      return own == -kInfinity ? 0.0f : fast_exp2((own - larger) * kLog2E);
    };
    *old_factor = factor(top);
    *other_factor = factor(other.top);
    return {larger, total * *old_factor + other.total * *other_factor};
  }
};

template <class I>
KDX_DEVICE float scale_of(const Strided& scale, int kv_head) {
  return I::kScales && scale.data ? *scale.at<float>(0, 0, kv_head) : 1.0f;
}

// Writes a row of out, in runs of columns, given the denominator over all of its keys.
template <class I>
class RowWriter {
  using T = typename I::T;

 public:
  // One of the row's threads is its `leader`, and writes the LSE.
  KDX_DEVICE RowWriter(const Item<I>& item, Row row, Denominator keys, bool leader)
      : args_(item.args),
        out_(args_.out.at<T>(item.batch, item.first_query + row.token, row.head)) {
    Denominator all = keys;
    float share = 1, unused;
    if (I::kSinks && args_.sinks.data) {
      const u32 bits =
          load_bits(args_.sinks.data, args_.sinks.index(0, 0, row.head), args_.sinks_type);
      all = keys.absorb({widen_bits(bits, args_.sinks_type), 1}, &share, &unused);
    }
    const float v_scale = scale_of<I>(args_.v_scale, item.kv_head);
    factor_ = keys.total == 0 ? 0 : share * fast_reciprocal(all.total) * v_scale;
    if (I::kLse && args_.lse.data && leader) {
      *args_.lse.at<float>(item.batch, item.first_query + row.token, row.head) =
          all.top + math::log(all.total);
    }
  }

  // What `write` multiplies by, for a caller that does so itself and then calls `store`.
  KDX_DEVICE float factor() const { return factor_; }

  template <int N>
  KDX_DEVICE void write(int column, float (&sums)[N]) const {
    // A row that keeps no key gives 0, even beside a value of NaN that another row keeps.
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] = factor_ == 0 ? 0 : sums[i] * factor_;
    store(column, narrow_all<T, N>(sums));
  }

  template <int N>
  KDX_DEVICE void store(int column, const Pack<T, N> run) const {
    if constexpr (I::kVectors) {
      if (!I::kPadHead || column < args_.v_dim) run.store(out_ + column);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (column + i < args_.v_dim) out_[(column + i) * args_.out.column_stride] = run.get(i);
      }
    }
  }

 private:
  const Arguments& args_;
  T* out_;
  float factor_;
};

// A slice's result for one row, in the workspace: kVDim sums in f32 that are not yet divided, and
// then their Denominator, padded to 16 bytes. A row tile's slices are consecutive items.
template <class I>
class PartialRow {
 public:
  KDX_DEVICE PartialRow(const Item<I>& item, int slice, int in_tile) {
    const Arguments& args = item.args;
    const i64 block =
        i64(item.number - item.slice + slice) * args.head_tiles.value + item.head_tile;
    sums_ = args.partials + (block * args.partial_rows + in_tile) * (I::kVDim + 4);
  }

  KDX_DEVICE Denominator& denominator() const {
    return *reinterpret_cast<Denominator*>(sums_ + I::kVDim);
  }
  template <int N>
  KDX_DEVICE void write(int column, const float (&sums)[N]) const {
    narrow_all<f32, N>(sums).store(sums_ + column);
  }
  template <int N>
  KDX_DEVICE Pack<f32, N> read(int column) const {
    return Pack<f32, N>::load(sums_ + column);
  }

 private:
  float* sums_;
};

// Adds up each row's slices, first to last. It has the main kernel's grid, and the blocks of a row
// tile's slices divide the tile among them.
template <class I>
KDX_DEVICE void combine(const Arguments& args) {
  constexpr int kRun = 4, kRuns = I::kVDim / kRun;
  const Item<I> item(args, block_index());
  if (item.slices < 2) return;
  for (i64 at = i64(item.slice) * kCombineThreads + thread_index(); at < item.rows * kRuns;
       at += i64(item.slices) * kCombineThreads) {
    const int in_tile = int(at) / kRuns, column = int(at) % kRuns * kRun;
    Denominator keys{-kInfinity, 0};
    float sums[kRun] = {};
#pragma unroll 4
    for (int slice = 0; slice < item.slices; ++slice) {
      const PartialRow<I> partial(item, slice, in_tile);
      const auto more = partial.template read<kRun>(column);
      float old_factor, new_factor;
      keys = keys.absorb(partial.denominator(), &old_factor, &new_factor);
#pragma unroll
      for (int i = 0; i < kRun; ++i) sums[i] = sums[i] * old_factor + more.get(i) * new_factor;
    }
    RowWriter<I>(item, item.row(in_tile), keys, column == 0).write(column, sums);
  }
}

}  // namespace kdx::attention
