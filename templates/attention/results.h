// From a row's sums to its results: directly, or with split keys through the workspace and the
// combine kernel. Nothing here depends on the main loop.
#pragma once

#include "attention/schedule.h"
#include "tile/tile_ops.h"

namespace kdx::attention {

KDX_DEVICE float weight_of(float score, float top) {
  return score == -kInfinity ? 0.0f : fast_exp2((score - top) * kLog2E);
}

// The sum of exp(s - top) over some of a row's scores s, where top is at or near their largest.
struct alignas(8) Denominator {
  float top, total;

  // Returns the factors that bring sums over the old scores, and over the other's, to the new top.
  KDX_DEVICE Denominator absorb(Denominator other, float* old_factor, float* other_factor) const {
    const float larger = most(top, other.top);
    *old_factor = weight_of(top, larger);
    *other_factor = weight_of(other.top, larger);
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
constexpr int kPartialPitch = I::kVDim + 4;

template <class I>
class PartialRow {
 public:
  KDX_DEVICE PartialRow(const Item<I>& item, int slice, int in_tile) {
    const Arguments& args = item.args;
    const i64 block =
        i64(item.number - item.slice + slice) * args.head_tiles.value + item.head_tile;
    sums_ = args.partials + (block * args.partial_rows + in_tile) * kPartialPitch<I>;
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

// A run of a row's sums over some of its slices.
struct RunOfSums {
  static constexpr int kColumns = 4;

  Denominator keys{-kInfinity, 0};
  float sums[kColumns] = {};

  static KDX_DEVICE RunOfSums of(Denominator keys, Pack<f32, kColumns> sums) {
    return {keys, {sums.get(0), sums.get(1), sums.get(2), sums.get(3)}};
  }
  KDX_DEVICE RunOfSums of_lane_xor(int mask) const {
    RunOfSums other{{shuffle_xor(keys.top, mask), shuffle_xor(keys.total, mask)}};
#pragma unroll
    for (int i = 0; i < kColumns; ++i) other.sums[i] = shuffle_xor(sums[i], mask);
    return other;
  }
};

template <int N>
KDX_DEVICE RunOfSums sum_of(const RunOfSums (&parts)[N]) {
  RunOfSums all;
#pragma unroll
  for (const RunOfSums& part : parts) all.keys.top = __builtin_fmaxf(all.keys.top, part.keys.top);
#pragma unroll
  for (const RunOfSums& part : parts) {
    const float factor = weight_of(part.keys.top, all.keys.top);
    all.keys.total += part.keys.total * factor;
#pragma unroll
    for (int i = 0; i < all.kColumns; ++i) all.sums[i] += part.sums[i] * factor;
  }
  return all;
}

// Adds up each row's slices, in a fixed order. It has the main kernel's grid, and the blocks of a
// row tile's slices divide the tile among them. Where that leaves threads to spare, several lanes
// share a run of columns, so that few trips to memory fetch all of its slices.
template <class I>
KDX_DEVICE void combine(const Item<I>& item) {
  constexpr int kRun = RunOfSums::kColumns, kRuns = I::kVDim / kRun, kAtOnce = 4, kMostLanes = 32;
  if (item.slices < 2 || item.rows <= 0) return;
  const int runs = item.rows * kRuns;
  const i64 threads = i64(item.slices) * kCombineThreads;
  int shift = 0;
  while (1 << shift < kMostLanes && kAtOnce << shift < item.slices && runs * 2 << shift <= threads)
    ++shift;
  const int lanes = 1 << shift, lane = thread_index() % lanes;
  for (i64 first = i64(item.slice) * kCombineThreads; first < runs << shift; first += threads) {
    const int at = (int(first) + thread_index()) >> shift;
    const int in_tile = least(at, runs - 1) / kRuns, column = at % kRuns * kRun;
    RunOfSums own;
#pragma unroll 1
    for (int slice = lane; slice < item.slices; slice += kAtOnce * lanes) {
      RunOfSums parts[kAtOnce + 1] = {own};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const bool exists = slice + i * lanes < item.slices;
        const PartialRow<I> partial(item, exists ? slice + i * lanes : slice, in_tile);
        const auto part = RunOfSums::of(partial.denominator(), partial.template read<kRun>(column));
        if (exists) parts[i + 1] = part;
      }
      own = sum_of(parts);
    }
#pragma unroll
    for (int mask = 1; mask < kMostLanes; mask *= 2) {
      if (mask < lanes) own = sum_of<2>({own, own.of_lane_xor(mask)});
    }
    if (lane == 0 && at < runs)
      RowWriter<I>(item, item.row(in_tile), own.keys, column == 0).write(column, own.sums);
  }
}

}  // namespace kdx::attention
