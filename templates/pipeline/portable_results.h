// What becomes of a wave's sums: block scales inside the main loop, and the way out after it.
#pragma once

#include "pipeline/portable_loop.h"

namespace kdx::pipeline {

// A lane's sums lie down columns, but results want rows. They change hands through shared memory, a
// piece of the tile at a time; two wave groups' sums are added on the way out. The loop stays
// rolled so that visit(row, column, sums) is compiled once, not once a piece.
template <class I, int kRun, class Sums, class Visit>
KDX_DEVICE void each_run(const WaveTile<I>& wave, const Sums& results, char* shared, u32 group,
                         Visit visit) {
  using Wave = WaveTile<I>;
  using Sum = typename I::Sum;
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
    for (u32 at = thread_index() * kRun; at < kRows * kColumns; at += I::kThreads * kRun) {
      const Sum* source = staging + at / kColumns * kPitch + at % kColumns;
      Sum sums[kRun] = {};
#pragma unroll
      for (int g = 0; g < I::kWaveGroups; ++g)
        add_to(sums, Pack<Sum, kRun>::load(source + g * kRows * kPitch));
      visit(piece / kPiecesN * kRows + at / kColumns, piece % kPiecesN * kColumns + at % kColumns,
            sums);
    }
  }
}

// With block scales a tile of K is one block. Its sums are scaled into these, and start again.
template <class I>
struct ScaledSums {
  using Wave = WaveTile<I>;
  float sums[Wave::kRepeatsM][Wave::kRepeatsN][I::Mma::kSums] = {};

  // `b_scale` is given the first column of a fragment, and the column within that.
  template <class ScaleA, class ScaleB>
  KDX_DEVICE void take(Wave& wave, ScaleA a_scale, ScaleB b_scale) {
#pragma unroll
    for (int j = 0; j < Wave::kRepeatsN; ++j) {
#pragma unroll
      for (int i = 0; i < Wave::kRepeatsM; ++i) {
#pragma unroll
        for (int e = 0; e < I::Mma::kSums; ++e) {
          const float scale = a_scale(wave.fragment_row(i) + I::Mma::row(wave.lane, e)) *
                              b_scale(wave.fragment_column(j), I::Mma::column(wave.lane, e));
          sums[i][j][e] += float(wave.sums.fragments[i][j][e]) * scale;
        }
        wave.sums.fragments[i][j] = {};
      }
    }
  }
};

}  // namespace kdx::pipeline
