// How operand tiles lie in shared memory, in the 128-byte swizzle that TMA writes and wgmma reads.
//
// A "line" is a row of A or a column of B: one index of M or N, with all its K. An Operand has:
//
//   Type            its elements
//   kLines, kDepth  its tile's extent in lines, and in K
//   kKMajor         whether it is K-major, and not MN-major
//   kSharers        the blocks of the cluster that need the same tile. Each loads a part of it, and
//                   multicasts that to all.
#pragma once

#include "pipeline/hopper/barrier_ring.h"

namespace kdx::pipeline {

// One operand's tile: a slab for each 128 bytes of K. A K-major slab has a 128-byte row for each
// line. An MN-major slab has a panel for each 64 lines, with a 128-byte row for each K.
// Packed weights have a layout of their own, in packed_stages.h.
template <class Operand, class = void>
struct StageTile {
  static constexpr int kSlabK = elements_in<typename Operand::Type>(128);
  static constexpr int kSlabs = Operand::kDepth / kSlabK;
  static constexpr int kSlabBytes = Operand::kLines * 128, kBytes = kSlabs * kSlabBytes;
  static constexpr int kPanels = Operand::kKMajor ? 1 : Operand::kLines / 64;
  static constexpr int kPanelBytes = kSlabBytes / kPanels;

  // A K-major tile may be narrowed at run time.
  int lines = Operand::kLines;

  KDX_DEVICE int bytes() const { return lines * 128 * kSlabs; }
  KDX_DEVICE int box_rows() const {
    return u32(Operand::kKMajor ? lines : kPanelBytes / 128) / Operand::kSharers;
  }

  // Calls visit(offset in the tile, origin in the tensor) for each TMA box that this block loads.
  template <class Visit>
  KDX_DEVICE void each_box(int line, int k_tile, int batch, u32 rank, Visit visit) const {
    const int first_row = Operand::kSharers > 1 ? rank * box_rows() : 0;
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const int k = k_tile * Operand::kDepth + slab * kSlabK;
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        visit(slab * lines * 128 + panel * kPanelBytes + first_row * 128,
              Operand::kKMajor ? BoxOrigin{k, line + first_row, batch}
                               : BoxOrigin{line + panel * 64, k + first_row, batch});
      }
    }
  }

  // wgmma's descriptor of the tile at address `tile`, from that line on.
  static KDX_DEVICE u64 descriptor(u32 tile, int line) {
    return matrix_descriptor(tile + line * 128, Operand::kKMajor ? 16 : kPanelBytes);
  }
  // What to add to a descriptor to move on by lines, and by instructions (32 bytes) along K.
  KDX_DEVICE u32 descriptor_step(int line, int k_step) const {
    return (k_step / 4 * lines + line) * 8 + k_step % 4 * (Operand::kKMajor ? 2 : 128);
  }
};

// A barrier ring whose stages hold one operand's tiles.
template <class Operand>
struct OperandStages : BarrierRing<Operand::kSharers> {
  using Ring = BarrierRing<Operand::kSharers>;
  using Tile = StageTile<Operand>;
  static constexpr int kBytes = Operand::kStages * Tile::kBytes;
  static constexpr int kBarrierBytes = Operand::kStages * Ring::kBytesAStage;

  u32 tiles;

  KDX_DEVICE OperandStages(u32 tiles, u32 barriers)
      : Ring{barriers, Operand::kStages}, tiles(tiles) {}

  KDX_DEVICE u32 tile() const { return tiles + this->stage * Tile::kBytes; }

  // Waits for the next tile, and gives its descriptor from that line on.
  KDX_DEVICE u64 take(int line) {
    const u64 descriptor = Tile::descriptor(tile(), line);
    this->wait_full();
    this->advance();
    return descriptor;
  }
  // Releases the tile taken last (1), or the one before it (2).
  KDX_DEVICE void release_taken(u32 ago, u32 lane) const {
    this->release(this->previous(ago), lane);
  }
};

// A ring whose stages each hold a tile of I::A and a tile of I::B. It lays out all of the block's
// shared memory: the stages, then I::kStagingBytes for the op's own use, then the barriers.
// kProxyFence is for a loader that writes by cp.async or by ordinary stores, and not by TMA.
template <class I, bool kProxyFence = false>
struct ProductStages : BarrierRing<I::A::kSharers * I::B::kSharers> {
  static constexpr int kCluster = I::A::kSharers * I::B::kSharers;
  using Ring = BarrierRing<kCluster>;
  using Turns = PingPong<I::kWaveGroups>;
  using TileA = StageTile<typename I::A>;
  using TileB = StageTile<typename I::B>;
  // The consumer warps that work on one tile. Ping-pong has two such groups.
  static constexpr int kGroupWarps = I::kWavesM * I::kWavesN * 4;
  static constexpr int kStaging = I::kStages * (TileA::kBytes + TileB::kBytes);
  static constexpr int kBarriers = kStaging + I::kStagingBytes;
  static_assert(kBarriers + I::kStages * Ring::kBytesAStage + Turns::kBytes <= I::kSharedBytes);

  u32 base;
  // A kernel that narrows one of these may raise `stages`, as far as the same bytes hold.
  TileA a;
  TileB b;

  KDX_DEVICE explicit ProductStages(u32 base) : Ring{base + kBarriers, I::kStages}, base(base) {}

  KDX_DEVICE void initialize(u32 lane, u32 producer_arrivals, u32 consumer_threads = 0) const {
    Ring::initialize(lane, producer_arrivals, kGroupWarps, consumer_threads);
    ping_pong().initialize(lane, kGroupWarps);
  }

  // The addresses of the current stage's tiles.
  KDX_DEVICE u32 tile_a() const { return base + this->stage * (a.bytes() + b.bytes()); }
  KDX_DEVICE u32 tile_b() const { return tile_a() + a.bytes(); }

  // `was_full` is what is_full() said of this stage, if it was asked.
  KDX_DEVICE void wait_full(bool was_full = false) const {
    if (__builtin_expect(!was_full, 0)) Ring::wait_full();
    if constexpr (kProxyFence) fence_async_proxy();
  }
  KDX_DEVICE Turns ping_pong() const {
    return {this->barriers + this->stages * Ring::kBytesAStage};
  }
};

}  // namespace kdx::pipeline
