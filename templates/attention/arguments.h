// What the launcher hands to attention's kernels. Strides are in elements.
#pragma once

#include "tile/tensor_map.h"
#include "tile/types.h"

namespace kdx::attention {

constexpr int kScheduleThreads = 256, kCombineThreads = 128;
constexpr int kScheduleSharedBytes = kScheduleThreads * 48;

// A tensor of [batch, token, head, column]. A paged cache has pages for batches, and a mask has
// keys for columns. Its data is null if the call has no such tensor.
struct Strided {
  void* data;
  i64 batch_stride, token_stride, head_stride, column_stride;

  KDX_DEVICE i64 index(int batch, int token, int head) const {
    return batch * batch_stride + token * token_stride + head * head_stride;
  }
  template <class T>
  KDX_DEVICE T* at(int batch, int token, int head) const {
    return static_cast<T*>(data) + index(batch, token, head);
  }
};

// One tile of a sequence's rows, and one slice of the keys that they see. It takes a block for each
// head tile. A row is a query token's head; the heads that share a tile vary fastest.
struct alignas(16) Work {
  int sequence;
  int first_query, queries;  // the sequence's place in q, and its length
  int first_key, keys;       // the same in k and v
  int row_tile;
  int slice, slices;  // with 0 slices, there is nothing to do
};

struct Arguments {
  Strided q, k, v, out, lse, mask, sinks, alibi_slopes, q_scale, k_scale, v_scale, block_table;
  const int *cu_seqlens_q, *cu_seqlens_k, *seqused_k;
  // In the workspace. Without a table of work, as in the dense form, items are found by division.
  Work* work;
  float* partials;

  // Query p keeps the keys from p - left to p + right.
  i64 left, right;
  float scale, softcap;
  DataType q_type, mask_type, sinks_type;
  int batch, head_dim, v_dim;
  int max_seqlen_q, max_seqlen_k, q_tokens, k_tokens, pages;
  // The rows that each block has room for in `partials`.
  int partial_rows;
  // The query heads that share a tile, the tiles across the heads, and the heads for a KV head.
  Divisor packed_heads, head_tiles, group;
  Divisor page_size, k_batch, row_tiles;
  // A grid that is too large for one launch takes several, each from its own first item.
  u32 first_item, items;
};

// Up to so many sequences, Hopper's kernel lists its own work.
constexpr int kFewSequences = 32;

struct HopperArguments {
  // Of [batch or page, head, token, column], in boxes of box_keys tokens by 128 bytes.
  TensorMap k_map, v_map;
  Arguments plain;
  // In the workspace: the items that blocks have claimed after their first. If it is null, the
  // items are dealt out in turn.
  u32* claimed;
  int box_keys;
  // Dense: so many head tiles, counted across the batch, are worked on together.
  u32 section;
};

}  // namespace kdx::attention
