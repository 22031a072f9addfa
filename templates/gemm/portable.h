// The portable GEMM kernel. A block computes one tile of C, or one split-K slice of it:
//   1. it finds its tile, by the XCD-aware order of pipeline/schedule.h;
//   2. it multiplies along K in one of the pipeline layer's main loops, with any block scales;
//   3. it passes the sums through shared memory to the epilogue, which stores runs of a row.
// If gated, the tile's lines alternate between gate and up, as in fused MoE.
#pragma once

#include "gemm/gated_epilogue.h"
#include "pipeline/block_scales.h"
#include "pipeline/fma_loop.h"
#include "pipeline/line_loader.h"
#include "pipeline/portable_results.h"
#include "pipeline/skinny_loop.h"

#if KDX_CDNA >= 4
#include "pipeline/direct_loop.h"
#include "pipeline/microscaled.h"
#endif

namespace kdx::gemm {

template <class Operand>
KDX_DEVICE TileSource tile_source(const Input& input, int batch, int line, int lines, int k,
                                  int k_end) {
  const auto* origin =
      static_cast<const typename Operand::Stored*>(input.data) + batch * input.batch_stride +
      line * input.line_stride +
      k * input.k_stride * LineOrder<typename Operand::Stored, Operand::kShuffled>::kGroup;
  return {origin, input.line_stride, input.k_stride, lines - line, k_end - k};
}

KDX_DEVICE PackedSource packed_source(const Arguments& args, int batch, int line, int first_k,
                                      int end_k) {
  const Input& b = args.b;
  return {static_cast<const int32*>(b.data) + batch * b.batch_stride + line * b.line_stride,
          b.line_stride,
          b.packing,
          args.k,
          first_k,
          end_k};
}

template <class I>
using LoaderA = TileLoader<typename I::A, WaveTile<I>::kThreads, false, typename I::A::Stored>;
template <class I>
using LoaderB = TileLoader<typename I::B, WaveTile<I>::kThreads, false, typename I::B::Stored>;

// Applies the operands' functors on the way from registers to shared memory.
template <class I, class B = LoaderB<I>, class A = LoaderA<I>>
struct FunctorStream : OperandStream<I, A, B> {
  float a_alpha, b_alpha;

  KDX_DEVICE void advance(char* stage) {
    this->a.transform([&](auto run) { return I::A::Op::apply(run, a_alpha); });
    this->b.transform([&](auto run) { return I::B::Op::apply(run, b_alpha); });
    OperandStream<I, A, B>::advance(stage);
  }
};

template <class I>
struct ScaleLayout {
  static constexpr bool kRowBlocks = true, kColumnBlocks = true, kRowsInShared = false;
  static constexpr DataType kRowType = I::A::Scale::kType, kColumnType = I::B::Scale::kType;
  // The up projection starts at N / 2, which may be no more than a multiple of C's vectors.
  static constexpr int kParts = I::kParts,
                       kSharedLines = least(power_of_two_in(I::B::kLines),
                                            kParts == 1 ? I::B::Scale::kLines : 2 * I::kVectorC);
  static_assert(I::A::Scale::kLines == 1 && I::A::Scale::kDepth == I::A::kDepth &&
                I::B::Scale::kDepth == I::B::kDepth);
};

template <class I>
KDX_DEVICE BlockScaling<I, ScaleLayout<I>> block_scaling(const Arguments& args, const Work& work,
                                                         const WaveTile<I>& wave, int group) {
  const Side &a = args.epilogue.a_scale, &b = args.epilogue.b_scale;
  const int first = work.first_k_tile;
  return {wave,
          group,
          {a.data, I::A::Scale::kType, a.column_stride, work.k_tiles},
          [&](int row) { return a.index(work.batch, least(work.row + row, args.m - 1), first); },
          {b.data, I::B::Scale::kType, b.row_stride, work.k_tiles},
          [&](int line) {
            return b.index(work.batch, first,
                           source_column<I>(args, work.column + line) / I::B::Scale::kLines);
          }};
}

#if KDX_CDNA >= 4
// The main loop for scales by mx. `b_line` maps the tile's lines to those of B from `first_line`
// on.
template <class I, class LineB>
KDX_DEVICE void multiply_mx(WaveTile<I>& wave, const Arguments& args, const Work& work, int end_k,
                            int first_line, LineB b_line, char* shared) {
  const int first_k = work.first_k_tile * I::A::kDepth;
  const auto source = [&](const Input& input, const Side& scale, bool is_b, int line) {
    const i64 down = is_b ? scale.column_stride : scale.row_stride;
    return ScaledSource{
        static_cast<const u8*>(input.data) + work.batch * input.batch_stride +
            line * input.line_stride,
        input.line_stride,
        static_cast<const u8*>(scale.data) + work.batch * scale.batch_stride + line * down,
        down,
        is_b ? scale.row_stride : scale.column_stride,
        first_k,
        end_k};
  };
  const auto b = [&] {
    if constexpr (I::B::kPacked) {
      return packed_source(args, work.batch, first_line, first_k, end_k);
    } else {
      return source(args.b, args.epilogue.b_scale, true, first_line);
    }
  };
  const u32 thread = thread_index();
  MicroscaledStream<I, decltype(b())> stream{
      {source(args.a, args.epilogue.a_scale, false, work.row), thread,
       [&](int row) { return I::kPadM ? least(row, args.m - work.row - 1) : row; }},
      {b(), thread, b_line}};
  MicroscaledWave<I> own(thread);
  multiply_pipelined(own, stream, shared, work.k_tiles);
  wave.sums = own.sums;
}
#endif

// Leaves out the columns of a tile from `width` on.
template <class Whole>
struct NarrowedEpilogue : Whole {
  int width;

  template <class... Rest>
  KDX_DEVICE void finish(int y, int x, const Rest&... rest) const {
    if (x < width) Whole::finish(y, x, rest...);
  }
};

// With kFromTable the epilogue's addresses came from memory. AMD then reads them by flat loads,
// and if the skinny loop started those early, each of its waits would be for every load.
template <class I, bool kFromTable = false>
KDX_DEVICE void compute_tile(const Arguments& args, u32 item, char* shared) {
  using A = typename I::A;
  using B = typename I::B;
  constexpr int kGroupThreads = WaveTile<I>::kThreads, kHop = I::kWaveGroups * A::kDepth;
  static_assert(I::kSkinny || I::kScales == Scales::kMx ||
                I::kStages * I::kWaveGroups * OperandStream<I>::kStageBytes <= I::kSharedBytes);
  const u32 thread = thread_index() % kGroupThreads;
  const u32 group = I::kWaveGroups == 1 ? 0 : uniform(thread_index() / kGroupThreads);
  Work work = work_at(args.schedule, item, A::kLines, B::kLines);
  int width = B::kLines;
  if constexpr (I::kHalvesTiles) width = halve_last_tiles<B::kLines>(args.schedule, args.n, work);
  const int first_k = work.first_k_tile * A::kDepth, k = first_k + group * A::kDepth;
  const int k_end = least((work.first_k_tile + work.k_tiles) * A::kDepth, args.k);

  WaveTile<I> wave(thread);
  constexpr int kRun = I::kVectorC * I::kParts;
  using Whole = RunEpilogueOf<I, kRun>;
  using Finish = Choose<I::kHalvesTiles, NarrowedEpilogue<Whole>, Whole>;
  Finish epilogue{Whole{args, work.batch, work.row, work.column, bool(args.partials), work.slice}};
  if constexpr (I::kHalvesTiles) epilogue.width = width;
  ResultWriter<I, kRun, Finish> writer(wave, epilogue);
  const auto multiply = [&](auto& scaling) __attribute__((always_inline)) {
    const int from = I::kSkinny ? 0 : k;
    const TileSource a = tile_source<A>(args.a, work.batch, work.row, args.m, from, k_end);
    // Half a tile may start inside a group of shuffled lines.
    constexpr int kGroup = I::kHalvesTiles && (B::kShuffled || B::kPacked) ? 16 : 1;
    const int skipped = u32(work.column) % kGroup;
    // A gated tile picks its lines from all of B.
    const int first_line = I::kParts == 1 ? work.column - skipped : 0;
    const TileSource b = tile_source<B>(args.b, work.batch, first_line, args.n, from, k_end);
    const auto b_line = [&](int line) {
      if constexpr (I::kParts == 2) return source_column<I>(args, work.column + line);
      line = skipped + least(line, width - 1);
      return B::kPadLines ? least(line, b.lines - 1) : line;
    };
    const auto b_rows = [&] {
      if constexpr (B::kPacked) {
        return packed_source(args, work.batch, first_line, first_k, k_end);
      } else {
        return LineSource{b.origin, b.line_stride, 1, first_k, k_end};
      }
    };
    if constexpr (I::kSkinny) {
      multiply_skinny(
          wave, LineSource{a.origin, a.line_stride, 1, first_k, k_end}, b_rows(),
          [&](int line) { return A::kPadLines ? least(line, a.lines - 1) : line; }, b_line, group,
          scaling,
          [&]() __attribute__((always_inline)) {
            if (!kFromTable) writer.start();
          });
      if (!kFromTable) return;
    } else if constexpr (I::kScales == Scales::kMx) {
      multiply_mx(wave, args, work, k_end, first_line, b_line, shared);
    } else if constexpr (B::kPacked) {
      OperandStream<I, LoaderA<I>, PackedLoader<B, kGroupThreads>> stream{
          {a, thread, kHop}, {b_rows(), thread, b_line}};
      multiply_pipelined(wave, stream, shared, work.k_tiles, scaling);
    } else if constexpr (I::kParts == 2) {
      const LineSource lines{b.origin, b.line_stride, b.k_stride, 0, b.depth};
      FunctorStream<I, LineLoader<B, kGroupThreads>> stream{
          {{a, thread, kHop}, {lines, thread, b_line}}, args.a_alpha, args.b_alpha};
      multiply_pipelined(wave, stream, shared, work.k_tiles, scaling);
    } else if constexpr (I::kDirectLoads) {
      multiply_directly(wave, a, b, thread, shared, work.k_tiles, scaling);
    } else if constexpr (kByOuterProducts<I> && I::kScales != Scales::kBlock) {
      FunctorStream<I, OuterProductLoader<LoaderB<I>, OuterProductB<I>>,
                    OuterProductLoader<LoaderA<I>, OuterProductA<I>>>
          stream{{{a, thread, kHop}, {b, thread, kHop}}, args.a_alpha, args.b_alpha};
      OuterProductWave<I> own(thread);
      multiply_pipelined(own, stream, shared, work.k_tiles);
      wave.sums = own.sums;
    } else {
      FunctorStream<I> stream{{{a, thread, kHop}, {b, thread, kHop}}, args.a_alpha, args.b_alpha};
      if constexpr (I::kWaveGroups == 1) {
        multiply_pipelined(wave, stream, shared, work.k_tiles, scaling);
      } else {
        multiply_ping_pong(wave, stream, shared, work.k_tiles, group, scaling);
      }
    }
    writer.start();
  };

  await_earlier_kernels();
  if constexpr (I::kScales == Scales::kBlock) {
    auto scaling = block_scaling(args, work, wave, group);
    multiply(scaling);
    writer.write(scaling.sums, shared, group);
  } else {
    NoScaling none;
    multiply(none);
    writer.write(wave.sums.fragments, shared, group);
  }
}

template <class I>
KDX_DEVICE void portable(const Arguments& args, char* shared) {
  // Skinny tiles share no weights, and dealt in turn they give each XCD as many whole ones.
  constexpr u32 kXcds = I::kSkinny ? 1 : I::kXcds;
  compute_tile<I>(args, item_of_block<kXcds>(block_index(), args.schedule.items), shared);
}

}  // namespace kdx::gemm
