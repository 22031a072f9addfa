// Both products on GEMM's portable main loop: as two kernels, or as one that keeps y on chip.
#pragma once

#include "fused_moe/line_loader.h"
#include "fused_moe/quantize.h"
#include "fused_moe/schedule.h"
#include "pipeline/portable_results.h"
#include "pipeline/schedule.h"
#include "tile/atomic.h"

namespace kdx::moe {

// So many neighbouring sums of a row are finished together.
constexpr int kRun = 8;

// One tile of product P. `a_line` and `b_line` map the tile's lines to those of the sources;
// a_scale(line, block) is the scale of a block of K; visit(row, line, sums) finishes a run.
template <class P, class LineA, class LineB, class ScaleA, class Visit>
KDX_DEVICE void multiply_tile(const LineSource& a, const LineSource& b, LineA a_line, LineB b_line,
                              ScaleA a_scale, const Strided& b_scale, const Work& work,
                              char* shared, Visit visit) {
  using Wave = pipeline::WaveTile<P>;
  using Stream = pipeline::OperandStream<P, LineLoader<typename P::A, Wave::kThreads>,
                                         LineLoader<typename P::B, Wave::kThreads>>;
  static_assert(P::kStages * Stream::kStageBytes <= P::kSharedBytes);
  const u32 thread = opaque(thread_index()) % Wave::kThreads;
  const int k_tiles = ceil_div(b.end_k - b.first_k, P::A::kDepth);
  Stream stream{{a, thread, a_line}, {b, thread, b_line}};
  Wave wave(thread);
  const auto finish = [&](int row, int line, auto& sums) __attribute__((always_inline)) {
    if (row >= work.rows) return;
    float values[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      values[i] = float(sums[i]);
      if constexpr (!P::kWeightBlocks)
        values[i] *= factor<P::kWeightScale>(b_scale, work.expert, b_line(line + i));
    }
    visit(row, line, values);
  };

  if constexpr (P::kRowBlocks || P::kWeightBlocks) {
    static_assert(P::A::kDepth == kScaleBlock);
    pipeline::ScaledSums<P> scaled;
    pipeline::multiply_pipelined(
        wave, stream, shared, k_tiles, [&](int tile) __attribute__((always_inline)) {
          scaled.take(
              wave, [&](int row) { return P::kRowBlocks ? a_scale(a_line(row), tile) : 1.0f; },
              [&](int first, int within) {
                if constexpr (!P::kWeightBlocks) return 1.0f;
                return factor<P::kWeightScale>(b_scale, work.expert,
                                               b_line(first + within) / kScaleBlock,
                                               b.first_k / kScaleBlock + tile);
              });
        });
    pipeline::each_run<P, kRun>(wave, scaled.sums, shared, 0, finish);
  } else {
    pipeline::multiply_pipelined(wave, stream, shared, k_tiles);
    pipeline::each_run<P, kRun>(wave, wave.sums.fragments, shared, 0, finish);
  }
}

template <class P>
KDX_DEVICE LineSource weights_of(const Product& product, u32 expert, int first_k, int end_k) {
  const Strided& weights = product.weights;
  return {static_cast<const typename P::B::Stored*>(weights.data) + weights.index(expert),
          weights.strides[1], weights.strides[2], first_k, end_k};
}

// Writes a tile of u to `origin`, as I::U. The tile's lines alternate between gate and up.
template <class I>
KDX_DEVICE void up_tile(const Arguments& args, const Work& work, typename I::U* origin, i64 pitch,
                        char* shared) {
  using P = typename I::Up;
  constexpr int kParts = I::kProjections, kWidth = kRun / kParts;
  const Product& up = args.up;
  const int first_column = work.column_tile * (P::B::kLines / kParts);
  const auto column_at = [&](int own) {
    return I::kPadI ? least(first_column + own, up.n - 1) : first_column + own;
  };
  multiply_tile<P>(
      {up.rows.data, up.rows.strides[0], up.rows.strides[1], 0, up.k},
      weights_of<P>(up, work.expert, 0, up.k),
      [&](int row) { return args.routing.tokens[work.nearest(row)]; },
      [&](int line) { return line % kParts * up.n + column_at(line / kParts); },
      [&](u32 token, int block) { return factor<P::kRowScale>(up.row_scale, token, block); },
      up.weight_scale, work, shared,
      [&](int row, int line, const float (&sums)[kRun]) __attribute__((always_inline)) {
        if (I::kPadI && first_column + line / kParts >= up.n) return;
        const float x_factor = args.routing.x_factors[work.first_row + row];
        float u[kWidth];
#pragma unroll
        for (int i = 0; i < kWidth; ++i) u[i] = sums[i * kParts] * x_factor;
        activate(u, activation_of<I>(args));
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          if constexpr (kParts == 2) u[i] *= sums[i * 2 + 1] * x_factor;
          u[i] *=
              factor<I::kSmoothScale>(args.smooth_scale, work.expert, column_at(line / kParts + i));
        }
        narrow_all<typename I::U, kWidth>(u).store(origin + row * pitch + line / kParts);
      });
}

// A row tile of y, from column `first_k` on, with its factors and the scales of its blocks.
struct Rows {
  const void* y;
  const float *factors, *scales;
  i64 pitch, scales_pitch;
  int first_k, end_k;
};

template <class I>
KDX_DEVICE void down_tile(const Arguments& args, const Work& work, const Rows& rows, float* terms,
                          char* shared) {
  using P = typename I::Down;
  const Product& down = args.down;
  const int first_column = work.column_tile * P::B::kLines;
  multiply_tile<P>(
      {rows.y, rows.pitch, 1, 0, rows.end_k - rows.first_k},
      weights_of<P>(down, work.expert, rows.first_k, rows.end_k),
      [&](int row) { return least(row, work.rows - 1); },
      [&](int line) {
        return I::kPadH ? least(first_column + line, down.n - 1) : first_column + line;
      },
      [&](int row, int block) { return rows.scales[row * rows.scales_pitch + block]; },
      down.weight_scale, work, shared,
      [&](int row, int line, const float (&sums)[kRun]) __attribute__((always_inline)) {
        if (I::kPadH && first_column + line >= down.n) return;
        const u32 place =
            I::kAtomic ? args.routing.tokens[work.first_row + row] : work.first_row + row;
        float* destination = terms + place * down.pitch + first_column + line;
        Pack<f32, kRun> run;
#pragma unroll
        for (int i = 0; i < kRun; ++i) run.set(i, sums[i] * rows.factors[row]);
        if constexpr (I::kAtomic) {
#pragma unroll
          for (int i = 0; i < kRun; ++i) add_in_global(destination + i, run.get(i));
        } else {
          run.store(destination);
        }
      });
}

// The grid has a block for the most items that any routing can make, or fewer that take turns.
template <class I, class Compute>
KDX_DEVICE void each_item(const Routing& routing, const Product& product, Compute compute) {
  await_earlier_kernels();
  const u32 items = uniform(routing.totals->tiles) * product.column_tiles.value;
#pragma unroll 1
  for (u32 turn = block_index(); turn < items; turn += product.blocks) {
    const u32 item = pipeline::item_of_block<I::kXcds>(turn, items);
    const Work work = work_at<I::Up::A::kLines>(routing.bands[product.column_tiles.quotient(item)],
                                                item, product.column_tiles.value);
    compute(Work{uniform(work.expert), uniform(work.first_row), uniform(work.column_tile),
                 int(uniform(work.rows))});
    block_barrier();
  }
}

template <class I>
KDX_DEVICE void portable_up(const Arguments& args, char* shared) {
  each_item<I>(args.routing, args.up, [&](const Work& work) __attribute__((always_inline)) {
    auto* origin = static_cast<typename I::U*>(args.up.results) + work.first_row * args.up.pitch +
                   work.column_tile * (I::Up::B::kLines / I::kProjections);
    up_tile<I>(args, work, origin, args.up.pitch, shared);
  });
}

template <class I>
KDX_DEVICE void portable_down(const Arguments& args, char* shared) {
  const Product& down = args.down;
  each_item<I>(args.routing, down, [&](const Work& work) __attribute__((always_inline)) {
    const Rows rows{
        static_cast<const typename I::Y*>(down.rows.data) + down.rows.index(work.first_row),
        args.routing.y_factors + work.first_row,
        static_cast<const float*>(down.row_scale.data) + down.row_scale.index(work.first_row),
        down.rows.strides[0],
        down.row_scale.strides[0],
        0,
        down.k};
    down_tile<I>(args, work, rows, static_cast<float*>(down.results), shared);
  });
}

// What the on-chip pipeline holds beside the main loop's stages.
template <class I>
struct Held {
  static constexpr int kRows = I::Up::A::kLines, kColumns = I::Up::B::kLines / I::kProjections;
  static constexpr int kBlocks = ceil_div(kColumns, kScaleBlock);

  alignas(16) typename I::Y y[kRows * kColumns];
  float factors[kRows], scales[kRows * kBlocks];
  // Only where y is quantised.
  alignas(16) float u[kSame<typename I::U, typename I::Y> ? 4 : kRows * kColumns];
};

// A block makes one slice of y for its rows, and multiplies that into all of H.
template <class I>
KDX_DEVICE void on_chip(const Arguments& args, char* shared) {
  using H = Held<I>;
  static_assert(sizeof(H) == I::kHeldBytes);
  H& held = *reinterpret_cast<H*>(shared);
  char* stages = shared + sizeof(H);
  each_item<I>(args.routing, args.up, [&](Work work) __attribute__((always_inline)) {
    const int first_k = work.column_tile * H::kColumns;
    const int end_k = least(first_k + H::kColumns, args.down.k);
    for (int row = thread_index(); row < work.rows; row += I::Up::kThreads)
      held.factors[row] = args.routing.y_factors[work.first_row + row];
    if constexpr (kSame<typename I::U, typename I::Y>) {
      up_tile<I>(args, work, held.y, H::kColumns, stages);
    } else {
      up_tile<I>(args, work, held.u, H::kColumns, stages);
      block_barrier();
      quantize_rows<I>({held.u, held.y, held.factors, held.scales, H::kColumns, H::kBlocks,
                        u32(work.rows), end_k - first_k},
                       thread_index() / kWaveSize, I::Up::kThreads / kWaveSize);
    }

    const Rows rows{held.y, held.factors, held.scales, H::kColumns, H::kBlocks, first_k, end_k};
    float* terms = static_cast<float*>(args.down.results) + work.column_tile * args.slice_stride;
#pragma unroll 1
    for (work.column_tile = 0; work.column_tile < args.down.column_tiles.value;
         ++work.column_tile) {
      block_barrier();
      down_tile<I>(args, work, rows, terms, stages);
    }
  });
}

}  // namespace kdx::moe
