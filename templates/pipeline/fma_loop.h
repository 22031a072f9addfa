// A layout of shared memory for f32 by FMA, in which the portable main loop does outer products.
//
// The usual layout gives a lane several K of one line in each read. Those factors lie in the same
// register bank as half of the sums, and an FMA that reads a bank twice takes two cycles. Here a
// read gives one K of four lines, so each sum can keep to the bank that its factor is not in.
#pragma once

#include "pipeline/portable_loop.h"

namespace kdx::pipeline {

// For a wave tile of one K, if a lane's rows and columns come in fours.
template <class I>
constexpr bool kByOuterProducts =
    I::kWaveTileK == 1 && I::kWaveGroups == 1 && WaveTile<I>::kRepeatsM % 4 == 0 &&
    WaveTile<I>::kRepeatsN % 4 == 0;

// A row for each K. A lane's lines are kPeriod apart, and each four of them share 16 bytes. The
// two swaps keep the conflicts of a loader's stores to two lanes a bank.
template <class Operand, u32 kPeriod>
struct OuterProductTile {
  static KDX_DEVICE u32 chunk(u32 place, u32 four, u32 k) {
    return (k * Operand::kLines / 4 + four * kPeriod + (place ^ place / 8 % 2)) * 16;
  }
  static KDX_DEVICE u32 word(u32 repeat, u32 k) { return repeat % 4 ^ k / 4 % 2 * 2; }

  static KDX_DEVICE u32 offset(u32 line, u32 k) {
    return chunk(line % kPeriod, line / kPeriod / 4, k) + word(line / kPeriod, k) * 4;
  }

  // Reads element k of the lines `place`, `place` + kPeriod, and so on.
  template <int N>
  static KDX_DEVICE void read(const char* tile, u32 place, u32 k, Pack<f32, 1> (&runs)[N]) {
#pragma unroll
    for (int i = 0; i < N; i += 4) {
      const auto four = Pack<f32, 4>::load(tile + chunk(place, i / 4, k));
#pragma unroll
      for (int j = 0; j < 4; ++j) runs[i + j].set(0, four.get(word(j, k)));
    }
  }
};

template <class I>
using OuterProductA = OuterProductTile<typename I::A, I::kWavesM * I::kWaveTileM>;
template <class I>
using OuterProductB = OuterProductTile<typename I::B, I::kWavesN * I::kWaveTileN>;

template <class I>
struct OuterProductWave : WaveTile<I> {
  using Wave = WaveTile<I>;
  using Wave::Wave;

  KDX_DEVICE auto read(const char* stage, int k) const {
    typename Wave::Fragments fragments;
    OuterProductA<I>::read(stage, this->first_row + I::Mma::line_a(this->lane, 0), k,
                           fragments.a.runs);
    OuterProductB<I>::read(stage + Wave::SharedA::kBytes,
                           this->first_column + I::Mma::line_b(this->lane), k, fragments.b.runs);
    return fragments;
  }
};

// A TileLoader that stashes in the layout of Tile.
template <class Loader, class Tile>
struct OuterProductLoader : Loader {
  using Loader::Loader;

  KDX_DEVICE void stash(char* tile) const {
    this->each_element([&](int line, int k, f32 value) {
      *reinterpret_cast<f32*>(tile + Tile::offset(line, k)) = value;
    });
  }
};

}  // namespace kdx::pipeline
