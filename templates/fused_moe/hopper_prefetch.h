// Keeps memory busy while the sort runs, by prefetching the first product's weights into L2.
#pragma once

#include "fused_moe/hopper_tiles.h"

namespace kdx::moe {

// With few tokens, memory would be idle until the sort has ended. So each block of the first
// product looks up one pair's expert itself, and calls prefetch(work) for a tile that some block
// will need. The sort has waited for the kernels before it, so the ids are final.
template <class P, class Prefetch>
KDX_DEVICE void prefetch_before_sort(const HopperArguments& launch, Prefetch prefetch) {
  const Choices& choices = launch.choices;
  u32 pair = block_index() / P::B::kSharers;
  const u32 column_tile = launch.moe.up.column_tiles.split(pair);
  if (pair >= choices.pairs) return;
  const u32 slot = choices.topk.split(pair);
  const u64 expert = integer(choices.ids, pair, slot);
  if (expert < choices.experts) prefetch(Work{u32(expert), 0, column_tile});
}
// The tiles of K that it asks for: about what memory delivers to a block meanwhile.
template <class P>
constexpr int kPrefetchedTiles = ceil_div(64 * 1024, pipeline::StageTile<typename P::B>::kBytes);

}  // namespace kdx::moe
