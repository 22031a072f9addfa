// The portable MoE kernels. sort.h has ordered the (token, expert) pairs by expert, as rows. A work
// item is a tile of one expert's rows by a tile of its weights, on the portable main loop:
//   up    gathers the rows' tokens from x, multiplies by the gate and up weights, and activates;
//   down  multiplies that by the down weights, and writes each row's weighted term.
// combine.h then adds each token's terms. `two_stage` runs up and down as two kernels, with y in
// the workspace. `on_chip` runs both in one, with a slice of y in shared memory. `skinny` is
// two_stage on the skinny main loop, whose weights go straight to registers. Both widen packed
// weights in registers, with their scales.
#pragma once

#include "fused_moe/portable_epilogue.h"
#include "fused_moe/quantize.h"
#include "fused_moe/weight_rows.h"
#include "pipeline/block_scales.h"
#include "pipeline/line_loader.h"
#include "pipeline/portable_results.h"
#include "pipeline/schedule.h"
#include "pipeline/skinny_loop.h"

namespace kdx::moe {

// What BlockScaling needs to know of product P. Each aligned run of kColumns columns shares a
// block.
template <class P, int kProjections, int kColumns>
struct ScaleLayout {
  static constexpr bool kRowBlocks = P::kRowBlocks, kColumnBlocks = P::kWeightBlocks;
  static constexpr bool kRowsInShared = P::A::kOnChip;
  static constexpr DataType kRowType = P::A::Scale::kType, kColumnType = P::B::Scale::kType;
  static constexpr int kParts = kProjections;
  static constexpr int kSharedLines =
      least(power_of_two_in(P::B::kLines / kParts), kColumns) * kParts;
};

// One tile of product P. `a_line` and `b_line` map the tile's lines to those of the sources, and
// so of their block scales.
template <class P, class Layout, class Source, class LineA, class LineB, class Epilogue>
KDX_DEVICE void multiply_tile(const LineSource& a, const Source& b, LineA a_line, LineB b_line,
                              const Strided& a_scale, const Strided& b_scale, u32 expert,
                              char* shared, const Epilogue& epilogue) {
  using Wave = pipeline::WaveTile<P>;
  const u32 thread = opaque(thread_index()) % Wave::kThreads;
  const int group = P::kWaveGroups == 1 ? 0 : uniform(thread_index() / Wave::kThreads);
  const int k_tiles = ceil_div(b.end_k - b.first_k, P::A::kDepth);
  Wave wave(thread);
  pipeline::ResultWriter<P, kRun, Epilogue> writer(wave, epilogue);
  const auto multiply = [&](auto& scaling) __attribute__((always_inline)) {
    if constexpr (P::kSkinny) {
      multiply_skinny(wave, a, b, a_line, b_line, group, scaling,
                      [&]() __attribute__((always_inline)) { writer.start(); });
    } else {
      using Plain = Choose<P::B::kKMajor, pipeline::LineLoader<typename P::B, Wave::kThreads>,
                           TransposedLoader<P, Wave::kThreads>>;
      using Weights =
          Choose<P::B::kPacked, pipeline::PackedLoader<typename P::B, Wave::kThreads>, Plain>;
      pipeline::OperandStream<P, pipeline::LineLoader<typename P::A, Wave::kThreads>, Weights>
          stream{{a, thread, a_line}, {b, thread, b_line}};
      static_assert(P::kStages * decltype(stream)::kStageBytes <= P::kSharedBytes);
      multiply_pipelined(wave, stream, shared, k_tiles, scaling);
      writer.start();
    }
  };

  if constexpr (P::kRowBlocks || P::kWeightBlocks) {
    using Weights = typename P::B::Scale;
    static_assert(P::A::kDepth == P::A::Scale::kDepth && P::A::kDepth == Weights::kDepth);
    pipeline::BlockScaling<P, Layout> scaling(
        wave, group, {a_scale.data, a_scale.type, a_scale.strides[1], k_tiles},
        [&](int row) { return a_scale.index(a_line(row)); },
        {b_scale.data, b_scale.type, b_scale.strides[2], k_tiles},
        [&](int line) {
          return b_scale.index(expert, b_line(line) / Weights::kLines, b.first_k / Weights::kDepth);
        });
    multiply(scaling);
    writer.write(scaling.sums, shared, group);
  } else {
    pipeline::NoScaling none;
    multiply(none);
    writer.write(wave.sums.fragments, shared, group);
  }
}

template <class P>
KDX_DEVICE auto weights_of(const Product& product, const pipeline::Packing& packing, u32 expert,
                           int first_k, int end_k) {
  const Strided& weights = product.weights;
  if constexpr (P::B::kPacked) {
    return pipeline::PackedSource{static_cast<const int32*>(weights.data) + weights.index(expert),
                                  weights.strides[1],
                                  packing,
                                  product.k,
                                  first_k,
                                  end_k};
  } else {
    return LineSource{
        static_cast<const typename P::B::Stored*>(weights.data) + weights.index(expert),
        weights.strides[1], weights.strides[2], first_k, end_k};
  }
}

// Writes a tile of u to `origin`, as I::U. The tile's lines alternate between gate and up.
template <class I>
KDX_DEVICE void up_tile(const Arguments& args, const Work& work, typename I::U* origin, i64 pitch,
                        char* shared) {
  using P = typename I::Up;
  constexpr int kParts = I::kProjections;
  // The up projection's rows start at I, which may be no more than a multiple of d's vectors.
  constexpr int kColumns = kParts == 2 && I::kPadI ? I::Down::B::kVector : P::B::Scale::kLines;
  // A block of interleaved rows has half as many columns.
  using Layout = ScaleLayout<P, kParts, least(kColumns, P::B::Scale::kLines >> P::kAnyOrder)>;
  const Product& up = args.up;
  const int first_column = work.column_tile * (P::B::kLines / kParts);
  multiply_tile<P, Layout>(
      {up.rows.data, up.rows.strides[0], up.rows.strides[1], 0, up.k},
      weights_of<P>(up, args.up_packing, work.expert, 0, up.k),
      [&](int row) { return args.routing.tokens[work.nearest(row)]; },
      WeightRows<P, I::kPadI>{up, first_column}, up.row_scale, up.weight_scale, work.expert, shared,
      UpEpilogue<I>{args, work, first_column, origin, pitch});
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
  multiply_tile<P, ScaleLayout<P, 1, P::B::Scale::kLines>>(
      {rows.y, rows.pitch, 1, 0, rows.end_k - rows.first_k},
      weights_of<P>(down, args.down_packing, work.expert, rows.first_k, rows.end_k),
      [&](int row) { return least(row, work.rows - 1); },
      WeightRows<P, I::kPadH>{down, first_column},
      {rows.scales, {rows.scales_pitch, 1, 0}, DataType::kF32}, down.weight_scale, work.expert,
      shared, DownEpilogue<I>{args, work, first_column, rows.factors, terms});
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
  static constexpr int kBlocks = ceil_div(kColumns, I::Down::A::Scale::kDepth);

  alignas(16) typename I::Y y[kRows * I::kHeldPitch];
  float factors[kRows], scales[kRows * kBlocks];
  // Only where y is quantised.
  alignas(16) float u[kSame<typename I::U, typename I::Y> ? 4 : kRows * I::kHeldPitch];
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
      up_tile<I>(args, work, held.y, I::kHeldPitch, stages);
    } else {
      up_tile<I>(args, work, held.u, I::kHeldPitch, stages);
      block_barrier();
      quantize_rows<I>({held.u, held.y, held.factors, held.scales, I::kHeldPitch, H::kBlocks,
                        u32(work.rows), end_k - first_k},
                       thread_index() / kWaveSize, I::Up::kThreads / kWaveSize);
    }

    const Rows rows{held.y, held.factors, held.scales, I::kHeldPitch, H::kBlocks, first_k, end_k};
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
