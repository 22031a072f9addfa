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
  // What the sums of one instruction are multiplied by, held in registers.
  template <int kWidth>
  struct Factors {
    KDX_DEVICE float at(int) const { return 1.0f; }
  };

  // Reads those of the current stage's `slab`, for sums[i] from number `first` on.
  template <int kWidth, class Stages>
  KDX_DEVICE Factors<kWidth> factors(const Stages&, int slab, int i, int first) const {
    return {};
  }
  // Called by each thread once it has read all its scales of the current stage.
  template <class Stages>
  KDX_DEVICE void release(const Stages&) const {}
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
  // Where registers allow, two sets of them take turns, and one is added while the other is summed.
  template <class Mma = typename I::Mma, int kLines = kLinesY, class Stages, class BlockScales>
  KDX_DEVICE void multiply_promoting(Stages& ring, int k_tiles, BlockScales scales) {
    using Factors = typename BlockScales::template Factors<Mma::kWidth>;
    constexpr int kRepeatsY = kLines / Mma::kWidth, kPartial = Mma::kWidth / 2;
    constexpr int kSteps = TileX::kSlabs * kRepeatsX * kRepeatsY;
    constexpr int kSetRegisters = kPartial + sizeof(Factors) / 4;
    constexpr int kRoom = I::kWavesM * I::kWavesN * I::kWaveGroups == 1 ? 224 : 200;
    constexpr int kAhead = kSteps > 1 && kRepeatsX * kLines / 2 + 2 * kSetRegisters <= kRoom;
    typename Mma::Sum partial[kAhead + 1][kPartial] = {};
    Factors factors[kAhead + 1] = {};
    const auto repeat_of = [](int step) { return step / kRepeatsY % kRepeatsX; };
    const auto first_of = [](int step) { return step % kRepeatsY * kPartial; };
    const auto promote = [&](int step) {
      pin_registers(partial[step & kAhead]);
#pragma unroll
      for (int e = 0; e < kPartial; ++e) {
        sums[repeat_of(step)][first_of(step) + e] +=
            float(partial[step & kAhead][e]) * factors[step & kAhead].at(e);
      }
    };
    // From one wgmma's end to the next one's start, this warpgroup has nothing in the tensor cores,
    // and the other cannot fill all that time. So every instruction in between counts.
    Stages start = ring;
    start.stage = 0;
    const u64 first_x = descriptor_x(start), first_y = descriptor_y(start);
    const TileY tile_y{lines_y(ring)};
    bool was_full = false;
#pragma unroll 1
    for (int tile = 0; tile < k_tiles; ++tile) {
      const u32 stage = ring.stage, to_stage = stage * (u32(ring.a.bytes() + ring.b.bytes()) / 16);
      const u64 x = moved(first_x, to_stage), y = moved(first_y, to_stage);
      ring.wait_full(was_full);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int slab = step / kRepeatsY / kRepeatsX;
        auto& own = factors[step & kAhead];
        const auto read_scales = [&] {
          own = scales.template factors<Mma::kWidth>(ring, slab, repeat_of(step), first_of(step));
        };
        // A few are read first, so that they have arrived when the sums have. Many would hold up
        // the wgmmas, and ptxas puts them between two of those unless a barrier stops it.
        constexpr bool kFew = sizeof(Factors) <= 20 * 4;
        if constexpr (kFew) read_scales();
        queue_slab<Mma>(partial[step & kAhead], x, y, tile_y, slab, repeat_of(step),
                        first_of(step) * 2);
        if constexpr (!kFew) {
          __syncwarp();
          read_scales();
          pin_registers(own.values);
        }
        if (step + 1 == kSteps) scales.release(ring);
        if (step >= kAhead && step - kAhead + 1 < kSteps) {
          wgmma_wait<kAhead>();
          promote(step - kAhead);
        }
      }
      ring.advance();
      was_full = ring.is_full();
      // ptxas serialises all the wgmmas if one is still running when the loop comes round.
      wgmma_wait<0>();
      ring.release(stage, lane);
      promote(kSteps - 1);
    }
  }

  // Releases the next k_tiles stages unread, for a warpgroup whose part of the tile is not needed.
  template <class Stages, class BlockScales = NoScales>
  KDX_DEVICE void discard(Stages& ring, int k_tiles, BlockScales block_scales = {}) const {
#pragma unroll 1
    for (int tile = 0; tile < k_tiles; ++tile, ring.advance()) {
      ring.wait_full();
      block_scales.release(ring);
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

  // A descriptor's address lies in its low word, so no carry is needed.
  static KDX_DEVICE u64 moved(u64 descriptor, u32 step) {
    return descriptor >> 32 << 32 | (u32(descriptor) + step);
  }

  // Queues partial = one slab of the 64 lines `i` of X, times Y from `line` on.
  template <class Mma, int N>
  KDX_DEVICE void queue_slab(typename Mma::Sum (&partial)[N], u64 x, u64 y, TileY tile_y, int slab,
                             int i, int line) const {
    pin_registers(partial);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      Mma::multiply(partial, x + TileX{}.descriptor_step(i * 64, slab * 4 + step),
                    y + tile_y.descriptor_step(line, slab * 4 + step),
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
