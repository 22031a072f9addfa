// Register tiles: small matrices held by the lanes of one wave, and multiplied by the target's
// matrix instruction (MFMA, WMMA or mma.sync). The same source serves every target:
//
//   TileA<bf16, 16, 32> a;
//   TileB<bf16, 32, 64> b;
//   Accumulator<bf16, 16, 64> acc;  // zeros
//   load(a, x.from(row, k));
//   load(b, w.from(k, column));
//   mma(acc, a, b);
//   store(out.from(row, column), acc);
//
// This file has the tiles and `mma`; tile/tile_ops.h has loads, stores, maps and row reductions.
// All the lanes of a wave must make each call together.
//
// Rows and columns that are multiples of 16 suit every target, and so does a K that is a multiple
// of 32, or of 64 for 8-bit types. Half of that suits all but gfx1250.
#pragma once

#include "tile/mma.h"

namespace kdx {

KDX_DEVICE int lane_index() { return thread_index() % kWaveSize; }
KDX_DEVICE int wave_index() { return uniform(thread_index() / kWaveSize); }

// Every tile numbers a lane's kCount elements from 0, and gives each one's row and column. They
// come in runs of kRun neighbours, which lie along a row or, if not kRunsAlongRows, down a column.

// The left operand, M x K. A lane holds one run of K for each of its rows.
template <class T, int M, int K, class Instruction = NativeMma<T, K>>
struct TileA {
  using Mma = Instruction;
  using Element = T;
  static_assert(M % Mma::kM == 0 && K % Mma::kK == 0, "the tile is not whole instructions");
  static constexpr int kRun = K / Mma::kK * Mma::kLaneK, kRuns = M / Mma::kM * Mma::kLinesA;
  static constexpr int kCount = kRuns * kRun;
  static constexpr bool kRunsAlongRows = true;

  Pack<T, kRun> runs[kRuns] = {};

  static KDX_DEVICE int row(int lane, int i) {
    return i / kRun / Mma::kLinesA * Mma::kM + Mma::line_a(lane, i / kRun % Mma::kLinesA);
  }
  static KDX_DEVICE int column(int lane, int i) { return Mma::k_group(lane) * kRun + i % kRun; }
  KDX_DEVICE T get(int i) const { return runs[i / kRun].get(i % kRun); }
  // In ascending order of i, as for a Pack.
  KDX_DEVICE void set(int i, T value) { runs[i / kRun].set(i % kRun, value); }
};

// The right operand, K x N. A lane holds one run of K for each of its columns.
template <class T, int K, int N, class Instruction = NativeMma<T, K>>
struct TileB {
  using Mma = Instruction;
  using Element = T;
  static_assert(N % Mma::kN == 0 && K % Mma::kK == 0, "the tile is not whole instructions");
  static constexpr int kRun = K / Mma::kK * Mma::kLaneK, kRuns = N / Mma::kN;
  static constexpr int kCount = kRuns * kRun;
  static constexpr bool kRunsAlongRows = false;

  Pack<T, kRun> runs[kRuns] = {};

  static KDX_DEVICE int row(int lane, int i) { return Mma::k_group(lane) * kRun + i % kRun; }
  static KDX_DEVICE int column(int lane, int i) { return i / kRun * Mma::kN + Mma::line_b(lane); }
  KDX_DEVICE T get(int i) const { return runs[i / kRun].get(i % kRun); }
  KDX_DEVICE void set(int i, T value) { runs[i / kRun].set(i % kRun, value); }
};

// M x N sums of products of T: int32 for int8, and else f32.
template <class T, int M, int N, class Instruction = NativeMma<T>>
struct Accumulator {
  using Mma = Instruction;
  using Element = SumOf<T>;
  static_assert(M % Mma::kM == 0 && N % Mma::kN == 0, "the tile is not whole instructions");
  static constexpr int kRepeatsM = M / Mma::kM, kRepeatsN = N / Mma::kN, kSums = Mma::kSums;
  static constexpr int kRun = Mma::kSumRun, kCount = kRepeatsM * kRepeatsN * kSums;
  static constexpr bool kRunsAlongRows = true;

  typename Mma::Sum fragments[kRepeatsM][kRepeatsN] = {};

  static KDX_DEVICE int row(int lane, int i) {
    return i / kSums / kRepeatsN * Mma::kM + Mma::row(lane, i % kSums);
  }
  static KDX_DEVICE int column(int lane, int i) {
    return i / kSums % kRepeatsN * Mma::kN + Mma::column(lane, i % kSums);
  }
  KDX_DEVICE Element get(int i) const {
    return fragments[i / kSums / kRepeatsN][i / kSums % kRepeatsN][i % kSums];
  }
  KDX_DEVICE void set(int i, Element value) {
    fragments[i / kSums / kRepeatsN][i / kSums % kRepeatsN][i % kSums] = value;
  }
};

// acc += a . b
template <class T, int M, int N, int K, class Layout, class Mma>
KDX_DEVICE void mma(Accumulator<T, M, N, Layout>& acc, const TileA<T, M, K, Mma>& a,
                    const TileB<T, K, N, Mma>& b) {
  static_assert(Layout::kM == Mma::kM && Layout::kSumRun == Mma::kSumRun,
                "the accumulator is laid out for another instruction");
#pragma unroll
  for (int step = 0; step < K / Mma::kK; ++step) {
#pragma unroll
    for (int i = 0; i < M / Mma::kM; ++i) {
      typename Mma::Operand rows[Mma::kLinesA];
#pragma unroll
      for (int l = 0; l < Mma::kLinesA; ++l)
        rows[l] = a.runs[i * Mma::kLinesA + l].template part<Mma::kLaneK>(step);
#pragma unroll
      for (int j = 0; j < N / Mma::kN; ++j)
        Mma::multiply(rows, b.runs[j].template part<Mma::kLaneK>(step), acc.fragments[i][j]);
    }
  }
}

}  // namespace kdx
