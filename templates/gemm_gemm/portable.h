// The portable gemm_gemm kernel. A block holds one tile of C and walks along N. For each tile of N:
//   1. the portable main loop makes a tile of S = A B0, while its loads run ahead;
//   2. S takes its bias and activation, and goes to shared memory, as does a tile of B1;
//   3. the waves add S B1 to their tile of C.
// At the end C passes through shared memory, to be stored by rows.
#pragma once

#include "gemm_gemm/arguments.h"
#include "pipeline/portable_loop.h"
#include "pipeline/schedule.h"
#include "tile/numeric.h"

namespace kdx::gemm_gemm {

// One of the two products, in the terms of pipeline::WaveTile.
template <class I, class Left, class Right>
struct Product : I::Waves {
  using A = Left;
  using B = Right;
};
template <class I>
using First = Product<I, typename I::A, typename I::B0>;
template <class I>
using Second = Product<I, typename I::S, typename I::B1>;

// Adds the bias, activates, and leaves the tile of S that starts at column `first` in `shared`.
template <class I>
KDX_DEVICE void write_intermediate(const Arguments& args, const pipeline::WaveTile<First<I>>& wave,
                                   int first, char* shared) {
  using Mma = typename I::Waves::Mma;
  using T = typename I::S::Type;
  constexpr int kRepeatsM = pipeline::WaveTile<First<I>>::kRepeatsM, kSums = Mma::kSums;
#pragma unroll
  for (int j = 0; j < pipeline::WaveTile<First<I>>::kRepeatsN; ++j) {
    const auto column = [&](int e) { return wave.fragment_column(j) + Mma::column(wave.lane, e); };
    float values[kRepeatsM * kSums];
#pragma unroll
    for (int at = 0; at < kRepeatsM * kSums; ++at)
      values[at] = wave.sums.fragments[at / kSums][j][at % kSums];
    if (args.bias) {
#pragma unroll
      for (int at = 0; at < kRepeatsM * kSums; ++at) {
        const int n = first + column(at % kSums);
        const i64 index = (I::kPadN ? least(n, args.n - 1) : n) * args.bias_stride;
        values[at] += widen_bits(load_bits(args.bias, index, args.bias_type), args.bias_type);
      }
    }
    activate(values, args.activation);
#pragma unroll
    for (int at = 0; at < kRepeatsM * kSums; ++at) {
      const int e = at % kSums, row = wave.fragment_row(at / kSums) + Mma::row(wave.lane, e);
      // B1 is zero there too, but an infinite A would have left a NaN to multiply it by.
      const bool padding = I::kPadN && first + column(e) >= args.n;
      *reinterpret_cast<T*>(shared + SharedTile<typename I::S>::offset(row, column(e))) =
          narrow<T>(padding ? 0.0f : values[at]);
    }
  }
}

// A lane's sums lie down columns, but C wants rows, so they change hands in shared memory.
template <class I>
KDX_DEVICE void write_result(const Arguments& args, const pipeline::WaveTile<Second<I>>& wave,
                             const Work& work, char* shared) {
  using Mma = typename I::Waves::Mma;
  using C = typename I::C;
  constexpr int kRows = I::A::kLines, kColumns = I::B1::kLines, kVector = I::kVectorC;
  constexpr int kPitch = kColumns + elements_in<C>(16);
  static_assert(bytes_of<C>(kRows * kPitch) <= I::kSharedBytes);
  C* staging = reinterpret_cast<C*>(shared);
#pragma unroll
  for (int i = 0; i < pipeline::WaveTile<Second<I>>::kRepeatsM; ++i) {
#pragma unroll
    for (int j = 0; j < pipeline::WaveTile<Second<I>>::kRepeatsN; ++j) {
#pragma unroll
      for (int e = 0; e < Mma::kSums; ++e) {
        staging[(wave.fragment_row(i) + Mma::row(wave.lane, e)) * kPitch + wave.fragment_column(j) +
                Mma::column(wave.lane, e)] = narrow<C>(wave.sums.fragments[i][j][e]);
      }
    }
  }
  block_barrier();
#pragma unroll 1
  for (u32 at = thread_index() * kVector; at < kRows * kColumns; at += I::kThreads * kVector) {
    const int row = work.row + at / kColumns, column = work.column + at % kColumns;
    if ((I::kPadM && row >= args.m) || (I::kPadO && column >= args.o)) continue;
    Pack<C, kVector>::load(staging + at / kColumns * kPitch + at % kColumns)
        .store(args.c.at<C>(work.batch, row, column));
  }
}

// What is left of B0 or B1, from that element on.
template <class T>
KDX_DEVICE TileSource right_operand(const Matrix& b, Work from, int rows, int columns) {
  return {b.at<T>(from.batch, from.row, from.column), b.column_stride, b.row_stride,
          columns - from.column, rows - from.row};
}

template <class I>
KDX_DEVICE void portable(const Arguments& args, char* shared) {
  using T = typename I::A::Type;
  constexpr int kTileN = I::B0::kLines, kTileK = I::A::kDepth;
  constexpr int kIntermediateBytes = SharedTile<typename I::S>::kBytes;
  static_assert(I::Waves::kStages * pipeline::OperandStream<First<I>>::kStageBytes <=
                I::kSharedBytes);
  static_assert(kIntermediateBytes + SharedTile<typename I::B1>::kBytes <= I::kSharedBytes);
  const Work work = args.work_at(pipeline::item_of_block<I::kXcds>(block_index(), args.items),
                                 I::A::kLines, I::B1::kLines);
  const TileSource a{args.a.at<T>(work.batch, work.row, 0), args.a.row_stride, args.a.column_stride,
                     args.m - work.row, args.k};
  pipeline::WaveTile<Second<I>> second(thread_index());

  await_earlier_kernels();
#pragma unroll 1
  for (int n = 0; n < args.n; n += kTileN) {
    const u32 thread = opaque(thread_index()) % I::kThreads;
    pipeline::OperandStream<First<I>> stream{
        {a, thread, kTileK},
        {right_operand<T>(args.b0, {work.batch, 0, n}, args.k, args.n), thread, kTileK}};
    pipeline::WaveTile<First<I>> first(thread);
    pipeline::multiply_pipelined(first, stream, shared, args.k_tiles);

    // The second product's operands take the place of the first's. B1 arrives while S is written.
    TileLoader<typename I::B1, I::kThreads> b1(
        right_operand<T>(args.b1, {work.batch, n, work.column}, args.n, args.o), thread, kTileN);
    b1.fetch();
    block_barrier();
    write_intermediate<I>(args, first, n, shared);
    b1.stash(shared + kIntermediateBytes);
    block_barrier();
#pragma unroll
    for (int step = 0; step < pipeline::WaveTile<Second<I>>::kSteps; ++step)
      second.multiply(second.read(shared, step));
    block_barrier();
  }
  write_result<I>(args, second, work, shared);
}

}  // namespace kdx::gemm_gemm
