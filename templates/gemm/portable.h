// The portable GEMM kernel: finds its tile, runs the main loop, and writes the result.
#pragma once

#include "gemm/epilogue.h"
#include "gemm/portable_loop.h"

namespace kdx::gemm {

// A lane's sums lie down columns, but C wants rows. They change hands through shared memory, a
// piece of the tile at a time; two wave groups' sums are added on the way out. The loop stays
// rolled so that the epilogue is compiled once, not once a piece.
template <class I, class Sums>
KDX_DEVICE void write_tile(const Arguments& args, const Work& work, const WaveTile<I>& wave,
                           const Sums& results, char* shared, u32 group) {
  using Wave = WaveTile<I>;
  using Sum = typename I::Sum;
  constexpr int kVector = I::kVectorC;
  constexpr int kRows = I::kWavesM * I::kWaveTileM, kRepeatColumns = I::kWavesN * I::kWaveTileN;
  constexpr int kColumns = I::kPieceRepeats * kRepeatColumns, kPitch = kColumns + 4;
  constexpr int kPiecesN = Wave::kRepeatsN / I::kPieceRepeats;
  static_assert(I::kWaveGroups * kRows * kPitch * sizeof(Sum) <= I::kSharedBytes);
  Sum* staging = reinterpret_cast<Sum*>(shared);
  Sum* mine = staging + (group * kRows + wave.first_row) * kPitch + wave.first_column;

#pragma unroll 1
  for (int piece = 0; piece < Wave::kRepeatsM * kPiecesN; ++piece) {
    block_barrier();
#pragma unroll
    for (int i = 0; i < Wave::kRepeatsM; ++i) {
#pragma unroll
      for (int j = 0; j < Wave::kRepeatsN; ++j) {
        if (piece != i * kPiecesN + j / I::kPieceRepeats) continue;
#pragma unroll
        for (int e = 0; e < I::Mma::kSums; ++e) {
          const int column = j % I::kPieceRepeats * kRepeatColumns + I::Mma::column(wave.lane, e);
          mine[I::Mma::row(wave.lane, e) * kPitch + column] = results[i][j][e];
        }
      }
    }
    block_barrier();

#pragma unroll 1
    for (u32 at = thread_index() * kVector; at < kRows * kColumns; at += I::kThreads * kVector) {
      const Sum* source = staging + at / kColumns * kPitch + at % kColumns;
      const int row = work.row + piece / kPiecesN * kRows + at / kColumns;
      const int column = work.column + piece % kPiecesN * kColumns + at % kColumns;
      if (!inside<I>(args, row, column)) continue;
      Sum sums[kVector] = {};
#pragma unroll
      for (int g = 0; g < I::kWaveGroups; ++g)
        add_to(sums, Pack<Sum, kVector>::load(source + g * kRows * kPitch));
      if (args.partials) {
        Pack<Sum, kVector> partial;
#pragma unroll
        for (int i = 0; i < kVector; ++i) partial.set(i, sums[i]);
        partial.store(partial_at<I>(args, work.slice, work.batch, row, column));
      } else {
        finish<I>(args, sums, work.batch, row, column);
      }
    }
  }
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

// With block scales a tile of K is one block. Its sums are scaled into these, and start again.
template <class I>
struct ScaledSums {
  using Wave = WaveTile<I>;
  float sums[Wave::kRepeatsM][Wave::kRepeatsN][I::Mma::kSums] = {};

  KDX_DEVICE void take(Wave& wave, const Arguments& args, const Work& work, int tile) {
    // A second wave group may run one tile of zeros past the end.
    const int block = work.first_k_tile + least(tile, work.k_tiles - 1);
#pragma unroll
    for (int j = 0; j < Wave::kRepeatsN; ++j) {
      const int column =
          least(work.column + j * I::kWavesN * I::kWaveTileN + wave.first_column, args.n - 1);
      const float b_scale = args.epilogue.b_scale.scale(work.batch, block, column / kScaleBlock);
#pragma unroll
      for (int i = 0; i < Wave::kRepeatsM; ++i) {
#pragma unroll
        for (int e = 0; e < I::Mma::kSums; ++e) {
          const int row = work.row + i * I::kWavesM * I::kWaveTileM + wave.first_row +
                          I::Mma::row(wave.lane, e);
          const float a_scale =
              args.epilogue.a_scale.scale(work.batch, least(row, args.m - 1), block);
          sums[i][j][e] += float(wave.sums[i][j][e]) * (a_scale * b_scale);
        }
        wave.sums[i][j] = {};
      }
    }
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
  FunctorStream<I> stream{
      {{tile_source<A>(args.a, work.batch, work.row, args.m, k, k_end), thread, kHop},
       {tile_source<B>(args.b, work.batch, work.column, args.n, k, k_end), thread, kHop}},
      args.a_alpha,
      args.b_alpha};
  WaveTile<I> wave(thread);
  const auto multiply = [&](auto after_tile) __attribute__((always_inline)) {
    if constexpr (I::kWaveGroups == 1) {
      multiply_pipelined(wave, stream, shared, work.k_tiles, after_tile);
    } else {
      multiply_alternating(wave, stream, shared, work.k_tiles, group, after_tile);
    }
  };

  await_earlier_kernels();
  if constexpr (I::kScales == Scales::kBlock) {
    ScaledSums<I> scaled;
    multiply([&](int tile) __attribute__((always_inline)) { scaled.take(wave, args, work, tile); });
    write_tile(args, work, wave, scaled.sums, shared, group);
  } else {
    multiply(Nothing{});
    write_tile(args, work, wave, wave.sums, shared, group);
  }
}

template <class I>
KDX_DEVICE void portable(const Arguments& args, char* shared) {
  compute_tile<I>(args, item_of_block<I::kChiplets>(block_index(), args.schedule.items), shared);
}

}  // namespace kdx::gemm
