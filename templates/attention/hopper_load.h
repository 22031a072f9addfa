// The warps that load Q, K and V for the Hopper kernel.
#pragma once

#include "attention/hopper_rings.h"

namespace kdx::attention {

// Fills the ring of K or of V. A tile is one box of keys, or in the paged form several, each within
// a page. Each lane looks up one of them, and those past the sequence's end are left out.
template <class I, bool kAsksForItems, class Shared, class Ring>
KDX_DEVICE void load_keys(const HopperArguments& launch, const TensorMap& map, const Shared& rings,
                          Ring ring) {
  using Tile = typename Ring::Tile;
  // So many tiles take about as long as it does to claim an item and load its Q.
  constexpr int kNotice = 2;
  const Arguments& args = launch.plain;
  const int lane = thread_index() % 32, box_keys = I::kPaged ? launch.box_keys : I::kKeys;
  Assignments items = rings.assignments();
  while (int tiles = items.await()) {
    const Item<I> item = items.current().item<I>(args);
    const int head = uniform(item.kv_head), end = items.current().valid.end;
    int key = items.current().first_key + lane * box_keys;
    items.finish();
    const int asks_at = least(tiles, kNotice);
#pragma unroll 1
    for (; tiles > 0; --tiles, key += I::kKeys, ring.advance()) {
      const bool has_box = lane * box_keys < I::kKeys && key < end;
      int token = item.first_key + key, page = item.batch;
      if (I::kPaged && args.seqused_k && has_box) {
        u32 column = key;
        token = args.page_size.split(column);
        page =
            args.block_table.at<int>(item.sequence, 0, 0)[column * args.block_table.column_stride];
        page = clamp(page, 0, args.pages - 1);
      }
      const int boxes = __popc(__ballot_sync(~0u, has_box));
      if (kAsksForItems && tiles == asks_at && lane == 0) rings.item_wanted().arrive();
      ring.wait_empty();
      if (elect_one()) ring.full().arrive_expect_tx(boxes * box_keys * 128 * Tile::kSlabs);
#pragma unroll 1
      for (int box = 0; box < boxes; ++box) {
        const int box_token = __shfl_sync(~0u, token, box), box_page = __shfl_sync(~0u, page, box);
        if (elect_one()) {
#pragma unroll
          for (int slab = 0; slab < Tile::kSlabs; ++slab) {
            tma_load_4d(ring.tile() + slab * Tile::kSlabBytes + box * box_keys * 128, map,
                        {slab * Tile::kSlabK, box_token, head}, box_page, ring.full());
          }
        }
      }
    }
  }
}

template <class I>
KDX_DEVICE const typename I::T* row_of_q(const Item<I>& item, int in_tile) {
  const Row row = item.row(in_tile);
  return item.args.q.template at<typename I::T>(item.batch, item.first_query + row.token, row.head);
}

// Fills the rings of Q. A tile's rows are heads of tokens in any ratio, which no box describes.
// Eight lanes copy the 128 bytes that a row has in a slab. Rows and columns past the end are zeros.
template <class I, class Shared>
KDX_DEVICE void load_queries(const Arguments& args, const Shared& rings) {
  using T = typename I::T;
  using Tile = typename Shared::Q::Tile;
  const int lane = thread_index() % 32, column = lane % 8 * 8;
  Assignments items = rings.assignments();
  auto position = rings.q(0);
  for (; items.await(); items.finish(), position.advance()) {
    // With one stage the copies must wait for the last item's scores, so they had better be quick.
    if constexpr (I::kQStages == 1 && !I::kQInRegisters) {
#pragma unroll 1
      for (int line = lane; line < I::kRows; line += 32) {
        const T* own = row_of_q(items.current().item<I>(args), line);
#pragma unroll 1
        for (int at = 0; at < args.head_dim; at += 64) prefetch_to_l2(own + at);
      }
    }
#pragma unroll 1
    for (int first = 0; first < I::kRows; first += 32) {
      const Item<I> item = items.current().item<I>(args);
      const T* own = row_of_q(item, first + lane);
      auto ring = rings.q(first / 64);
      ring.stage = position.stage, ring.phase = position.phase;
      if (first % 64 == 0) ring.wait_empty();
#pragma unroll 2
      for (int pass = 0; pass < 8; ++pass) {
        const int line = pass * 4 + lane / 8;
        const T* source = reinterpret_cast<const T*>(__shfl_sync(~0u, u64(own), line)) + column;
        const u32 to = ring.tile() + swizzled<128>((first % 64 + line) * 128 + column * 2);
#pragma unroll
        for (int slab = 0; slab < Tile::kSlabs; ++slab) {
          const bool exists = !I::kPadHead || slab * 64 + column < args.head_dim;
          cp_async_or_zeros(to + slab * Tile::kSlabBytes, source + slab * 64,
                            exists && first + line < item.rows);
        }
      }
      if (first % 64) ring.full().arrive_after_cp_async();
    }
  }
  cp_async_wait_all();
}

}  // namespace kdx::attention
