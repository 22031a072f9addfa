// 4-bit and 8-bit weights on wgmma. They are its 64-line operand, which it takes from registers.
//
// A stage holds 128 of K. Each line of B has 128 bytes of it, swizzled: its weights as they are
// stored, and if they are packed, then the 16 bytes of the row that hold their scales. The whole
// producer warpgroup copies those by cp.async. Each consumer lane widens its own fragments, part of
// a stage at a time, while the tensor cores multiply the part before.
#pragma once

#include "pipeline/hopper/loaders.h"
#include "pipeline/hopper/main_loop.h"
#include "pipeline/packing.h"
#include "tile/dequantize.h"

namespace kdx::pipeline {

template <class I>
struct NarrowStage {
  using Q = typename I::B::Stored;
  static constexpr int kDepth = 128, kChunks = bytes_of<Q>(kDepth) / 16;
  static constexpr int kScaleBytes = kSame<Q, fp4> ? 1 : 4;
  static_assert(I::kSwapped && I::A::kDepth == kDepth && kChunks + I::B::kPacked <= 8);

  static KDX_DEVICE u32 offset(u32 line, u32 chunk) {
    return swizzled<128>(line * 128) ^ chunk * 16;
  }
  // Where the scale of that k lies among a packed row's scales.
  static KDX_DEVICE u32 scale_byte(u32 k, u32 group_shift) {
    return (k >> group_shift) * kScaleBytes;
  }
};

// Neighbouring threads copy neighbouring bytes: the same chunk of packed rows, which are shuffled,
// or the chunks of one plain row.
template <class I>
class NarrowLoader {
  using Stage = NarrowStage<I>;
  static constexpr bool kPacked = I::B::kPacked;
  static constexpr int kAcross = kPacked ? 1 : Stage::kChunks, kDown = kProducerThreads / kAcross;
  static constexpr int kPasses = ceil_div(I::B::kLines, kDown);
  static constexpr int kChunkK = Stage::kDepth / Stage::kChunks;

 public:
  // The matrix starts at element `first` of `data`; packed rows count in words. `source_line` maps
  // a line of the tile to one that exists.
  template <class SourceLine>
  KDX_DEVICE NarrowLoader(const void* data, i64 first, i64 line_stride, const Packing& packing,
                          u32 k, u32 thread, SourceLine source_line)
      : packing_(kPacked ? packing : Packing{0, 1}),
        k_(k),
        line_(thread / kAcross),
        chunk_(thread % kAcross) {
    constexpr int kUnitBytes = kPacked ? 4 : 1;
    const char* matrix = static_cast<const char*>(data) + first * kUnitBytes;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const u32 line = source_line(pass * kDown + line_);
      const u32 turn = line & (packing_.spread - 1);
      rows_[pass] = matrix + (line - turn) * line_stride * kUnitBytes + turn * 16;
    }
  }

  // Each thread then calls arrive_after_cp_async.
  KDX_DEVICE void load(u32 tile, u32 k_tile) const {
    const u32 first_k = k_tile * Stage::kDepth;
#pragma unroll
    for (int i = 0; i < Stage::kChunks / kAcross; ++i) {
      const u32 chunk = chunk_ + i;
      copy(tile, chunk, k_tile * Stage::kChunks + chunk, first_k + chunk * kChunkK < k_);
    }
    if constexpr (kPacked) {
      const u32 among_scales = Stage::scale_byte(first_k, packing_.group_shift) / 16;
      copy(tile, Stage::kChunks, ceil_div<u32>(k_, kChunkK) + among_scales, true);
    }
  }

 private:
  // The `from`-th 16 bytes of this thread's rows, or else zeros, to that chunk of their lines.
  KDX_DEVICE void copy(u32 tile, u32 chunk, u32 from, bool exists) const {
    const u32 destination = tile + Stage::offset(line_, chunk);
    const u64 along = u64(from) * (16 * packing_.spread);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if ((pass + 1) * kDown > I::B::kLines && pass * kDown + line_ >= I::B::kLines) break;
      if (exists) {
        cp_async<16>(destination + pass * kDown * 128, rows_[pass] + along);
      } else {
        cp_async_zeros(destination + pass * kDown * 128, rows_[pass]);
      }
    }
  }

  Packing packing_;
  u32 k_, line_, chunk_;
  const char* rows_[kPasses];
};

// A lane's share of run `run` of a line of the stage `tile`: the pairs at k = 8p + 2 (lane % 4).
template <class I>
KDX_DEVICE Pack<typename I::A::Type, 8> lane_share(const char* tile, u32 line, int run, u32 scale) {
  using T = typename I::A::Type;
  using Stage = NarrowStage<I>;
  using Q = typename Stage::Q;
  const u32 quad = thread_index() % 4;
  Pack<Q, kRunWeights> own{};
  Pack<T, 8> share;
  if constexpr (kSame<Q, int4>) {
    own.words[0] = Pack<u32, 1>::load(tile + Stage::offset(line, run) + quad * 4).words[0];
#pragma unroll
    for (int p = 0; p < 4; ++p) share.words[p] = Dequantizer<T, Q>(scale).part(own, p).words[0];
    return share;
  } else {
    // The lane's bytes of two pairs, from the 16 bytes of a chunk.
    const auto picked = [&](int chunk, u32 selector) {
      const auto all = Pack<u32, 4>::load(tile + Stage::offset(line, chunk));
      return pick_bytes<0, 1, 4, 5>(__byte_perm(all.words[0], all.words[1], selector),
                                    __byte_perm(all.words[2], all.words[3], selector));
    };
    if constexpr (kBitsOf<Q> == 8) {
      own.words[0] = picked(2 * run, 0x10 + quad * 0x22);
      own.words[1] = picked(2 * run + 1, 0x10 + quad * 0x22);
      return Dequantizer<T, Q, false>(0).part(own, 0);
    } else {
      own.words[0] = picked(run, 0x40 + quad * 0x11);
      if constexpr (kSame<T, f16>) return Dequantizer<T, Q>(scale).part(own, 0);
      // For eight weights, to scale them costs less than to scale the table. A bf16 holds any e8m0.
      const u32 power = bit_cast<u32>(widen_e8m0(scale));
      share = Dequantizer<T, Q>(127).part(own, 0);
#pragma unroll
      for (u32& pair : share.words)
        pair = pair_fma<T>(pair, pick_bytes<2, 3, 2, 3>(power, power), 0x80008000);
      return share;
    }
  }
}

// Adds the ring's next stages to the tile's sums, as WarpgroupTile::multiply does. With kOneScale
// a line has one scale for all of a stage. `shared` is the start of the ring.
template <class I, bool kOneScale, class Mma, int kLines, class Stages, class Queued>
KDX_DEVICE void multiply_widening(WarpgroupTile<I>& tile, Stages& ring, const char* shared,
                                  int first_k_tile, int k_tiles, u32 group_shift, Queued queued) {
  using Stage = NarrowStage<I>;
  using Tile = WarpgroupTile<I>;
  using TileA = typename Tile::TileY;
  // Two parts' fragments must fit in the registers that the sums leave.
  constexpr int kRepeats = Tile::kRepeatsX, kPartRuns = kRepeats * Tile::kSums > 64 ? 1 : 2;
  constexpr int kParts = Stage::kDepth / kRunWeights / kPartRuns;
  const auto pin_sums = [&] {
#pragma unroll
    for (int i = 0; i < kRepeats; ++i) pin_registers(tile.sums[i]);
  };

  pin_sums();
  u32 previous = 0;
#pragma unroll 1
  for (int at = 0; at < k_tiles; ++at, ring.advance()) {
    const u64 rows = TileA::descriptor(ring.tile_a(), tile.first_y);
    const char* weights = shared + (ring.tile_b() - ring.base);
    const u32 first_k = (first_k_tile + at) * Stage::kDepth;
    const auto scale_of = [&](u32 line, int run) -> u32 {
      if constexpr (!I::B::kPacked) return 0;
      const u32 byte = Stage::scale_byte(first_k + run * kRunWeights, group_shift) % 16;
      return *reinterpret_cast<const Unsigned<Stage::kScaleBytes>*>(
          weights + Stage::offset(line, Stage::kChunks) + byte);
    };
    ring.wait_full();

    u32 scales[2 * kRepeats];
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      // Each instruction's four registers: lines 0 and 8 at one pair of K, and then at the next.
      u32 fragments[kRepeats][kPartRuns * 8];
#pragma unroll
      for (int l = 0; l < 2 * kRepeats; ++l) {
        const u32 line = tile.line_x(l / 2, l % 2 * 2);
#pragma unroll
        for (int r = 0; r < kPartRuns; ++r) {
          const int run = part * kPartRuns + r;
          if (run == 0 || !kOneScale) scales[l] = scale_of(line, run);
          const auto share = lane_share<I>(weights, line, run, scales[l]);
#pragma unroll
          for (int p = 0; p < 4; ++p) fragments[l / 2][r * 8 + p * 2 + l % 2] = share.words[p];
        }
      }
#pragma unroll
      for (int i = 0; i < kRepeats; ++i) pin_registers(fragments[i]);
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < 2 * kPartRuns; ++step) {
#pragma unroll
        for (int i = 0; i < kRepeats; ++i) {
#pragma unroll
          for (int line = 0; line < kLines; line += Mma::kWidth) {
            Mma::multiply(tile.sums[i] + line / 2, fragments[i] + 4 * step,
                          rows + TileA{}.descriptor_step(line, part * 2 * kPartRuns + step));
          }
        }
      }
      wgmma_commit();
      // The part before has finished, which frees its registers, and perhaps its stage.
      wgmma_wait<1>();
      if (part == 0 && at > 0) ring.release(previous, tile.lane);
    }
    previous = ring.stage;
  }
  queued();
  wgmma_wait<0>();
  pin_sums();
  if (k_tiles > 0) ring.release(previous, tile.lane);
}

// The same, in the loop that suits the size of the groups.
template <class I, class Mma = typename I::Mma, int kLines = WarpgroupTile<I>::kLinesY,
          class Stages, class Queued>
KDX_DEVICE void multiply_narrow(WarpgroupTile<I>& tile, Stages& ring, const char* shared,
                                int first_k_tile, int k_tiles, const Packing& packing,
                                Queued queued) {
  const u32 shift = I::B::kPacked ? packing.group_shift : 31;
  if (kSame<typename I::B::Stored, int4> && shift >= 7) {
    multiply_widening<I, true, Mma, kLines>(tile, ring, shared, first_k_tile, k_tiles, shift,
                                            queued);
  } else {
    multiply_widening<I, false, Mma, kLines>(tile, ring, shared, first_k_tile, k_tiles, shift,
                                             queued);
  }
}

}  // namespace kdx::pipeline
