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

// As the type of a weight or of the residual: f32, f16 or bf16, whichever the call has. It is
// widened as it is loaded.
struct AnyFloat {
  float value;

  KDX_DEVICE explicit operator float() const { return value; }
};

struct Arguments {
  Matrix x, residual, y, residual_out;
  Weights x_bias, gamma, beta, smooth_scale;
  void *mean, *inv_std, *y_scale;
  int m, n, rows_ahead;
  float eps, gamma_offset;
  Divisor rows_a_group, blocks_per_row;
  DataType residual_type, gamma_type, beta_type, static_scale_type;
  // The rest is for instances with kQuantOptions. A span of 0 is the whole row.
  int span;
  const void* static_scale;
  Matrix span_scales, unquantized;
  // Whether the next kernel may start before this one has waited for those before it (PDL).
  bool starts_next_early;
};

// Whether an instance does something: never, always, or when the call gives the tensor for it.
enum class Use { kNever, kAlways, kOptional };

}  // namespace kdx::norm
