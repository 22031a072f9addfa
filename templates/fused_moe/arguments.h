// What the launcher hands to the fused_moe kernels. Strides are in elements.
//
// A "pair" is a token with one of its top-k slots. Sorted by expert, the pairs that some expert
// here serves become the "rows" of both products.
#pragma once

#include "pipeline/packing.h"
#include "tile/tensor_map.h"
#include "tile/types.h"

namespace kdx::moe {

constexpr int kMaxExperts = 1024;
constexpr int kHelperThreads = 256;
// Of L2.
constexpr int kLineBytes = 128;
// With wgmma, one block sorts up to so many pairs in its registers.
constexpr u32 kFewPairs = 2048;
// The most row tiles that take turns on one tile of weights while it is in L2.
constexpr u32 kBandTiles = 12;

// Any tensor of a call, its axes numbered from the left. Null if the call has none.
struct Strided {
  const void* data;
  i64 strides[3];
  DataType type;

  KDX_DEVICE i64 index(i64 a, i64 b = 0, i64 c = 0) const {
    return a * strides[0] + b * strides[1] + c * strides[2];
  }
};

// Consecutive rows of one expert. Each of its row tiles holds a copy.
struct alignas(16) Band {
  u32 expert, first_row, rows, first_tile;
};

struct Totals {
  u32 rows, tiles;
  // What each token's sum starts from: 0, or NaN if the mask holds anything but 0 and 1.
  float start;
};

// Where d holds a pair's expert, or -1; and the pair's weight. Only d's bias needs these.
struct Route {
  int expert;
  float weight;
};

// What sorting leaves in the workspace.
struct Routing {
  Totals* totals;
  Band* bands;
  // For each row: its token, and the factor on its results in the first and the second product.
  u32* tokens;
  float *x_factors, *y_factors;
  // For each pair: its row, or a negative number.
  int* rows;
  Route* routes;
};

struct SortArguments {
  Strided ids, weights, x_scale, mask, map;
  Routing routing;
  // How many pairs each block has for each expert. One block needs none.
  u32* counts;
  Divisor topk;
  // With a map, `experts` counts those that are here, and `mapped` its entries.
  u32 pairs, pairs_a_block, blocks, experts, local_experts, mapped;
  // Whether a pair's weight multiplies its row of x, and not its term.
  bool weights_input;
};

struct SortShared {
  u64 scan[kHelperThreads];
  u32 counters[kMaxExperts];
  // Where g and d hold each expert.
  u16 places[kMaxExperts];
};

// results[row, n] = rows[row, k] . weights[expert, n, k]. For a gate with an up projection, n
// counts the columns of one. A weight_scale that is not by block is [expert, n, gate or up].
struct Product {
  Strided rows, weights, row_scale, weight_scale;
  int n, k;
  Divisor column_tiles;
  u32 blocks;
  void* results;
  i64 pitch;
  // The rows of the weights from one column to the next, and from the gate to the up projection.
  int column_rows, part_rows;
};

// The row of an expert's weights for a column of `part` 0, the gate, or 1, the up projection.
// Only with P::kAnyOrder may their rows be interleaved.
template <class P>
KDX_DEVICE int weight_row(const Product& product, int part, int column) {
  return P::kAnyOrder ? part * product.part_rows + column * product.column_rows
                      : part * product.n + column;
}

struct Arguments {
  Routing routing;
  Product up, down;
  Strided smooth_scale;
  Activation activation;
  // The on-chip pipeline writes a set of terms for each slice of I, so far apart.
  i64 slice_stride;
  // As [expert, n, gate or up].
  Strided up_bias;
  pipeline::Packing up_packing, down_packing;
};

// copy[row, k] = source[row or its token, order[its expert, k]].
struct GatherArguments {
  Routing routing;
  Strided source, order;
  u16* copy;
  i64 pitch;
  u32 k;
  // Given if the source is x. It gets each row's own number, to stand for the row's token.
  u32* own_rows;
};

// The call's own routing, by which the first product prefetches. `pairs` is 0 if it should not.
struct Choices {
  Strided ids;
  Divisor topk;
  u32 pairs, experts;
};

struct HopperArguments {
  // The first product has a rows_map only if it gathers by TMA. With kAnyOrder, plain weights have
  // the gate alone in weights_map, and the up projection in rows_map.
  TensorMap weights_map, rows_map;
  Arguments moe;
  Choices choices;
  // The second product's split-K slices. Its column_tiles counts each tile once for each.
  Divisor slices;
  // Whether L2 holds the terms of this pass over H, which the weights should not displace.
  bool caches_terms;
};

struct QuantizeArguments {
  Arguments moe;
  u32 blocks;
};

// With atomics `rows` is null, and `terms` has one finished row a token.
struct CombineArguments {
  float* terms;
  const int* rows;
  const Totals* totals;  // null without a mask
  i64 pitch, slice_stride;
  Strided out;
  int hidden, topk, slices;
  Divisor blocks_per_token;
  Strided bias;
  const Route* routes;
  int routes_per_token;
  // For wgmma. A narrow pass has 2 ^ token_shift tokens in a block.
  u32 tokens, token_shift;
  bool discards_terms;
};

}  // namespace kdx::moe
