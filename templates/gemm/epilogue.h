// From a finished sum to C: the one place that applies the epilogue to a run of a row, shared by
// both main loops and by the kernel that adds up K slices.
#pragma once

#include "gemm/schedule.h"
#include "tile/numeric.h"

namespace kdx::gemm {

template <class I>
KDX_DEVICE bool inside(const Arguments& args, int row, int column) {
  return (!I::kPadM || row < args.m) && (!I::kPadN || column < args.n);
}

template <class I>
KDX_DEVICE typename I::C* output_at(const Output& c, int batch, int row, int column) {
  const i64 column_stride = I::kVectorC == 1 ? c.column_stride : 1;
  return static_cast<typename I::C*>(c.data) + batch * c.batch_stride + row * c.row_stride +
         column * column_stride;
}

template <class I>
KDX_DEVICE typename I::Sum* partial_at(const Arguments& args, int slice, int batch, int row,
                                       int column) {
  const i64 line = (i64(slice) * args.batch + batch) * args.m + row;
  return static_cast<typename I::Sum*>(args.partials) + line * args.partials_pitch + column;
}

// Stores N columns of one row, a declared vector at a time.
template <class I, int N>
KDX_DEVICE void finish(const Arguments& args, const typename I::Sum (&sums)[N], int batch, int row,
                       int column) {
  constexpr int kVector = least(I::kVectorC, N);
  const Epilogue& epilogue = args.epilogue;
  float values[N];
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = float(sums[i]);

  bool altered = false;
  if constexpr (I::kEpilogue) {
    altered = epilogue.bias || epilogue.activation != Activation::kNone;
    if (epilogue.bias) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const i64 index = least(column + i, args.n - 1) * epilogue.bias_stride;
        values[i] +=
            widen_bits(load_bits(epilogue.bias, index, epilogue.bias_type), epilogue.bias_type);
      }
    }
    activate(values, epilogue.activation);
  }

#pragma unroll
  for (int first = 0; first < N; first += kVector) {
    if (!inside<I>(args, row, column + first)) continue;
    auto pack = narrow_all<typename I::C, kVector>(values + first);
    if constexpr (kSame<typename I::C, int32>) {
      // A float would lose the low bits of a large integer sum.
#pragma unroll
      for (int i = 0; i < kVector; ++i) pack.set(i, altered ? pack.get(i) : sums[first + i]);
    }
    pack.store(output_at<I>(args.c, batch, row, column + first));
  }
}

template <class T, int N>
KDX_DEVICE void add_to(T* sums, Pack<T, N> addends) {
#pragma unroll
  for (int i = 0; i < N; ++i) sums[i] += addends.get(i);
}

}  // namespace kdx::gemm
