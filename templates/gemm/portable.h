// The portable GEMM kernel: finds its tile, runs the main loop, and writes the result.
#pragma once

#include "gemm/epilogue.h"
#include "pipeline/portable_results.h"

#if KDX_CDNA >= 4
#include "pipeline/direct_loop.h"
#endif

namespace kdx::gemm {

template <class I, class Sums>
KDX_DEVICE void write_tile(const Arguments& args, const Work& work, const WaveTile<I>& wave,
                           const Sums& results, char* shared, u32 group) {
  constexpr int kVector = I::kVectorC;
  each_run<I, kVector>(wave, results, shared, group,
                       [&](int y, int x, auto& sums) __attribute__((always_inline)) {
                         const int row = work.row + y, column = work.column + x;
                         if (!inside<I>(args, row, column)) return;
                         if (args.partials) {
                           Pack<typename I::Sum, kVector> partial;
#pragma unroll
                           for (int i = 0; i < kVector; ++i) partial.set(i, sums[i]);
                           partial.store(partial_at<I>(args, work.slice, work.batch, row, column));
                         } else {
                           finish<I>(args, sums, work.batch, row, column);
                         }
                       });
}

template <class Operand>
KDX_DEVICE TileSource tile_source(const Input& input, int batch, int line, int lines, int k,
                                  int k_end) {
  const auto* origin = static_cast<const typename Operand::Type*>(input.data) +
                       batch * input.batch_stride + line * input.line_stride + k * input.k_stride;
  return {origin, input.line_stride, input.k_stride, lines - line, k_end - k};
}

// Applies the operands' functors on the way from registers to shared memory.
template <class I>
struct FunctorStream : OperandStream<I> {
  float a_alpha, b_alpha;

  KDX_DEVICE void advance(char* stage) {
    this->a.transform([&](auto run) { return I::A::Op::apply(run, a_alpha); });
    this->b.transform([&](auto run) { return I::B::Op::apply(run, b_alpha); });
    OperandStream<I>::advance(stage);
  }
};

template <class I>
KDX_DEVICE void compute_tile(const Arguments& args, u32 item, char* shared) {
  using A = typename I::A;
  using B = typename I::B;
  constexpr int kGroupThreads = WaveTile<I>::kThreads, kHop = I::kWaveGroups * A::kDepth;
  static_assert(I::kStages * I::kWaveGroups * OperandStream<I>::kStageBytes <= I::kSharedBytes);
  const u32 thread = thread_index() % kGroupThreads;
  const u32 group = I::kWaveGroups == 1 ? 0 : uniform(thread_index() / kGroupThreads);
  const Work work = work_at(args.schedule, item, A::kLines, B::kLines);

  const int k = (work.first_k_tile + group) * A::kDepth;
  const int k_end = least((work.first_k_tile + work.k_tiles) * A::kDepth, args.k);
  const TileSource a = tile_source<A>(args.a, work.batch, work.row, args.m, k, k_end);
  const TileSource b = tile_source<B>(args.b, work.batch, work.column, args.n, k, k_end);
  WaveTile<I> wave(thread);
  const auto multiply = [&](auto after_tile) __attribute__((always_inline)) {
    if constexpr (I::kDirectLoads) {
      multiply_directly(wave, a, b, thread, shared, work.k_tiles);
    } else {
      FunctorStream<I> stream{{{a, thread, kHop}, {b, thread, kHop}}, args.a_alpha, args.b_alpha};
      if constexpr (I::kWaveGroups == 1) {
        multiply_pipelined(wave, stream, shared, work.k_tiles, after_tile);
      } else {
        multiply_ping_pong(wave, stream, shared, work.k_tiles, group, after_tile);
      }
    }
  };

  await_earlier_kernels();
  if constexpr (I::kScales == Scales::kBlock) {
    ScaledSums<I> scaled;
    multiply([&](int tile) __attribute__((always_inline)) {
      // A second wave group may run one tile of zeros past the end.
      const int block = work.first_k_tile + least(tile, work.k_tiles - 1);
      const Side &a_scale = args.epilogue.a_scale, &b_scale = args.epilogue.b_scale;
      scaled.take(
          wave,
          [&](int row) {
            return a_scale.scale(work.batch, least(work.row + row, args.m - 1), block);
          },
          [&](int first, int) {
            return b_scale.scale(work.batch, block,
                                 least(work.column + first, args.n - 1) / kScaleBlock);
          });
    });
    write_tile(args, work, wave, scaled.sums, shared, group);
  } else {
    multiply(Nothing{});
    write_tile(args, work, wave, wave.sums.fragments, shared, group);
  }
}

template <class I>
KDX_DEVICE void portable(const Arguments& args, char* shared) {
  compute_tile<I>(args, item_of_block<I::kXcds>(block_index(), args.schedule.items), shared);
}

}  // namespace kdx::gemm
