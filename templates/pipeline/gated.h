// A gated product multiplies by a gate and an up projection at once. Their lines take turns in the
// tile of B, so that whoever holds a gate's sum also holds the sum that it multiplies.
#pragma once

#include "tile/types.h"

namespace kdx::pipeline {

// Where the weights hold them: result j has its gate in column j * step, and its up projection `up`
// columns further on. That is {1, I} for two halves, and {2, 1} if they are interleaved.
struct GatedColumns {
  int step, up;
};

// wgmma gives a thread the same place in each eight lines, so there the turns are this long.
constexpr int kWgmmaTurnLines = 8;

// Lines that take turns, kTurn at a time, among kParts projections. With one part, line and column
// are the same.
template <int kParts, int kTurn>
struct LineTurns {
  static KDX_DEVICE constexpr int part(int line) { return u32(line) / kTurn % kParts; }
  // The line's column of the results, and the inverse.
  static KDX_DEVICE constexpr int result(int line) {
    return kParts == 1 ? line : u32(line) / (kTurn * kParts) * kTurn + u32(line) % kTurn;
  }
  static KDX_DEVICE constexpr int line(int result, int part) {
    return (result / kTurn * kParts + part) * kTurn + result % kTurn;
  }
  // Its column of the weights, and so of their bias and scales.
  static KDX_DEVICE int source(const GatedColumns& columns, int line) {
    if constexpr (kParts == 1) return line;
    return result(line) * columns.step + part(line) * columns.up;
  }
};

}  // namespace kdx::pipeline
