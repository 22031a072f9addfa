// Layernorm and RMSNorm.
//
// The threads that share a row are some lanes of a wave, several waves, or on Hopper the blocks of
// a cluster. Each holds a few vectors of the row in registers, in f32. A row goes through:
//
//   load       x, plus x_bias and the residual; the sum may be stored
//   reduce     the mean and the variance: over lanes, then over waves through shared memory.
//              Layernorm takes one reduction with Welford's method and two without; RMSNorm one
//   normalize  subtract the mean, scale by inv_std, apply gamma, beta and smooth_scale
//   reduce     for 8-bit output only: the largest magnitude, which gives the row's scale. Spans of
//              a row need only their lanes for that, and a static scale needs nothing
//   store      y
//
// So a row is read once. A two-pass instance instead takes a row of any length, a tile at a time,
// and reads it again for each step.
//
// columns.h has the accesses to memory, fragment.h a thread's arithmetic, and tile/row_reduction.h
// the reductions.
#pragma once

#include "norm/fragment.h"

namespace kdx::norm {

// Hands a thread's share of the row to each step of the norm.
//
// An unaligned row is cut where y's vectors fall: a body of whole vectors, and the few columns on
// either side of it, which the first threads take one each. No vector then needs a mask.
template <class I>
class Sweeper {
  static constexpr int kThreads = I::kWavesN * I::kLanesN, kStride = kThreads * I::kVector;

 public:
  KDX_DEVICE Sweeper(const Arguments& args, const Row<I>& row, u32 along, u32 rank)
      : args_(args), row_(row) {
    int head = 0;
    end_ = args.n;
    if constexpr (I::kUnaligned) {
      head =
          least<int>(-(reinterpret_cast<u64>(row.y) / sizeof(typename I::Y)) % I::kVector, args.n);
      end_ = head + (args.n - head) / I::kVector * I::kVector;
      edge_ = rank > 0 ? args.n : int(along) < head ? along : end_ + along - head;
    }
    first_ = head + rank * I::kTileN + along * I::kVector;
    if constexpr (!I::kTwoPass) load(0);
  }

  template <class Visit>
  KDX_DEVICE void sweep(Visit visit) {
    if constexpr (I::kTwoPass) {
      const int chunk = I::kTileN * args_.blocks_per_row.value;
#pragma unroll 1
      for (int offset = 0; offset < args_.n && (I::kPadN || first_ + offset < end_);
           offset += chunk) {
        load(offset);
        visit_loaded(visit);
      }
    } else {
      visit_loaded(visit);
    }
  }

  // Sweeps, and merges what `measure` gives for each part.
  template <class Value, class Measure>
  KDX_DEVICE Value gather(Measure measure) {
    Value value{};
    sweep([&](auto& part) { value.merge(measure(part)); });
    return value;
  }

 private:
  KDX_DEVICE void load(int offset) {
    // The edges go first. Behind the body, the compiler may put a use of the body's loads ahead of
    // them, and the row then waits for memory twice.
    has_edge_ = I::kUnaligned && offset == 0 && edge_ < args_.n;
    if (has_edge_) edges_.fetch(args_, row_, edge_, args_.n);
    body_.fetch(args_, row_, first_ + offset, end_);
#ifdef __CUDA_ARCH__
    // In these instances the ptxas of CUDA 13.0 does the same among the loads of x, to make room
    // for those of x_bias. It moves no load past a __syncwarp.
    constexpr bool kCrowded = I::kCluster > 1 && I::kXBias != Use::kNever && !I::kTwoPass &&
                              (I::kCentered || kSame<typename I::X, f16>);
    if constexpr (kCrowded) __syncwarp();
#endif
    body_.add_up(args_);
    if (has_edge_) edges_.add_up(args_);
  }
  template <class Visit>
  KDX_DEVICE void visit_loaded(Visit visit) {
    visit(body_);
    if (has_edge_) visit(edges_);
  }

  const Arguments& args_;
  const Row<I>& row_;
  int first_, end_, edge_ = 0;
  bool has_edge_ = false;
  Fragment<I, I::kVector, I::kTileN / kStride, kStride> body_;
  Fragment<I, 1, 1, 1> edges_;
};

template <class I>
KDX_DEVICE float divide(float value, float by) {
  return I::kFastDivision ? value * fast_reciprocal(by) : value / by;
}

struct Statistics {
  Mean mean;
  float inv_std;
};

template <class I>
constexpr int kStatisticsRounds = I::kCentered && !I::kWelford ? 2 : 1;

template <class I>
KDX_DEVICE Statistics statistics(const Arguments& args, Sweeper<I>& sweeper,
                                 const RowReduction<I>& reduction) {
  const float n = most(args.n, 1);
  Mean mean{};
  float squares;
  if constexpr (I::kWelford) {
    const Moments moments = reduction.template reduce<0>(
        sweeper.template gather<Moments>([](auto& part) { return part.moments(); }));
    mean = moments.mean;
    squares = moments.squares;
  } else {
    if constexpr (I::kCentered) {
      mean = reduction.template reduce<0>(
          sweeper.template gather<Mean>([](auto& part) { return part.moments().mean; }));
    }
    const Total mine = sweeper.template gather<Total>(
        [&](auto& part) { return part.squares_about(mean.rounded()); });
    squares = reduction.template reduce<kStatisticsRounds<I> - 1>(mine).value;
    if constexpr (I::kCentered) squares = mean.recenter(squares, mean.rounded());
  }
  const float spread = divide<I>(squares, n) + args.eps;
  return {mean, I::kFastDivision ? fast_rsqrt(spread) : 1.0f / square_root(spread)};
}

// Starts a block's share of a row on its way into L2.
template <class I>
KDX_DEVICE void prefetch_row(const Arguments& args, const Row<I>& row, u32 rank) {
  // An unaligned row is short of instruction slots already, and a short one has prepare_row.
  if constexpr (I::kTwoPass || I::kUnaligned || I::kVector == 1 || I::kTileN < 512) return;
  const int first = rank * I::kTileN, end = least(first + I::kTileN, args.n);
  prefetch_range(row.x + first, row.x + end);
  if (in_use<I::kResidual>(args.residual.data))
    prefetch_range(row.residual + first, row.residual + end);
}

// A model has streamed many weights through L2 since it last used these.
template <class T>
KDX_DEVICE void prefetch_weights(const Weights& weights, int first, int end) {
  const T* data = static_cast<const T*>(weights.data);
  if constexpr (!kSame<T, AnyFloat>) {
    if (data && weights.step == 1) prefetch_range(data + first, data + end);
  }
}

// A small norm is all latency, so each thread does what it can while the kernel before still runs.
template <class I>
KDX_DEVICE void prepare_row(const Arguments& args, const Row<I>& row, u32 along, bool is_first) {
#ifdef __CUDA_ARCH__
  // Wider rows and larger blocks have no registers to spare.
  constexpr int kValues = I::kTileN / (I::kWavesN * I::kLanesN);
  if constexpr (I::kTwoPass || I::kUnaligned || I::kVector == 1) return;
  if constexpr (I::kCluster > 1 || kValues > 32 || I::kThreads > 256) return;
  if (const int column = along * I::kVector; I::kTileN < 512 && is_first && column < args.n) {
    prefetch_to_l2(row.x + column);
    if (in_use<I::kResidual>(args.residual.data)) prefetch_to_l2(row.residual + column);
  }
  // The compiler would work out these addresses after the wait.
  asm volatile("" ::"l"(row.x), "l"(row.y), "l"(row.residual), "l"(row.residual_out));
#endif
}

template <class I>
KDX_DEVICE void normalize_row(const Arguments& args, int index, u32 rank,
                              const RowReduction<I>& reduction) {
  const Row<I> row(args, index);
  // No block comes before the first ones, so they ask for their own rows, under the kernel before.
  if (reduction.along == 0 && index < args.rows_ahead) prefetch_row(args, row, rank);
  if (reduction.along == 0 && index == 0) {
    const int first = rank * I::kTileN, end = least(first + I::kTileN, args.n);
    prefetch_weights<typename I::Gamma>(args.gamma, first, end);
    if constexpr (I::kCentered) prefetch_weights<typename I::Beta>(args.beta, first, end);
  }
  prepare_row(args, row, reduction.along, index < args.rows_ahead);
  await_earlier_kernels();
  // A block loads, reduces and stores in turn, and asks nothing of memory while it reduces. A later
  // block's row keeps memory busy meanwhile.
  if (reduction.along == 0 && index < args.m - args.rows_ahead)
    prefetch_row(args, Row<I>(args, index + args.rows_ahead), rank);
  Sweeper<I> sweeper(args, row, reduction.along, rank);
  if constexpr (!I::kTwoPass) sweeper.sweep([&](auto& part) { part.store_sum(args, row); });
  const Statistics found = statistics(args, sweeper, reduction);
  const bool leads = row.exists && rank == 0 && reduction.along == 0;
  if (leads && in_use<I::kStatistics>(args.inv_std)) {
    static_cast<typename I::InvStd*>(args.inv_std)[index] =
        narrow<typename I::InvStd>(found.inv_std);
    if constexpr (I::kCentered)
      static_cast<typename I::Mean*>(args.mean)[index] =
          narrow<typename I::Mean>(found.mean.rounded());
  }
  // Values that stay in registers are standardized at once, which frees the statistics' registers.
  if constexpr (!I::kTwoPass)
    sweeper.sweep([&](auto& part) { part.standardize(found.mean, found.inv_std); });
  const auto normalize = [&](auto& part, bool is_last) {
    if constexpr (I::kTwoPass) part.standardize(found.mean, found.inv_std);
    part.apply_weights(args, row, is_last);
  };

  const bool scales_row = I::kQuantized && !(I::kQuantOptions && (args.span || args.static_scale));
  float scale = 1;
  // Where the choice is made at run time, one copy of this code serves both ways.
  constexpr bool kAtOnce = I::kQuantOptions && !I::kTwoPass;
  if constexpr (kAtOnce) sweeper.sweep([&](auto& part) { normalize(part, true); });
  if constexpr (I::kQuantized) {
    if (scales_row) {
      const Largest mine = sweeper.template gather<Largest>([&](auto& part) {
        if constexpr (!kAtOnce) normalize(part, !I::kTwoPass);
        return part.largest();
      });
      scale =
          quant_scale<typename I::Y, true>(reduction.template reduce<kStatisticsRounds<I>>(mine));
    } else if (args.static_scale) {
      const DataType type = args.static_scale_type;
      scale = widen_bits(load_bits(args.static_scale, 0, type), type);
    }
  }

  const float reciprocal = fast_reciprocal(scale);
  sweeper.sweep([&](auto& part) {
    // The sum may replace the residual, so with two passes it is stored in the last.
    if constexpr (I::kTwoPass) part.store_sum(args, row);
    if constexpr (I::kTwoPass || !I::kQuantized) normalize(part, true);
    if constexpr (I::kQuantOptions) {
      if (args.span == 128) part.template divide_spans<128>(args, row);
      if (args.span == 32) part.template divide_spans<32>(args, row);
    }
    part.store(args, row, [&](float u) {
      return !I::kQuantized ? u : I::kFastDivision ? u * reciprocal : u / scale;
    });
  });

  if (scales_row && leads)
    static_cast<typename I::YScale*>(args.y_scale)[index] = narrow<typename I::YScale>(scale);
}

template <class I>
KDX_DEVICE void kernel(const Arguments& args, char* shared) {
  constexpr int kRows = I::kWavesM * I::kLanesM;
  static_assert(RowReduction<I>::kSharedBytes == I::kSharedBytes);
  // The GEMM that follows can then fetch its weights as soon as the one before frees an SM.
  if (args.starts_next_early) start_later_kernels();
  u32 block = block_index();
  const u32 rank = I::kCluster > 1 ? args.blocks_per_row.split(block) : 0;
  const RowReduction<I> reduction(shared, rank, I::kCluster > 1 ? args.blocks_per_row.value : 1);
#pragma unroll 1
  for (int first = 0; first < I::kTileM; first += kRows) {
    if (first > 0) reduction.recycle();
    normalize_row(args, block * I::kTileM + first + reduction.row, rank, reduction);
  }
}

}  // namespace kdx::norm
