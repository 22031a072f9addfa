// What the launcher hands to the GEMM kernels. Strides are in elements.
#pragma once

#include "pipeline/epilogue_arguments.h"
#include "pipeline/packing.h"
#include "pipeline/schedule.h"
#include "tile/tensor_map.h"

namespace kdx::gemm {

using namespace pipeline;

// A or B. A "line" is a row of A or a column of B.
struct Input {
  const void* data;
  i64 line_stride;
  // Packed weights are dense along K, and their strides are in words.
  union {
    i64 k_stride;
    Packing packing;
  };
  i64 batch_stride;
};

struct Output {
  void* data;
  i64 row_stride, column_stride, batch_stride;
};

struct Arguments {
  Input a, b;
  Output c;
  Schedule schedule;
  // n counts B's columns. If the product is gated, C has half as many.
  int m, n, k, batch;
  // With split-K through the workspace: the sums, as [slice][batch][m][partials_pitch]. Else null.
  void* partials;
  i64 partials_pitch;
  // With no functor on A or B, an 8-bit C may have a scale instead, or null.
  union {
    struct {
      float a_alpha, b_alpha;
    };
    const float* out_scale;
  };
  // Last, so that a table of these can leave out the Ds that are not in use.
  Epilogue epilogue;
};

// For a B that is read only once: whether L2 should evict it first, and how many tiles of it each
// block may prefetch, at what pace.
struct Streaming {
  int evicts_first, prefetched_tiles, cycles_a_tile;
};

struct HopperArguments {
  TensorMap a_map, a_edge_map, b_map, b_edge_map, c_map;
  // For an instance that narrows: its tile's width in this launch, and the stages that then fit.
  u32 width, stages;
  Streaming streaming;
  Arguments gemm;
};

struct ReduceArguments {
  Arguments gemm;
  Divisor blocks_per_row;
};

// Copies an operand, through its functor, to where TMA can read it: with rows `pitch` apart.
struct RepackArguments {
  const void* source;
  void* destination;
  i64 inner_stride, outer_stride, batch_stride, pitch;
  int inner, outer;
  bool is_b;
  float alpha;
  Divisor blocks_per_row, row_groups;
};

// Makes a dense `copy` of a 16-bit A, whose column k is the source's column order[k].
struct GatherArguments {
  Input source;
  const int32* order;
  u16* copy;
  int m, k;
  Divisor blocks_per_row, row_groups;
};

// A 16-bit scale, and its dense f32 copy of `count` values: [batches, blocks along K, lines].
struct NarrowScale {
  const void* data;
  float* copy;
  i64 batch_stride, block_stride, line_stride, blocks, lines, count;
  DataType type;
};

struct WidenArguments {
  NarrowScale scales[2];
  i64 blocks;
};

constexpr int kWidenThreads = 256, kMostWidenBlocks = 1024;
constexpr int kGatherThreads = 256, kGatherRows = 8;
constexpr int kReduceThreads = 256;
constexpr int kRepackThreads = 256, kRepackRows = 8, kRepackRowBytes = 2048;

}  // namespace kdx::gemm
