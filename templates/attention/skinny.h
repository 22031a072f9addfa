// Decode on Hopper, for up to 8 rows a block. It is short, so that it starts and ends quickly.
//
// The keys are dealt out, 16 at a time, to the warps of a cluster's blocks. Each warp streams its
// own through shared memory (skinny_stream.h) and keeps a softmax of its own, so none waits for
// another. mma.sync makes the transposed products, whose 8 columns are the rows. At the end each
// block adds up its warps' sums, and then the cluster adds up its blocks' (skinny_results.h).
//
// An fp8 cache is read as pairs of bytes, and widened in registers. That gives a lane other columns
// of a head than the instruction expects, so its queries and its results are ordered to match.
#pragma once

#include "attention/hopper_softcap.h"
#include "attention/skinny_results.h"
#include "attention/skinny_stream.h"
#include "attention/widen.h"
#include "tile/mma.h"

namespace kdx::attention {

// One warp's attention. A lane has two neighbouring rows, and one of each 8 keys or columns.
template <class I>
class WarpAttention {
  using T = typename I::T;
  using Mma = NativeMma<T>;
  using Operand = typename Mma::Operand;
  using Kv = typename I::Kv;
  static constexpr bool kWidens = !kSame<T, Kv>;
  // The instructions that one ldmatrix feeds.
  static constexpr int kFed = 1 + kWidens;

 public:
  KDX_DEVICE explicit WarpAttention(const Item<I>& item) : args_(item.args) {
    const Row own = item.row(lane() / 4);
    q_ = args_.q.at<T>(item.batch, item.first_query + own.token, own.head) + lane() % 4 * 2 * kFed;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const Row row = item.row(first_row() + r);
      kept_[r] = kept_keys<I>(args_, item, row.token);
      positions_[r] = row.token + item.keys - item.queries;
      rows_[r] = {-kInfinity, 0};
    }
  }

  KDX_DEVICE void load_queries(const Item<I>& item) {
    const int columns = item.rows <= 0 ? 0 : I::kPadHead ? args_.head_dim : I::kHeadDim;
#pragma unroll
    for (int run = 0; run < I::kHeadDim / 8; ++run) {
      u32& word = queries_[run / 2].words[run % 2];
      const int column = kWidens ? run / 2 * 16 + run % 2 * 2 : run * 8;
      word = run * 8 < columns ? Pack<T, 2>::load(q_ + column).words[0] : 0;
    }
  }
  KDX_DEVICE void load_scales(const Item<I>& item) {
    scale_ = args_.scale * scale_of<I>(args_.q_scale, item.kv_head) *
             scale_of<I>(args_.k_scale, item.kv_head);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int head = item.row(first_row() + r).head;
      slopes_[r] =
          has_alibi() && item.rows > 0 ? *args_.alibi_slopes.at<float>(item.sequence, 0, head) : 0;
    }
  }

  KDX_DEVICE void score(u32 tile) {
    // In two chains, so that no product waits for the one before.
    typename Mma::Sum halves[2] = {};
#pragma unroll
    for (int step = 0; step < I::kHeadDim / 16; step += kFed) {
      u32 k[4];
      load_matrices(tile + chunk_offset(lane() % 16, step / kFed * 2 + lane() / 16), k);
      if constexpr (kWidens) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const Operand keys[] = {widened(k[2 * i]), widened(k[2 * i + 1])};
          Mma::multiply(keys, queries_[step + i], halves[i]);
        }
      } else {
        multiply(k, queries_[step], halves[step % 2]);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) scores_[i] = (halves[0][i] + halves[1][i]) * scale_;
  }

  // Turns the scores of the keys from `first` on into their weights.
  KDX_DEVICE void weigh(int first) {
    if (I::kSoftcap && args_.softcap != 0) cap_scores(scores_, 1, args_.softcap);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
#pragma unroll
      for (int i = r; i < 4; i += 2) {
        const int key = first + Mma::row(lane(), i);
        if (has_alibi()) scores_[i] -= slopes_[r] * __builtin_fabsf(float(positions_[r] - key));
        scores_[i] = key >= kept_[r].first && key < kept_[r].end ? scores_[i] : -kInfinity;
      }
      const auto larger = [](float a, float b) { return __builtin_fmaxf(a, b); };
      const float top = over_keys(larger(rows_[r].top, larger(scores_[r], scores_[r + 2])), larger);
      const float factor = weight_of(rows_[r].top, top);
      scores_[r] = weight_of(scores_[r], top), scores_[r + 2] = weight_of(scores_[r + 2], top);
      rows_[r] = {top, fused_multiply_add(rows_[r].total, factor, scores_[r] + scores_[r + 2])};
#pragma unroll
      for (auto& sum : sums_) sum[r] *= factor, sum[r + 2] *= factor;
    }
  }

  KDX_DEVICE void add_values(u32 tile) {
    const Operand weights{{movmatrix_transpose(narrow_word(T{}, scores_)),
                           movmatrix_transpose(narrow_word(T{}, scores_ + 2))}};
#pragma unroll
    for (int step = 0; step < I::kVDim / 16; step += kFed) {
      u32 v[4];
      const u32 key = lane() / 16 * 8 + lane() % 8, run = step / kFed * 2 + lane() / 8 % 2;
      load_matrices</*kTransposed=*/true>(tile + chunk_offset(key, run), v);
      if constexpr (kWidens) {
        // A word has two columns of one key and then of the next. A pair must be of one column.
        const auto by_column = [](u32 word) { return widened(pick_bytes<0, 2, 1, 3>(word, word)); };
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const Operand low = by_column(v[i]), high = by_column(v[2 + i]);
          multiply({low.words[0], low.words[1], high.words[0], high.words[1]}, weights,
                   sums_[step + i]);
        }
      } else {
        multiply(v, weights, sums_[step]);
      }
    }
  }

  // Each row as a PartialRow has it.
  KDX_DEVICE void store(float* rows) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float* row = rows + (first_row() + r) * kPartialPitch<I>;
      const float total = over_keys(rows_[r].total, [](float a, float b) { return a + b; });
      if (lane() < 4) row[I::kVDim] = rows_[r].top, row[I::kVDim + 1] = total;
#pragma unroll
      for (int i = 0; i < I::kVDim / 8; ++i) {
        const int column = kWidens ? i / 2 * 16 + lane() / 4 * 2 + i % 2 : i * 8 + lane() / 4;
        row[column] = sums_[i / 2][i % 2 * 2 + r];
      }
    }
  }

 private:
  static KDX_DEVICE u32 lane() { return thread_index() % 32; }
  KDX_DEVICE bool has_alibi() const { return I::kAlibi && args_.alibi_slopes.data; }
  static KDX_DEVICE int first_row() { return Mma::column(lane(), 0); }

  static KDX_DEVICE Operand widened(u32 word) { return widen_operand<T>(Pack<Kv, 4>{{word}}); }
  static KDX_DEVICE void multiply(const u32 (&a)[4], Operand b, typename Mma::Sum& sum) {
    const Operand lines[2] = {{{a[0], a[2]}}, {{a[1], a[3]}}};
    Mma::multiply(lines, b, sum);
  }
  template <class Join>
  static KDX_DEVICE float over_keys(float value, Join join) {
#pragma unroll
    for (int mask = 4; mask < 32; mask *= 2) value = join(value, shuffle_xor(value, mask));
    return value;
  }

  const Arguments& args_;
  const T* q_;
  Operand queries_[I::kHeadDim / 16];
  typename Mma::Sum sums_[I::kVDim / 16] = {};
  float scores_[4], scale_, slopes_[2];
  Span kept_[2];
  int positions_[2];
  // Each lane adds up its own weights. The lanes of a row join theirs at the end.
  Denominator rows_[2];
};

// The tables are read, and all that follows from them is worked out, while the kernel before is
// still running. They are read again as the first loads start, and in the rare case that that
// kernel has changed them, the warp starts over.
template <class I>
KDX_DEVICE void skinny(const Arguments& args, char* shared) {
  using Stream = SkinnyStream<I>;
  const ClusterSum<I, Stream::kBytes> sum(args, shared);
  const u32 warp = uniform(thread_index() / 32);
  char* own = shared + warp * Stream::kBytes;
  // A cluster's blocks are the slices of one row tile.
  u32 rest = block_index();
  const u32 slice = args.k_batch.split(rest), head_tile = args.head_tiles.split(rest);
  const u32 number = rest * args.k_batch.value + slice;
#pragma unroll 1
  while (true) {
    const WarpStart<I> start(args, number, warp);
    const Item<I> item(args, start.work, number, head_tile);
    Stream stream(item, start, shared_address(own));
    WarpAttention<I> attention(item);
    await_earlier_kernels();
    const Entries final_entries = start.read(args);
    attention.load_queries(item);
#pragma unroll 1
    for (int stage = 0; stage < I::kStages; ++stage) {
      stream.load_keys();
      stream.load_values();
    }
    attention.load_scales(item);
    if (!start.entries.equals(final_entries)) {
      cp_async_wait_all();
      continue;
    }

#pragma unroll 1
    for (u32 first = start.first_key; first < stream.end(); first += start.step(args)) {
      attention.score(stream.await_keys());
      stream.load_keys();
      attention.weigh(first);
      attention.add_values(stream.await_values());
      stream.load_values();
      stream.look_ahead();
    }
    __syncwarp();
    attention.store(reinterpret_cast<float*>(own));
    return sum.write(item);
  }
}

}  // namespace kdx::attention
