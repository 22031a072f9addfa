// The portable main loop: one block multiplies one output tile on MFMA, WMMA, mma.sync or FMA.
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
  static constexpr int kSteps = I::A::kDepth / I::kWaveTileK;
  static constexpr int kChained = I::kWaveTileK / I::kInstructionK;
  static constexpr int kLaneK = Mma::kLaneK * kChained;
  static constexpr int kMultiplies = kRepeatsM * kRepeatsN * kChained;
  static constexpr int kReads =
      (kRepeatsM * Mma::kLinesA + kRepeatsN) * ceil_div<int>(bytes_of<T>(kLaneK), 16);
  static constexpr int kThreads = I::kWavesM * I::kWavesN * kWaveSize;

  struct Fragments {
    TileA<T, kRepeatsM * Mma::kM, I::kWaveTileK, Mma> a;
    TileB<T, I::kWaveTileK, kRepeatsN * Mma::kN, Mma> b;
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

  KDX_DEVICE Fragments read(const char* stage, int step) const {
    const int k = step * I::kWaveTileK + Mma::k_group(lane) * kLaneK;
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

// Other loaders mask K as they fetch.
template <class Loader>
KDX_DEVICE void trim_loader(Loader&) {}
template <class Operand, int kThreads, bool kDirect>
KDX_DEVICE void trim_loader(TileLoader<Operand, kThreads, kDirect>& loader) {
  loader.trim();
}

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
    trim_loader(a);
    trim_loader(b);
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
    schedule<Unit::kMatrix, kGap>();
  }
}

struct Nothing {
  KDX_DEVICE void operator()(int) const {}
};

// One group of waves. Global loads run two tiles ahead of the arithmetic and fragment reads one
// step ahead, so the barrier falls before a tile's last step, whose multiplies cover its cost.
// `after_tile` is given each tile's number once its last multiply is issued.
template <class I, class Stream, class AfterTile = Nothing>
KDX_DEVICE void multiply_pipelined(WaveTile<I>& wave, Stream& stream, char* shared, int k_tiles,
                                   AfterTile after_tile = {}) {
  using Wave = WaveTile<I>;
  constexpr bool kDoubled = I::kStages == 2;
  stream.fetch();
  stream.trim();
  stream.advance(shared);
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

    if constexpr (kDoubled) {
      if constexpr (Wave::kSteps == 1) stream.advance(shared + next);
      block_barrier();
      const auto following = wave.read(shared + next, 0);
      wave.multiply(fragments);
      fragments = following;
      interleave<Wave::kMultiplies, Wave::kReads, 0, 0>();
    } else {
      block_barrier();
      stream.advance(shared);
      wave.multiply(fragments);
      interleave<Wave::kMultiplies, 0, Stream::kStores, Stream::kLoads>();
      block_barrier();
      fragments = wave.read(shared, 0);
    }
    schedule_boundary();
    after_tile(tile);
    current = next;
  }
  wave.hold();
}

// Two groups of waves take alternate tiles of K, each through a stage of its own. The second runs
// one barrier behind the first, so that one group loads while the other multiplies.
template <class I, class Stream, class AfterTile = Nothing>
KDX_DEVICE void multiply_ping_pong(WaveTile<I>& wave, Stream& stream, char* shared, int k_tiles,
                                   u32 group, AfterTile after_tile = {}) {
  char* stage = shared + group * OperandStream<I>::kStageBytes;
  stream.fetch();
  if (group == 1) block_barrier();
  wave.hold();
#pragma unroll 1
  for (int tile = 0; tile < k_tiles; tile += 2) {
    stream.trim();
    stream.advance(stage);
    block_barrier();
    schedule_boundary();
    set_priority<1>();
#pragma unroll
    for (int step = 0; step < WaveTile<I>::kSteps; ++step) wave.multiply(wave.read(stage, step));
    set_priority<0>();
    schedule_boundary();
    block_barrier();
    after_tile(tile + group);
  }
  wave.hold();
  if (group == 0) block_barrier();
}

}  // namespace kdx::pipeline
