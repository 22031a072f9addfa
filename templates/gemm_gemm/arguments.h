// What the launcher hands to the gemm_gemm kernels. Strides are in elements.
#pragma once

#include "tile/tensor_map.h"
#include "tile/types.h"

namespace kdx::gemm_gemm {

struct Matrix {
  void* data;
  i64 batch_stride, row_stride, column_stride;

  template <class T>
  KDX_DEVICE T* at(int batch, int row, int column) const {
    return static_cast<T*>(data) + batch * batch_stride + row * row_stride + column * column_stride;
  }
};

// A tile, by its first element.
struct Work {
  int batch, row, column;
};

struct Arguments {
  Matrix a, b0, b1, c;
  const void* bias;
  i64 bias_stride;
  DataType bias_type;
  Activation activation;
  int m, n, k, o;
  int n_tiles, k_tiles;
  Divisor tile_rows, tile_columns;
  u32 items;

  // The matrices of a batch vary slowest, so that blocks running together share B0 and B1 in L2.
  KDX_DEVICE Work work_at(u32 item, int rows, int columns) const {
    const int column = tile_columns.split(item) * columns;
    const int row = tile_rows.split(item) * rows;
    return {int(item), row, column};
  }
};

struct HopperArguments {
  TensorMap a_map, b0_map, b1_map, c_map;
  Arguments plain;
};

}  // namespace kdx::gemm_gemm
