// Which tiles a block of the Hopper kernels takes, and how a tile's lines map to the weights.
#pragma once

#include "fused_moe/schedule.h"
#include "fused_moe/tensors.h"
#include "pipeline/hopper/stages.h"
#include "pipeline/hopper/tile_scheduler.h"

namespace kdx::moe {

// wgmma takes this many lines of weights at once. In the first product, panels of the gate
// alternate with panels of the up projection, so that one thread holds both halves of a column.
constexpr int kPanelLines = 64;

// The tile scheduler, over the table of bands that the sort left.
template <class P>
class ExpertTiles {
  static constexpr u32 kCluster = P::B::kSharers;

 public:
  // These read through L2, because the second product does so before it waits for the first.
  KDX_DEVICE ExpertTiles(const Routing& routing, const Product& product)
      : bands_(routing.bands),
        columns_(product.column_tiles),
        // The grid is no larger than the most items there can be, so the table reaches this far.
        band_(band_of(block_index() / kCluster)),
        tiles_(__ldcg(&routing.totals->tiles) * columns_.value) {
    tiles_.balance_waves();
  }

  KDX_DEVICE bool more() const { return tiles_.more(); }
  // Also starts to load the next item's band.
  KDX_DEVICE Work take() {
    const Work work = own_work();
    tiles_.advance();
    if (more()) band_ = band_of(tiles_.item());
    return work;
  }

 private:
  KDX_DEVICE Work own_work() const {
    constexpr int kRows = P::A::kLines, kStep = P::kWidthStep;
    if constexpr (P::kSwapped || kCluster == 1) {
      return work_at<kRows, kStep, kCluster>(band_, tiles_.item(), columns_.value, tiles_.rank());
    } else {
      // A cluster takes as long as its fuller block, so with long steps both have as many.
      Work work = work_at<2 * kRows, 2 * kStep>(band_, tiles_.item(), columns_.value);
      const int first = least(work.rows, work.rows > kRows ? kRows : kStep);
      work.rows = tiles_.rank() ? work.rows - first : first;
      if (tiles_.rank() && work.rows > 0) work.first_row += first;
      return work;
    }
  }

  KDX_DEVICE Band band_of(u32 item) const {
    return bit_cast<Band>(__ldcg(reinterpret_cast<const uint4*>(bands_ + columns_.quotient(item))));
  }

  const Band* bands_;
  const Divisor& columns_;
  Band band_;
  pipeline::TileScheduler<kCluster> tiles_;
};

// The tiles of K that a work item adds up. Each slice has a set of terms of its own.
struct Slice {
  u32 number;
  int first_k_tile, k_tiles;
};

// Takes the slice's number out of the column tile of `work`.
template <class P>
KDX_DEVICE Slice take_slice(const HopperArguments& launch, int k_tiles, Work& work) {
  if constexpr (!P::kSplitsK) return {0, 0, k_tiles};
  const u32 number = launch.slices.split(work.column_tile);
  const int first = launch.slices.quotient(number * k_tiles);
  return {number, first, int(launch.slices.quotient((number + 1) * k_tiles)) - first};
}

// The lines of the gate, or of the up projection, that lie together. A warpgroup of one panel has
// both in that, and then a thread's two lines are the halves of a column.
template <class P>
constexpr int kTurnLines = P::B::kLines / P::kWavesN < kPanelLines * P::kParts ? 8 : kPanelLines;
template <class P>
constexpr bool kSharesPanel = kTurnLines<P> < kPanelLines;

// A line of the tile as a column of the results, and as the gate's (0) or the up projection's.
template <class P>
KDX_DEVICE int column_of(const Work& work, int line) {
  return work.column_tile * (P::B::kLines / P::kParts) +
         line / (kTurnLines<P> * P::kParts) * kTurnLines<P> + line % kTurnLines<P>;
}
template <class P>
KDX_DEVICE int part_of(int line) {
  return line / kTurnLines<P> % P::kParts;
}

}  // namespace kdx::moe
