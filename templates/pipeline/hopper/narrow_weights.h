// 4-bit and 8-bit weights on wgmma. They are its 64-line operand, which it takes from registers.
//
// The stages stay narrow: packed rows lie as packed_stages.h says, and plain 8-bit ones as TMA
// leaves any operand. Each consumer lane widens its own fragments (narrow_fragments.h), a part of a
// stage at a time, while the tensor cores multiply the part before.
#pragma once

#include "pipeline/hopper/narrow_fragments.h"

namespace kdx::pipeline {

// Adds the ring's next stages to the tile's sums, as WarpgroupTile::multiply does.
//
// Each stage's wgmmas finish before the next one's start. Otherwise ptxas takes their registers to
// be live from the start of the kernel, and with several loops runs out and serialises them all.
template <class I, class Mma, int kLines, class Stages, class Fragments, class Queued>
KDX_DEVICE void multiply_widening(WarpgroupTile<I>& tile, Stages& ring, Fragments weights,
                                  int first_k_tile, int k_tiles, Queued queued) {
  using Tile = WarpgroupTile<I>;
  using TileA = typename Tile::TileY;
  constexpr bool kPromotes = Fragments::kPromotes;
  constexpr int kRepeats = Tile::kRepeatsX, kSteps = I::B::kDepth / 16;
  // Two parts' fragments must fit in the registers that the sums leave.
  constexpr int kSums = kRepeats * Tile::kSums;
  constexpr int kPartSteps = kSums > 96 && kRepeats > 1                    ? 1
                             : kSums * (1 + kPromotes) > 64 || kSteps == 4 ? 2
                                                                           : 4;
  if (k_tiles == 0) return queued();

  // Each instruction's four registers: both lines at one pair of K, and then at the next.
  u32 fragments[kRepeats][kPartSteps * 4];
  const auto widen = [&](int first) {
#pragma unroll
    for (int l = 0; l < 2 * kRepeats; ++l) {
#pragma unroll
      for (int step = 0; step < kPartSteps; ++step) {
        const auto pairs = weights.pairs(l / 2, l % 2, first + step);
        fragments[l / 2][4 * step + l % 2] = pairs.words[0];
        fragments[l / 2][4 * step + l % 2 + 2] = pairs.words[1];
      }
    }
#pragma unroll
    for (int i = 0; i < kRepeats; ++i) pin_registers(fragments[i]);
  };
  const auto pin_sums = [&] {
#pragma unroll
    for (int i = 0; i < kRepeats; ++i) pin_registers(tile.sums[i]);
  };
  // With promotion: one stage's sums, and what multiplies those of each line.
  float partial[kRepeats][kLines / 2] = {}, factors[2 * kRepeats];
  const auto promote = [&] {
#pragma unroll
    for (int i = 0; i < kRepeats * kPromotes; ++i) {
      pin_registers(partial[i]);
#pragma unroll
      for (int e = 0; e < kLines / 2; ++e)
        tile.sums[i][e] += partial[i][e] * factors[2 * i + e / 2 % 2];
      pin_registers(tile.sums[i]);
    }
  };

  u32 k = first_k_tile * I::B::kDepth, stage;
  const u32 end = k + k_tiles * I::B::kDepth;
  ring.wait_full();
  weights.start(ring.tile_b(), k, true);
  widen(0);
  pin_sums();
#pragma unroll 1
  while (true) {
    const u64 rows = TileA::descriptor(ring.tile_a(), tile.first_y);
#pragma unroll
    for (int first = 0; first < kSteps; first += kPartSteps) {
      if (first > 0) widen(first);
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < kPartSteps; ++step) {
#pragma unroll
        for (int i = 0; i < kRepeats; ++i) {
#pragma unroll
          for (int line = 0; line < kLines; line += Mma::kWidth) {
            Mma::multiply((kPromotes ? partial[i] : tile.sums[i]) + line / 2,
                          fragments[i] + 4 * step,
                          rows + TileA{}.descriptor_step(line, first + step),
                          /*accumulate=*/!kPromotes || first + step > 0);
          }
        }
      }
      wgmma_commit();
      // The part before has finished, which frees its registers.
      wgmma_wait<1>();
    }
    if constexpr (kPromotes) {
#pragma unroll
      for (int l = 0; l < 2 * kRepeats; ++l) factors[l] = weights.factor(l / 2, l % 2);
    }
    stage = ring.stage;
    ring.advance();
    k += I::B::kDepth;
    if (k == end) break;
    ring.wait_full();
    weights.start(ring.tile_b(), k, false);
    widen(0);
    wgmma_wait<0>();
    ring.release(stage, tile.lane);
    promote();
  }
  queued();
  wgmma_wait<0>();
  pin_sums();
  ring.release(stage, tile.lane);
  promote();
}

// The same, in the loop that suits the weights. row_of(line) is the stage's row of packed ones.
template <class I, class Mma = typename I::Mma, int kLines = WarpgroupTile<I>::kLinesY,
          class Stages, class RowOf, class Queued>
KDX_DEVICE void multiply_narrow(WarpgroupTile<I>& tile, Stages& ring, int first_k_tile, int k_tiles,
                                const Packing& packing, RowOf row_of, Queued queued) {
  const auto multiply = [&](auto weights) {
    multiply_widening<I, Mma, kLines>(tile, ring, weights, first_k_tile, k_tiles, queued);
  };
  if constexpr (!I::B::kPacked) {
    multiply(ByteFragments<I>(tile));
  } else if (StageTile<typename I::B>::spans_stages(packing.group_shift)) {
    multiply(PackedFragments<I, I::B::kDepth>(tile, packing.group_shift, row_of));
  } else if constexpr (kSame<typename I::B::Stored, int4>) {
    multiply(PackedFragments<I, kRunWeights>(tile, packing.group_shift, row_of));
  }
}

}  // namespace kdx::pipeline
