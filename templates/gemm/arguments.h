// What the launcher hands to the GEMM kernels. Strides are in elements.
#pragma once

#include "tile/tensor_map.h"
#include "tile/types.h"

namespace kdx::gemm {

// A or B. A "line" is a row of A or a column of B.
struct Input {
  const void* data;
  i64 line_stride, k_stride, batch_stride;
};

struct Output {
  void* data;
  i64 row_stride, column_stride, batch_stride;
};

struct Epilogue {
  const void* bias;
  i64 bias_stride;
  DataType bias_type;
  Activation activation;
};

// The order of work. K slices vary fastest. Tiles then go down a band of rows, column by column,
// so that the blocks running together share their operands in L2. A tile here is a cluster's.
struct Schedule {
  Divisor slices, tiles, band_tiles, band_rows, last_band_rows;
  u32 full_bands, tile_columns, items;
  u32 slice_k_tiles, longer_slices;
};

struct Arguments {
  Input a, b;
  Output c;
  Epilogue epilogue;
  Schedule schedule;
  int m, n, k, batch;
  // With K split through the workspace: the sums, as [slice][batch][m][partials_pitch]. Else null.
  void* partials;
  i64 partials_pitch;
};

struct HopperArguments {
  TensorMap a_map, b_map, c_map;
  Arguments gemm;
};

struct ReduceArguments {
  Arguments gemm;
  Divisor blocks_a_row;
};

// Copies an operand to where TMA can read it: 16-byte aligned, with rows `pitch` apart.
struct RepackArguments {
  const void* source;
  void* destination;
  i64 inner_stride, outer_stride, batch_stride, pitch;
  int inner, outer;
  Divisor blocks_a_row, row_groups;
};

constexpr int kReduceThreads = 256;
constexpr int kRepackThreads = 256, kRepackRows = 8, kRepackRowBytes = 2048;

}  // namespace kdx::gemm
