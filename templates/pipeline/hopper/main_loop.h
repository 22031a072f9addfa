// The consumer's side: a warpgroup's accumulators, and the two loops over K that fill them.
//
// wgmma multiplies 64 lines of one operand, X, by 8 to 256 lines of the other, Y. X is A, unless
// I::kSwapped: then X is B, which lets a small M be as narrow as 8.
#pragma once

#include "pipeline/hopper/stages.h"

namespace kdx::pipeline {

// Calls visit with the narrowest of the instance's instructions that covers `lines` lines of Y.
// Bisecting makes fewer jumps into cold code, but can cost a register or two.
template <class I, bool kBisect = false, int kLeast = I::kLeastWidth, int kMost = I::Mma::kWidth,
          class Visit>
KDX_DEVICE void with_instruction(int lines, Visit visit) {
  constexpr int kMiddle = kLeast + kBisect * (kMost - kLeast) / I::kWidthStep / 2 * I::kWidthStep;
  if constexpr (kLeast == kMost) {
    visit(typename I::template MmaOf<kMost>{});
  } else if (lines > kMiddle) {
    with_instruction<I, kBisect, kMiddle + I::kWidthStep, kMost>(lines, visit);
  } else {
    with_instruction<I, kBisect, kLeast, kMiddle>(lines, visit);
  }
}

// The scales of the promoting loop, for a product that has none. An op with block scales passes a
// class with the same members.
struct NoScales {
  // Whether `at` reads the stage. Each consumer thread then releases that after its last use.
  // Scales that of_stage reads from the stage release it there.
  static constexpr bool kReadsLate = false;

  // Gives the scales of the ring's current stage, once that is full.
  template <class Stages>
  KDX_DEVICE NoScales of_stage(const Stages&) const {
    return {};
  }
  // Of what of_stage gave: the factor on sums[i][e] in that slab.
  KDX_DEVICE float at(int, int, int) const { return 1.0f; }
};

// What a pointer to an absent scale points to.
__device__ const float kUnitScale = 1.0f;

// A warpgroup's share of the block's tile, which I::kWavesM x I::kWavesN warpgroups divide.
template <class I>
struct WarpgroupTile {
  using TileX = StageTile<Choose<I::kSwapped, typename I::B, typename I::A>>;
  using TileY = StageTile<Choose<I::kSwapped, typename I::A, typename I::B>>;
  static constexpr int kRows = I::A::kLines / I::kWavesM, kColumns = I::B::kLines / I::kWavesN;
  static constexpr int kLinesX = I::kSwapped ? kColumns : kRows,
                       kLinesY = I::kSwapped ? kRows : kColumns;
  static constexpr int kRepeatsX = kLinesX / 64, kSums = kLinesY / 2;

  // sums[i][e] is at line_x(i, e) and line_y(e) of the block's tile.
  typename I::Sum sums[kRepeatsX][kSums];
  u32 lane, warp, first_x, first_y;
  // The lines of Y in use, for a tile that is narrowed at run time.
  int width = kLinesY;

  KDX_DEVICE WarpgroupTile(u32 warp_in_group) : lane(thread_index() % 32), warp(warp_in_group % 4) {
    const u32 row = warp_in_group / 4 / I::kWavesN * kRows,
              column = warp_in_group / 4 % I::kWavesN * kColumns;
    first_x = I::kSwapped ? column : row;
    first_y = I::kSwapped ? row : column;
  }

  KDX_DEVICE int line_x(int i, int e) const {
    return first_x + i * 64 + warp * 16 + lane / 4 + e / 2 % 2 * 8;
  }
  KDX_DEVICE int line_y(int e) const { return first_y + e / 4 * 8 + lane % 4 * 2 + e % 2; }
  KDX_DEVICE int first_row() const { return I::kSwapped ? first_y : first_x; }
  KDX_DEVICE int row(int i, int e) const { return I::kSwapped ? line_y(e) : line_x(i, e); }
  KDX_DEVICE int column(int i, int e) const { return I::kSwapped ? line_x(i, e) : line_y(e); }

  KDX_DEVICE void clear() {
#pragma unroll
    for (int i = 0; i < kRepeatsX * kSums; ++i) sums[i / kSums][i % kSums] = 0;
  }

  // Adds the ring's next k_tiles stages to the sums of the first kLines lines of Y. `queued` is
  // called once the last wgmma is queued, before it has finished.
  template <class Mma = typename I::Mma, int kLines = kLinesY, class Stages, class Queued>
  KDX_DEVICE void multiply(Stages& ring, int k_tiles, Queued queued) {
    pin();
    u32 previous = 0;
#pragma unroll 1
    for (int tile = 0; tile < k_tiles; ++tile, ring.advance()) {
      const u64 x = descriptor_x(ring), y = descriptor_y(ring);
      ring.wait_full();
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < TileX::kSlabs * 4; ++step) {
#pragma unroll
        for (int i = 0; i < kRepeatsX; ++i) {
#pragma unroll
          for (int line = 0; line < kLines; line += Mma::kWidth) {
            Mma::multiply(sums[i] + line / 2, x + TileX{}.descriptor_step(i * 64, step),
                          y + TileY{lines_y(ring)}.descriptor_step(line, step));
          }
        }
      }
      wgmma_commit();
      // This stage's wgmmas stay in flight while the stage before is released.
      wgmma_wait<1>();
      if (tile > 0) ring.release(previous, lane);
      previous = ring.stage;
    }
    queued();
    wgmma_wait<0>();
    pin();
    if (k_tiles > 0) ring.release(previous, lane);
  }

  // The same, with promotion. The tensor cores keep too few bits of an fp8 sum to run through all
  // of K, and block scales change with every slab. So each instruction sums one slab into registers
  // of its own, and the CUDA cores scale that and add it in f32.
  template <class Mma = typename I::Mma, int kLines = kLinesY, class Stages, class BlockScales>
  KDX_DEVICE void multiply_promoting(Stages& ring, int k_tiles, BlockScales block_scales) {
    constexpr int kRepeatsY = kLines / Mma::kWidth, kPartial = Mma::kWidth / 2;
    constexpr int kSteps = TileX::kSlabs * kRepeatsX * kRepeatsY;
    typename Mma::Sum partial[kPartial] = {};
#pragma unroll 1
    for (int tile = 0; tile < k_tiles; ++tile, ring.advance()) {
      ring.wait_full();
      const auto scales = block_scales.of_stage(ring);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int slab = step / kRepeatsY / kRepeatsX, i = step / kRepeatsY % kRepeatsX,
                  first = step % kRepeatsY * kPartial;
        queue_slab<Mma>(partial, ring, slab, i, first * 2);
        wgmma_wait<0>();
        pin_registers(partial);
        if (step + 1 == kSteps && !BlockScales::kReadsLate) ring.release(ring.stage, lane);
#pragma unroll
        for (int e = 0; e < kPartial; ++e)
          sums[i][first + e] += float(partial[e]) * scales.at(slab, i, first + e);
      }
      if constexpr (BlockScales::kReadsLate) {
        ring.release_by_thread();
        __syncwarp();
        ring.release(ring.stage, lane);
      }
    }
  }

  // Releases the next k_tiles stages unread, for a warpgroup whose part of the tile is not needed.
  template <class Stages, class BlockScales = NoScales>
  KDX_DEVICE void discard(Stages& ring, int k_tiles, BlockScales block_scales = {}) const {
#pragma unroll 1
    for (int tile = 0; tile < k_tiles; ++tile, ring.advance()) {
      ring.wait_full();
      // Only for its release.
      block_scales.of_stage(ring);
      // No warp may still be waiting for a stage that another has released on its behalf.
      if constexpr (Stages::kReleasesByWarpgroup) named_barrier<128>(2 + thread_index() / 128);
      __syncwarp();
      ring.release(ring.stage, lane);
    }
  }

 private:
  KDX_DEVICE void pin() {
#pragma unroll
    for (int i = 0; i < kRepeatsX; ++i) pin_registers(sums[i]);
  }

  // Queues partial = one slab of the 64 lines `i` of X, times Y from `line` on.
  template <class Mma, int N, class Stages>
  KDX_DEVICE void queue_slab(typename Mma::Sum (&partial)[N], const Stages& ring, int slab, int i,
                             int line) const {
    pin_registers(partial);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      Mma::multiply(partial, descriptor_x(ring) + TileX{}.descriptor_step(i * 64, slab * 4 + step),
                    descriptor_y(ring) + TileY{}.descriptor_step(line, slab * 4 + step),
                    /*accumulate=*/step > 0);
    }
    wgmma_commit();
  }

  template <class Stages>
  KDX_DEVICE int lines_y(const Stages& ring) const {
    return I::kSwapped ? ring.a.lines : ring.b.lines;
  }
  template <class Stages>
  KDX_DEVICE u64 descriptor_x(const Stages& ring) const {
    return TileX::descriptor(I::kSwapped ? ring.tile_b() : ring.tile_a(), first_x);
  }
  template <class Stages>
  KDX_DEVICE u64 descriptor_y(const Stages& ring) const {
    return TileY::descriptor(I::kSwapped ? ring.tile_a() : ring.tile_b(), first_y);
  }
};

}  // namespace kdx::pipeline
