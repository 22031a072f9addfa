// The portable main loop: one block multiplies one output tile on MFMA, WMMA, mma.sync or FMA.
//
// Each tile of K goes from global memory to registers (a loader's `fetch`), from there to a
// swizzled stage in shared memory (`stash`), and out again as the waves' register tiles (`read`).
// There are two schedules: multiply_pipelined, a software pipeline for one group of waves, and
// multiply_ping_pong for two. An op chooses the loaders, and so can gather or widen an operand.
#pragma once

#include "tile/operand_tile.h"
#include "tile/register_tile.h"

namespace kdx::pipeline {

// A wave's share of the tile. Waves are interleaved: its fragment (i, j) is wave tile
// (i * kWavesM + wave_m, j * kWavesN + wave_n) of the block.
template <class I>
struct WaveTile {
  using Mma = typename I::Mma;
  using T = typename I::A::Type;
  using SharedA = SharedTile<typename I::A>;
  using SharedB = SharedTile<typename I::B>;
  static constexpr int kRepeatsM = I::A::kLines / (I::kWavesM * I::kWaveTileM);
  static constexpr int kRepeatsN = I::B::kLines / (I::kWavesN * I::kWaveTileN);
  // A lane reads kRunK consecutive K of each line for a wave tile. If the tile of K is just one of
  // those, and long enough, it is taken in two steps, so that one is read while the other is used.
  static constexpr int kRunK = Mma::kLaneK * (I::kWaveTileK / I::kInstructionK);
  static constexpr int kHalves = I::A::kDepth == I::kWaveTileK &&
                                         kRunK > Mma::kLaneK&& bytes_of<T>(kRunK) >= 32
                                     ? 2
                                     : 1;
  static constexpr int kStepK = I::kWaveTileK / kHalves, kSteps = I::A::kDepth / kStepK;
  static constexpr int kChained = kStepK / I::kInstructionK, kLaneK = kRunK / kHalves;
  static constexpr int kMultiplies = kRepeatsM * kRepeatsN * kChained;
  static constexpr int kReads =
      (kRepeatsM * Mma::kLinesA + kRepeatsN) * ceil_div<int>(bytes_of<T>(kLaneK), 16);
  static constexpr int kThreads = I::kWavesM * I::kWavesN * kWaveSize;

  struct Fragments {
    TileA<T, kRepeatsM * Mma::kM, kStepK, Mma> a;
    TileB<T, kStepK, kRepeatsN * Mma::kN, Mma> b;
  };

  Accumulator<T, kRepeatsM * Mma::kM, kRepeatsN * Mma::kN, Mma> sums;
  int lane, first_row, first_column;

  KDX_DEVICE explicit WaveTile(u32 thread)
      : lane(thread % kWaveSize),
        first_row(thread / kWaveSize / I::kWavesN * I::kWaveTileM),
        first_column(thread / kWaveSize % I::kWavesN * I::kWaveTileN) {}

  // Where a fragment starts in the block's tile.
  KDX_DEVICE int fragment_row(int i) const { return i * I::kWavesM * I::kWaveTileM + first_row; }
  KDX_DEVICE int fragment_column(int j) const {
    return j * I::kWavesN * I::kWaveTileN + first_column;
  }

  // The i-th of the rows in which this lane has sums.
  KDX_DEVICE int lane_row(int i) const {
    constexpr int kEach = Mma::kLaneRows;
    return fragment_row(i / kEach) + Mma::row(lane, i % kEach * (Mma::kSums / kEach));
  }

  // In a step, this lane takes kLaneK elements of each line from step_k(step) + lane_k() on.
  static KDX_DEVICE int step_k(int step) { return step * (kHalves == 1 ? kStepK : kLaneK); }
  KDX_DEVICE int lane_k() const { return Mma::k_group(lane) * kRunK; }

  KDX_DEVICE Fragments read(const char* stage, int step) const {
    const int k = step_k(step) + lane_k();
    Fragments fragments;
#pragma unroll
    for (int i = 0; i < kRepeatsM; ++i) {
#pragma unroll
      for (int l = 0; l < Mma::kLinesA; ++l) {
        const int line = fragment_row(i) + Mma::line_a(lane, l);
        fragments.a.runs[i * Mma::kLinesA + l] = SharedA::template read<kLaneK>(stage, line, k);
      }
    }
#pragma unroll
    for (int j = 0; j < kRepeatsN; ++j) {
      const int line = fragment_column(j) + Mma::line_b(lane);
      fragments.b.runs[j] = SharedB::template read<kLaneK>(stage + SharedA::kBytes, line, k);
    }
    return fragments;
  }

  // Called on both sides of the main loop. Up to 128 sums fit in the ordinary registers.
  KDX_DEVICE void hold() {
    if constexpr (kRepeatsM * kRepeatsN * Mma::kSums > 128) {
#pragma unroll
      for (int i = 0; i < kRepeatsM * kRepeatsN; ++i)
        hold_in_accumulators(sums.fragments[i / kRepeatsN][i % kRepeatsN]);
    }
  }

  KDX_DEVICE void multiply(const Fragments& fragments) { mma(sums, fragments.a, fragments.b); }
};

// Both operands' loaders, moving as one. `trim` must come between one fetch and the next.
template <class I, class LoaderA = TileLoader<typename I::A, WaveTile<I>::kThreads>,
          class LoaderB = TileLoader<typename I::B, WaveTile<I>::kThreads>>
struct OperandStream {
  static constexpr int kStageBytes = WaveTile<I>::SharedA::kBytes + WaveTile<I>::SharedB::kBytes;
  static constexpr int kLoads = LoaderA::kLoads + LoaderB::kLoads;
  static constexpr int kStores = LoaderA::kStores + LoaderB::kStores;

  LoaderA a;
  LoaderB b;

  KDX_DEVICE void fetch() {
    a.fetch();
    b.fetch();
  }
  KDX_DEVICE void trim() {
    a.trim();
    b.trim();
  }
  // Writes out the tiles in registers, and starts loading the next ones into them.
  KDX_DEVICE void advance(char* stage) {
    a.stash(stage);
    b.stash(stage + WaveTile<I>::SharedA::kBytes);
    fetch();
  }
};

// Spreads a step's memory instructions evenly between its matrix instructions, which hide them.
template <int kMultiplies, int kReads, int kStores, int kLoads>
KDX_DEVICE void interleave() {
  constexpr int kGap = most(kMultiplies / (kReads + most(kStores, kLoads)), 1);
#pragma unroll
  for (int i = 0; i < kReads; ++i) {
    schedule<Unit::kSharedLoad, 1>();
    schedule<Unit::kMatrix, kGap>();
  }
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    schedule<Unit::kSharedStore, ceil_div(kStores, most(kLoads, 1))>();
    schedule<Unit::kGlobalLoad, 1>();
    // Too few matrix instructions are kept for the last loads, which would else be awaited at once.
    if (kReads > 0 || kLoads - i <= kMultiplies) schedule<Unit::kMatrix, kGap>();
  }
}

// What a loop does about block scales when there are none. See pipeline/block_scales.h.
struct NoScaling {
  KDX_DEVICE void fetch(int = 0) {}
  KDX_DEVICE void prepare(int = 0) {}
  template <class Wave>
  KDX_DEVICE void promote(Wave&) {}
};

// One group of waves. Global loads run two tiles ahead of the arithmetic and fragment reads one
// step ahead, so the barrier falls before a tile's last step, whose multiplies cover its cost.
template <template <class> class WaveOf, class I, class Stream, class Scaling = NoScaling>
KDX_DEVICE void multiply_pipelined(WaveOf<I>& wave, Stream& stream, char* shared, int k_tiles,
                                   Scaling&& scaling = {}) {
  using Wave = WaveOf<I>;
  constexpr bool kDoubled = I::kStages == 2;
  stream.fetch();
  stream.trim();
  stream.advance(shared);
  // The loop's waits count loads, so here too the scales must come after the tile.
  schedule_boundary();
  scaling.fetch();
  block_barrier();
  auto fragments = wave.read(shared, 0);

  u32 current = 0;
  wave.hold();
#pragma unroll 1
  for (int tile = 0; tile < k_tiles; ++tile) {
    stream.trim();
    const u32 next = kDoubled ? Stream::kStageBytes - current : 0;
#pragma unroll
    for (int step = 0; step + 1 < Wave::kSteps; ++step) {
      const auto following = wave.read(shared + current, step + 1);
      if (kDoubled && step == 0) stream.advance(shared + next);
      wave.multiply(fragments);
      fragments = following;
      if (kDoubled && step == 0) {
        interleave<Wave::kMultiplies, Wave::kReads, Stream::kStores, Stream::kLoads>();
      } else {
        interleave<Wave::kMultiplies, Wave::kReads, 0, 0>();
      }
      schedule_boundary();
    }

    if constexpr (kDoubled && Wave::kSteps > 1) {
      scaling.prepare();
      block_barrier();
      const auto following = wave.read(shared + next, 0);
      scaling.fetch();
      wave.multiply(fragments);
      scaling.promote(wave);
      fragments = following;
      interleave<Wave::kMultiplies, Wave::kReads, 0, 0>();
    } else {
      if constexpr (!kDoubled) block_barrier();
      stream.advance(shared + next);
      wave.multiply(fragments);
      interleave<Wave::kMultiplies, 0, Stream::kStores, Stream::kLoads>();
      scaling.prepare();
      block_barrier();
      fragments = wave.read(shared + next, 0);
      scaling.fetch();
      scaling.promote(wave);
    }
    schedule_boundary();
    current = next;
  }
  wave.hold();
}

// Ping-pong: two groups of waves take alternate tiles of K, each through a stage of its own. The
// second runs one barrier behind the first, so that one group loads while the other multiplies.
template <class I, class Stream, class Scaling = NoScaling>
KDX_DEVICE void multiply_ping_pong(WaveTile<I>& wave, Stream& stream, char* shared, int k_tiles,
                                   u32 group, Scaling&& scaling = {}) {
  char* stage = shared + group * OperandStream<I>::kStageBytes;
  stream.fetch();
  scaling.fetch();
  if (group == 1) block_barrier();
  wave.hold();
#pragma unroll 1
  for (int tile = 0; tile < k_tiles; tile += 2) {
    stream.trim();
    stream.advance(stage);
    scaling.prepare();
    scaling.fetch();
    block_barrier();
    schedule_boundary();
    set_priority<1>();
#pragma unroll
    for (int step = 0; step < WaveTile<I>::kSteps; ++step) wave.multiply(wave.read(stage, step));
    set_priority<0>();
    schedule_boundary();
    block_barrier();
    scaling.promote(wave);
  }
  wave.hold();
  if (group == 0) block_barrier();
}

}  // namespace kdx::pipeline
