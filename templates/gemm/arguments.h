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

// A bias, a scale or a D tensor; null if the call has none. A stride of 0 broadcasts it.
struct Side {
  const void* data;
  i64 batch_stride, row_stride, column_stride;

  KDX_DEVICE i64 index(int batch, int row, int column) const {
    return batch * batch_stride + row * row_stride + column * column_stride;
  }
  KDX_DEVICE float scale(int batch, int row, int column) const {
    return data ? static_cast<const float*>(data)[index(batch, row, column)] : 1.0f;
  }
};

constexpr int kMaxDs = 8;
enum class Scales { kNone, kRowColumn, kBlock };

struct Epilogue {
  DataType bias_type;
  Activation activation;
  float alpha, beta;
  Side bias, a_scale, b_scale;
  Side ds[kMaxDs];
};

// The order of work. K slices vary fastest. Tiles then go down a band of rows, column by column,
// so that the blocks running together share their operands in L2. A tile here is a cluster's.
struct Schedule {
  Divisor slices, tiles, band_tiles, band_rows, last_band_rows;
  u32 full_bands, tile_columns, items;
  u32 slice_k_tiles, longer_slices;
};

// What a cluster covers at once, and how those tiles are ordered and split along K.
struct Tiles {
  int rows, columns, depth, band_rows, k_batch;

  KDX_DEVICE Schedule schedule(int m, int n, int k, int batch) const {
    const u32 down = ceil_div(m, rows), across = ceil_div(n, columns), k_tiles = ceil_div(k, depth);
    if (down == 0 || across == 0) return {};
    const u32 band = least<u32>(band_rows, down);
    return {Divisor::of(k_batch),
            Divisor::of(down * across),
            Divisor::of(band * across),
            Divisor::of(band),
            Divisor::of(most(down % band, 1u)),
            down / band,
            across,
            down * across * batch * k_batch,
            k_tiles / k_batch,
            k_tiles % k_batch};
  }
};

struct Arguments {
  Input a, b;
  Output c;
  Schedule schedule;
  int m, n, k, batch;
  // With K split through the workspace: the sums, as [slice][batch][m][partials_pitch]. Else null.
  void* partials;
  i64 partials_pitch;
  float a_alpha, b_alpha;
  // Last, so that a table of these can leave out the Ds that are not in use.
  Epilogue epilogue;
};

struct HopperArguments {
  TensorMap a_map, a_edge_map, b_map, b_edge_map, c_map;
  Arguments gemm;
  // For an instance that narrows: its tile's width in this launch, and the stages that then fit.
  u32 width, stages;
};

struct ReduceArguments {
  Arguments gemm;
  Divisor blocks_a_row;
};

// Copies an operand, through its functor, to where TMA can read it: with rows `pitch` apart.
struct RepackArguments {
  const void* source;
  void* destination;
  i64 inner_stride, outer_stride, batch_stride, pitch;
  int inner, outer;
  bool is_b;
  float alpha;
  Divisor blocks_a_row, row_groups;
};

constexpr int kReduceThreads = 256;
constexpr int kRepackThreads = 256, kRepackRows = 8, kRepackRowBytes = 2048;

}  // namespace kdx::gemm
