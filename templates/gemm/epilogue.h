// From a finished sum to C: the one place that applies the epilogue to a run of a row, shared by
// both main loops and by the kernel that adds up K slices.
#pragma once

#include "gemm/arguments.h"
#include "pipeline/functors.h"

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

// The instance's functor on one element, with that element of each D. An element past an edge
// takes the Ds at the edge, and is never stored.
template <class I>
KDX_DEVICE float apply_functor(const Arguments& args, float value, int batch, int row, int column) {
  row = least(row, args.m - 1);
  column = least(column, args.n - 1);
  float ds[kMaxDs];
  int count = 0;
  I::each_d([&](auto type, bool row_major) {
    const Side& d = args.epilogue.ds[count];
    // Along its layout's contiguous direction, a D's stride is 0 or 1.
    const i64 index =
        batch * d.batch_stride + (row_major ? row * d.row_stride + column * int(d.column_stride)
                                            : column * d.column_stride + row * int(d.row_stride));
    ds[count++] = widen(static_cast<const decltype(type)*>(d.data)[index]);
  });
  return I::Functor::apply(value, ds, count, {args.epilogue.alpha, args.epilogue.beta});
}

// A float would lose the low bits of a large integer sum, so one that nothing altered is kept.
template <class I, int N>
KDX_DEVICE Pack<typename I::C, N> narrow_result(const Epilogue& epilogue, const float* values,
                                                const typename I::Sum* sums) {
  auto pack = narrow_all<typename I::C, N>(values);
  if constexpr (kSame<typename I::C, int32> && kSame<typename I::Sum, int32> &&
                kSame<typename I::Functor, PassThrough>) {
    const bool altered = epilogue.bias.data || epilogue.a_scale.data || epilogue.b_scale.data ||
                         epilogue.activation != Activation::kNone;
#pragma unroll
    for (int i = 0; i < N; ++i) pack.set(i, altered ? pack.get(i) : sums[i]);
  }
  return pack;
}

// Stores N columns of one row, a declared vector at a time.
template <class I, int N>
KDX_DEVICE void finish(const Arguments& args, const typename I::Sum (&sums)[N], int batch, int row,
                       int column) {
  constexpr int kVector = least(I::kVectorC, N);
  const Epilogue& epilogue = args.epilogue;
  const auto column_of = [&](int i) { return least(column + i, args.n - 1); };
  float values[N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    values[i] = float(sums[i]);
    if constexpr (I::kScales == Scales::kRowColumn) {
      values[i] = values[i] * epilogue.a_scale.scale(batch, row, 0) *
                  epilogue.b_scale.scale(batch, 0, column_of(i));
    }
    values[i] = apply_functor<I>(args, values[i], batch, row, column + i);
  }
  if constexpr (I::kEpilogue) {
    if (epilogue.bias.data) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const i64 index = epilogue.bias.index(batch, 0, column_of(i));
        values[i] += widen_bits(load_bits(epilogue.bias.data, index, epilogue.bias_type),
                                epilogue.bias_type);
      }
    }
    activate(values, epilogue.activation);
  }

#pragma unroll
  for (int first = 0; first < N; first += kVector) {
    if (!inside<I>(args, row, column + first)) continue;
    narrow_result<I, kVector>(epilogue, values + first, sums + first)
        .store(output_at<I>(args.c, batch, row, column + first));
  }
}

}  // namespace kdx::gemm
