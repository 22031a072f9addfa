// The way out of the portable main loop: from the waves' accumulators to runs of a row.
//
// A lane's sums are scattered over the tile, and stores want whole rows. So the sums pass through
// shared memory, a piece of the tile at a time, and the wave groups' sums are added on the way, in
// a fixed order. A thread keeps the same columns all the way down the tile, so it loads their bias
// and scales once. A row's scale travels in the padding of its row in shared memory.
#pragma once

#include "pipeline/portable_loop.h"

namespace kdx::pipeline {

// Hands each run of kRun sums to `epilogue`, with rows and columns counted within the tile:
//   kRowScales, load_row(row)     whether each row has a scale, and that scale
//   has_row_scales()              false if this call's are all 1
//   load_columns(column)          starts loading what all the runs at a column need
//   widen_columns(loaded)         the same, ready for use
//   load_elements(row, column)    starts loading what only that run needs
//   finish(row, column, sums, row_scale, columns, elements)
// The loads may be asked for rows and columns past the edge of the matrix. The loops stay rolled so
// that `finish` is compiled once.
template <class I, int kRun, class Epilogue>
class ResultWriter {
  using Wave = WaveTile<I>;
  using Mma = typename I::Mma;
  using Sum = typename I::Sum;
  static constexpr int kRows = I::kWavesM * I::kWaveTileM,
                       kRepeatColumns = I::kWavesN * I::kWaveTileN;
  static constexpr int kColumns = I::kPieceRepeats * kRepeatColumns, kPitch = kColumns + 4;
  static constexpr int kPiecesN = Wave::kRepeatsN / I::kPieceRepeats;
  static constexpr int kAcross = least(kColumns / kRun, I::kThreads), kDown = I::kThreads / kAcross;
  static_assert(I::kWaveGroups * kRows * kPitch * sizeof(Sum) <= I::kSharedBytes);
  // Whether all of a thread's rows keep their scales in the same spare word, which saves finding
  // it.
#ifdef __CUDA_ARCH__
  static constexpr bool kOneWord = false;
#else
  static constexpr bool kOneWord = true;
#endif

 public:
  KDX_DEVICE ResultWriter(const Wave& wave, const Epilogue& epilogue)
      : wave_(wave), epilogue_(epilogue) {}

  // Starts the loads that `write` needs first. A loop with registers to spare calls it early.
  KDX_DEVICE void start() {
    thread_ = opaque(thread_index()) % I::kThreads;
    if constexpr (Epilogue::kRowScales) {
#ifndef __CUDA_ARCH__
      // Behind one test, the rows share most of the work on their addresses.
      for (float& scale : row_scales_) scale = 1.0f;
      if (epilogue_.has_row_scales())
#endif
      {
#pragma unroll
        for (int i = 0; i < Wave::kRepeatsM * Mma::kLaneRows; ++i)
          row_scales_[i] = epilogue_.load_row(wave_.lane_row(i));
      }
    }
    loaded_ = epilogue_.load_columns(thread_ % kAcross * kRun);
  }

  // `results` are the wave's sums, as [fragment row][fragment column][element].
  template <class Sums>
  KDX_DEVICE void write(const Sums& results, char* shared, u32 group) {
    const int first_x = thread_ % kAcross * kRun;
    const int first_y = thread_ < kAcross * kDown ? thread_ / kAcross : kRows;
    Sum* staging = reinterpret_cast<Sum*>(shared);
    Sum* mine = staging + (group * kRows + wave_.first_row) * kPitch + wave_.first_column;
    // Each eight rows use another of the four spare words, against bank conflicts.
    const auto row_scale = [&](u32 row, u32 like) -> float& {
      return reinterpret_cast<float*>(shared)[row * kPitch + kColumns + like / 8 % 4];
    };
    const auto stage = [&](int piece_m, int piece_n) __attribute__((always_inline)) {
#pragma unroll
      for (int i = 0; i < Wave::kRepeatsM; ++i) {
#pragma unroll
        for (int j = 0; j < Wave::kRepeatsN; ++j) {
          if (piece_m * kPiecesN + piece_n != i * kPiecesN + j / I::kPieceRepeats) continue;
          if (Epilogue::kRowScales && j % I::kPieceRepeats == 0) {
#pragma unroll
            for (int l = 0; l < Mma::kLaneRows; ++l) {
              const u32 row = wave_.lane_row(l);
              row_scale(row, kOneWord ? row % kDown : row) = row_scales_[i * Mma::kLaneRows + l];
            }
          }
#pragma unroll
          for (int e = 0; e < Mma::kSums; e += Mma::kSumRun) {
            Pack<Sum, Mma::kSumRun> run;
#pragma unroll
            for (int at = 0; at < Mma::kSumRun; ++at) run.set(at, results[i][j][e + at]);
            run.store(mine + Mma::row(wave_.lane, e) * kPitch +
                      j % I::kPieceRepeats * kRepeatColumns + Mma::column(wave_.lane, e));
          }
        }
      }
    };

#pragma unroll 1
    for (int piece_n = 0; piece_n < kPiecesN; ++piece_n) {
      const int left = piece_n * kColumns;
      if (piece_n > 0) loaded_ = epilogue_.load_columns(left + first_x);
#pragma unroll 1
      for (int piece_m = 0; piece_m < Wave::kRepeatsM; ++piece_m) {
        const int top = piece_m * kRows;
        auto elements = epilogue_.load_elements(top + first_y, left + first_x);
        block_barrier();
        stage(piece_m, piece_n);
        block_barrier();

        // Only a block with fewer threads than a piece has runs across goes round more than once.
#pragma unroll 1
        for (int sweep = 0; sweep < kColumns; sweep += kAcross * kRun) {
          const int x = sweep + first_x;
          if constexpr (kAcross * kRun < kColumns) {
            if (x >= kColumns) break;
            loaded_ = epilogue_.load_columns(left + x);
            elements = epilogue_.load_elements(top + first_y, left + x);
          }
          const auto columns = epilogue_.widen_columns(loaded_);
#pragma unroll 1
          for (int y = first_y; y < kRows; y += kDown) {
            const auto own = elements;
            if (kDown < kRows && y + kDown < kRows)
              elements = epilogue_.load_elements(top + y + kDown, left + x);
            Sum sums[kRun];
#pragma unroll
            for (int g = 0; g < I::kWaveGroups; ++g) {
              const auto run = Pack<Sum, kRun>::load(staging + (g * kRows + y) * kPitch + x);
#pragma unroll
              for (int i = 0; i < kRun; ++i) sums[i] = g ? sums[i] + run.get(i) : run.get(i);
            }
            epilogue_.finish(top + y, left + x, sums,
                             Epilogue::kRowScales ? row_scale(y, kOneWord ? first_y : y) : 1.0f,
                             columns, own);
          }
        }
      }
    }
  }

 private:
  const Wave& wave_;
  const Epilogue& epilogue_;
  u32 thread_;
  float row_scales_[Wave::kRepeatsM * Mma::kLaneRows];
  typename Epilogue::LoadedColumns loaded_;
};

}  // namespace kdx::pipeline
