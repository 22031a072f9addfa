// What an epilogue is given besides the sums. Launchers fill these in on the host.
#pragma once

#include "pipeline/gated.h"

namespace kdx::pipeline {

// A bias, a scale or a D tensor; null if the call has none. A stride of 0 broadcasts it.
struct Side {
  const void* data;
  i64 batch_stride, row_stride, column_stride;

  KDX_DEVICE i64 index(int batch, int row, int column) const {
    return batch * batch_stride + row * row_stride + column * column_stride;
  }
};

struct Epilogue {
  DataType bias_type;
  Activation activation;
  // A gated product has no functor.
  union {
    struct {
      float alpha, beta;
    };
    GatedColumns gated;
  };
  Side bias, a_scale, b_scale;
  Side ds[kMaxDs];
};

}  // namespace kdx::pipeline
