// NVIDIA's skinny loop gives mma.sync its operands swapped: two fragments of weights are the
// instruction's 16 rows, and 8 rows of A are its columns.
//
// The instruction wants two rows in alternate registers. Widening can put weights there for free,
// but A's rows would have to be moved out of the registers of their loads, for every instruction.
#pragma once

#include "pipeline/portable_loop.h"

namespace kdx::pipeline {

// Fragment (i, j + half) of the sums, for an even j, holds the columns of fragments j and j + 1 as
// its rows, and that half of A's 16 rows as its columns.
template <class I>
KDX_DEVICE void multiply_swapped(WaveTile<I>& wave, const typename WaveTile<I>::Fragments& own) {
  using Wave = WaveTile<I>;
  using Mma = typename I::Mma;
#pragma unroll
  for (int step = 0; step < Wave::kChained; ++step) {
#pragma unroll
    for (int j = 0; j < Wave::kRepeatsN; j += 2) {
      const typename Mma::Operand weights[] = {own.b.runs[j].template part<Mma::kLaneK>(step),
                                               own.b.runs[j + 1].template part<Mma::kLaneK>(step)};
#pragma unroll
      for (int run = 0; run < 2 * Wave::kRepeatsM; ++run) {
        Mma::multiply(weights, own.a.runs[run].template part<Mma::kLaneK>(step),
                      wave.sums.fragments[run / 2][j + run % 2]);
      }
    }
  }
}

// Moves those sums to the lanes that the usual order gives them.
template <class I>
KDX_DEVICE void unswap_sums(WaveTile<I>& wave) {
  const auto swapped = wave.sums;
  const int row = wave.lane / 4;
#pragma unroll
  for (int i = 0; i < WaveTile<I>::kRepeatsM; ++i) {
#pragma unroll
    for (int j = 0; j < WaveTile<I>::kRepeatsN; ++j) {
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        const auto& from = swapped.fragments[i][j / 2 * 2 + e / 2];
        const int holder = I::Mma::column(wave.lane, e) * 4 + row / 2;
        const float even = __shfl_sync(~0u, from[j % 2 * 2], holder);
        const float odd = __shfl_sync(~0u, from[j % 2 * 2 + 1], holder);
        wave.sums.fragments[i][j][e] = row % 2 ? odd : even;
      }
    }
  }
}

}  // namespace kdx::pipeline
