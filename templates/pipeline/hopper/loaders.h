// The producer's side: the loop that fills a ring, and the loaders that an op plugs into it.
#pragma once

#include "pipeline/gated.h"
#include "pipeline/hopper/stages.h"
#include "pipeline/hopper/warp_specialized.h"

namespace kdx::pipeline {

// Fills the ring's next `count` stages. As each becomes empty, load(i) is called, with i from 0.
// That is the loader hook. It may bring the data by any means, provided that:
//
//   - it leaves each tile in StageTile's layout;
//   - it arrives on ring.full() as often as the ring was initialized for: by arrive_expect_tx
//     for TMA, arrive_after_cp_async for cp.async, or arrive after ordinary stores;
//   - the ring has kProxyFence, unless only TMA writes what wgmma reads.
//
// The first `early` stages are not waited for, because their loads were begun before this call. If
// one needs nothing more of this thread, it may have been used and released already. The thread
// would then wait forever for its next release.
template <class Ring, class Load>
KDX_DEVICE void fill_stages(Ring& ring, int count, Load load, int early = 0) {
#pragma unroll 1
  for (int i = 0; i < count; ++i, ring.advance()) {
    if (i >= early) ring.wait_empty();
    load(i);
  }
}

// Loads a whole tile by TMA, with zeros past the tensor's edges, and arrives once. Called by one
// thread. `rank` is this block's among the tile's sharers, which are the whole cluster.
template <class Operand>
KDX_DEVICE void tma_load_tile(u32 tile, const TensorMap& map, int line, int k_tile, int batch,
                              u32 rank, Barrier full) {
  full.arrive_expect_tx(StageTile<Operand>::kBytes);
  StageTile<Operand>{}.each_box(line, k_tile, batch, rank, [&](u32 offset, BoxOrigin at) {
    tma_load<Operand::kSharers>(tile + offset, map, at, full);
  });
}

// A matrix as a TmaLoader sees it: `lines` lines of one batch of a map, from `first_line` on.
// `edge_map` is the same tensor with a shorter box, as tall as the lines of the last, partial box.
struct TmaSource {
  const TensorMap *map, *edge_map;
  int first_line, batch, lines;

  static KDX_DEVICE TmaSource without_edge(const TensorMap& map, int first_line, int batch) {
    return {&map, &map, first_line, batch, 0x7fffffff};
  }
};

// Loads the tiles of one operand along K by TMA, but not their lines past the matrix's edge: TMA is
// slow to fill those with zeros, and they reach no result.
template <class Operand>
class TmaLoader {
  using Tile = StageTile<Operand>;

 public:
  // The tile starts at `line`. The blocks in the mask `ranks` share it; this is number `rank`.
  KDX_DEVICE TmaLoader(StageTile<Operand> tile, const TmaSource& source, int line, u32 rank,
                       u16 ranks)
      : tile_(tile),
        line_(source.first_line + line),
        batch_(source.batch),
        rank_(rank),
        ranks_(ranks) {
    const int left = most(least(source.lines - line, tile.lines), 0);
    const int own = left - (Operand::kSharers > 1 ? rank * tile.box_rows() : 0);
    map_ = Operand::kKMajor && own < tile.box_rows() ? source.edge_map : source.map;
    panels_ = Operand::kKMajor ? own > 0 : ceil_div(left, 64);
    bytes_ = (Operand::kKMajor ? left * 128 : panels_ * Tile::kPanelBytes) * Tile::kSlabs;
  }

  // Called by one thread. Arrives once.
  KDX_DEVICE void load(u32 tile, int k_tile, Barrier full,
                       Eviction eviction = Eviction::kNormal) const {
    full.arrive_expect_tx(bytes_);
    each_box(k_tile, [&](u32 offset, BoxOrigin at) {
      tma_load<Operand::kSharers>(tile + offset, *map_, at, full, ranks_, eviction);
    });
  }
  // Brings what `load` would into L2.
  KDX_DEVICE void prefetch(int k_tile) const {
    each_box(k_tile, [&](u32, BoxOrigin at) { tma_prefetch(*map_, at); });
  }

 private:
  template <class Visit>
  KDX_DEVICE void each_box(int k_tile, Visit visit) const {
    tile_.each_box(line_, k_tile, batch_, rank_, [&](u32 offset, BoxOrigin at) {
      if (int(Operand::kKMajor ? 0 : offset % Tile::kSlabBytes / Tile::kPanelBytes) < panels_)
        visit(offset, at);
    });
  }

  // What a stage receives, from all the blocks that share the tile.
  u32 bytes_;
  Tile tile_;
  const TensorMap* map_;
  int line_, batch_, panels_;
  u32 rank_;
  u16 ranks_;
};

// The same for gated weights, whose map deals the two parts' lines into the tile in turns. A box
// holds whole pairs of turns, so the sharers' boxes may not add up to the tile. The last one then
// overlaps the one before, and brings some lines twice.
template <class Operand>
class GatedTmaLoader {
  using Tile = StageTile<Operand>;
  static constexpr u32 kPairLines = 2 * kWgmmaTurnLines, kSharers = Operand::kSharers;
  static_assert(Operand::kKMajor);

 public:
  KDX_DEVICE GatedTmaLoader(Tile tile, const TmaSource& source, int line, u32 rank, u16 ranks)
      : slab_bytes_(tile.lines * 128), batch_(source.batch), ranks_(ranks) {
    const int box = ceil_div<u32>(tile.lines, kPairLines * kSharers) * kPairLines;
    const int left = most(least(source.lines - line, tile.lines), 0);
    const bool is_edge = kSharers == 1 && left < box;
    int lines = 0;
#pragma unroll
    for (int sharer = 0; sharer < int(kSharers); ++sharer) lines += sharer * box < left ? box : 0;
    bytes_ = (is_edge ? left : lines) * 128 * Tile::kSlabs;
    map_ = is_edge ? source.edge_map : source.map;
    has_box_ = int(rank) * box < left;
    first_row_ = most(least(int(rank) * box, left - box), 0);
    pair_ = u32(source.first_line + line + first_row_) / kPairLines;
  }

  KDX_DEVICE void load(u32 tile, int k_tile, Barrier full,
                       Eviction eviction = Eviction::kNormal) const {
    full.arrive_expect_tx(bytes_);
    each_box(k_tile, [&](u32 offset, BoxOrigin at) {
      tma_load_5d<kSharers>(tile + offset, *map_, at, full, ranks_, eviction);
    });
  }
  KDX_DEVICE void prefetch(int k_tile) const {
    each_box(k_tile, [&](u32, BoxOrigin at) { tma_prefetch_5d(*map_, at); });
  }

 private:
  template <class Visit>
  KDX_DEVICE void each_box(int k_tile, Visit visit) const {
    if (!has_box_) return;
#pragma unroll
    for (int slab = 0; slab < Tile::kSlabs; ++slab) {
      visit(slab * slab_bytes_ + first_row_ * 128,
            BoxOrigin{k_tile * Operand::kDepth + slab * Tile::kSlabK, pair_, batch_});
    }
  }

  const TensorMap* map_;
  u32 bytes_, slab_bytes_;
  int first_row_, pair_, batch_;
  u16 ranks_;
  bool has_box_;
};

// Gathers a K-major tile whose lines lie anywhere, which TMA cannot do. All the producer's threads
// copy, 16 bytes each by cp.async. With Operand::kPadK, what lies past `k` becomes zeros.
template <class Operand>
class GatherLoader {
  using T = typename Operand::Type;
  using Tile = StageTile<Operand>;
  // Eight threads copy the 128 bytes that a line has in a slab.
  static constexpr int kPassLines = kProducerThreads / 8;
  static constexpr int kPasses = ceil_div(Operand::kLines, kPassLines);

 public:
  // offset_of(line) gives where a line of the tile starts in `matrix`, in units of 16 bytes. It is
  // asked for every line, rounded up to 16, and all must be readable.
  template <class OffsetOf>
  KDX_DEVICE GatherLoader(const void* matrix, int k, u32 thread, OffsetOf offset_of)
      : matrix_(static_cast<const char*>(matrix)),
        depth_(k - thread % 8 * elements_in<T>(16)),
        thread_(thread) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass)
      offsets_[pass] = offset_of(pass * kPassLines + thread / 8) + thread % 8;
  }

  // Copies the first kLines lines. That is a constant because these threads issue slowly while
  // wgmma runs, so the loop must do little but copy. Each thread then calls arrive_after_cp_async.
  template <int kLines>
  KDX_DEVICE void load(u32 tile, int k_tile) const {
    const u32 destination = tile + swizzled<128>(thread_ * 16);
#pragma unroll
    for (int slab = 0; slab < Tile::kSlabs; ++slab) {
      const int k = k_tile * Operand::kDepth + slab * Tile::kSlabK;
      const auto each_pass = [&](auto visit) {
#pragma unroll
        for (int pass = 0; pass * kPassLines < kLines; ++pass) {
          if ((pass + 1) * kPassLines <= kLines || thread_ / 8 < kLines % kPassLines)
            visit(destination + slab * Tile::kSlabBytes + pass * kPassLines * 128, pass);
        }
      };
      if (__builtin_expect(!Operand::kPadK || k < depth_, 1)) {
        const char* column = matrix_ + bytes_of<T>(u32(k));
        each_pass([&](u32 to, int pass) {
          // Left to itself, the compiler would keep 64 bits for each line.
          const char* from;
          asm("mad.wide.u32 %0, %1, 16, %2;" : "=l"(from) : "r"(offsets_[pass]), "l"(column));
          cp_async<16>(to, from);
        });
      } else {
        each_pass([&](u32 to, int) { cp_async_zeros(to, matrix_); });
      }
    }
  }

 private:
  const char* matrix_;
  u32 offsets_[kPasses];
  int depth_;
  u32 thread_;
};

}  // namespace kdx::pipeline
