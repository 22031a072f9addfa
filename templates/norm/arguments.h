// What the launcher hands to the norm kernel. Strides are in elements; an absent tensor is null.
#pragma once

#include "tile/types.h"

namespace kdx::norm {

// Rows come in groups, so that two leading dimensions need not merge into one.
struct Matrix {
  void* data;
  i64 group_stride, row_stride, step;
};

// One value for each column.
struct Weights {
  const void* data;
  i64 step;
};

struct Arguments {
  Matrix x, residual, y, residual_out;
  Weights x_bias, gamma, beta, smooth_scale;
  void *mean, *inv_std, *y_scale;
  int m, n, rows_ahead;
  float eps, largest_quantum;
  Divisor rows_a_group, blocks_per_row;
};

// Whether an instance does something: never, always, or when the call gives the tensor for it.
enum class Use { kNever, kAlways, kOptional };

}  // namespace kdx::norm
