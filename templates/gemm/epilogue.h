// From a finished sum to C:  activation(functor(a_scale * b_scale * sum, Ds) + bias).
// The portable kernel and the split-K reductions finish runs of a row with RunEpilogue. The wgmma
// kernel holds its sums in another order, and shares the arithmetic.
#pragma once

#include "gemm/arguments.h"
#include "pipeline/epilogue_loads.h"
#include "pipeline/functors.h"
#include "tile/quantize.h"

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

// A float would lose the low bits of a large integer sum, so the way to an int32 is in doubles.
template <class I>
constexpr bool kExact = kSame<typename I::C, int32> && kSame<typename I::Sum, int32> &&
                        kTakesDoubles<typename I::Functor>;
template <class I>
using Real = Choose<kExact<I>, double, float>;

// Whether such a sum needs no arithmetic but perhaps a ReLU, which integer_result then applies.
template <class I>
KDX_DEVICE bool stays_integer(const Epilogue& epilogue) {
  return kSame<typename I::Functor, PassThrough> && !epilogue.bias.data && !epilogue.a_scale.data &&
         !epilogue.b_scale.data && epilogue.activation <= Activation::kRelu;
}
template <int N>
KDX_DEVICE Pack<int32, N> integer_result(const Epilogue& epilogue, const int32* sums) {
  const int32 lowest = epilogue.activation == Activation::kRelu ? 0 : -0x7fffffff - 1;
  Pack<int32, N> pack;
#pragma unroll
  for (int i = 0; i < N; ++i) pack.set(i, most(sums[i], lowest));
  return pack;
}

// Every activation but relu2 leaves a large value as it is, and then all of its bits are kept.
template <int N>
KDX_DEVICE void activate(double (&x)[N], Activation activation) {
  if (activation == Activation::kNone) return;
  if (activation == Activation::kRelu2) {
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] = x[i] < 0 ? 0 : x[i] * x[i];
    return;
  }
  float rounded[N];
#pragma unroll
  for (int i = 0; i < N; ++i) rounded[i] = float(x[i]);
  kdx::activate(rounded, activation);
#pragma unroll
  for (int i = 0; i < N; ++i) x[i] = rounded[i] == float(x[i]) ? x[i] : rounded[i];
}
using kdx::activate;

template <class I, int N>
KDX_DEVICE Pack<typename I::C, N> narrow_result(const Real<I>* values) {
  if constexpr (kExact<I>) {
    Pack<int32, N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i) pack.set(i, double_to_int(values[i]));
    return pack;
  } else {
    return narrow_run<typename I::C, N>(values);
  }
}

template <class I, int N>
KDX_DEVICE void divide_by_out_scale(const Arguments& args, Real<I> (&values)[N]) {
  if constexpr (I::kScalesC) {
    if (args.out_scale) divide_all(values, *args.out_scale);
  }
}

// As in BLAS, a term whose alpha or beta is 0 is left out, even if it holds NaNs.
template <class I>
KDX_DEVICE bool reads_ds(const Epilogue& epilogue) {
  return !kSame<typename I::Functor, Bilinear> || epilogue.beta != 0;
}
template <class I>
KDX_DEVICE Real<I> apply_functor(const Epilogue& epilogue, Real<I> value, const Real<I>* ds) {
  using Functor = typename I::Functor;
  if constexpr (kSame<Functor, Bilinear> || kSame<Functor, Scale>)
    value = epilogue.alpha == 0 ? 0 : value;
  return Functor::apply(value, ds, I::kDs, {epilogue.alpha, epilogue.beta});
}

template <class I, class T>
KDX_DEVICE Real<I> widen_d(T d) {
  if constexpr (kSame<T, int32>) {
    return d;
  } else {
    return widen(d);
  }
}

// Along its layout's contiguous direction, a D's stride fits 32 bits.
KDX_DEVICE i64 d_index(const Side& d, bool row_major, int batch, int row, int column) {
  return batch * d.batch_stride + (row_major ? row * d.row_stride + column * int(d.column_stride)
                                             : column * d.column_stride + row * int(d.row_stride));
}

// The functor on one element, with that element of each D. An element past an edge takes the Ds at
// the edge, and is never stored.
template <class I>
KDX_DEVICE Real<I> apply_functor(const Arguments& args, Real<I> value, int batch, int row,
                                 int column) {
  row = least(row, args.m - 1);
  column = least(column, args.n - 1);
  Real<I> ds[kMaxDs];
  int count = 0;
  I::each_d([&](auto type, bool row_major) {
    const Side& d = args.epilogue.ds[count];
    const auto* at =
        static_cast<const decltype(type)*>(d.data) + d_index(d, row_major, batch, row, column);
    ds[count++] = widen_d<I>(reads_ds<I>(args.epilogue) ? *at : type);
  });
  return apply_functor<I>(args.epilogue, value, ds);
}

// The epilogue of N neighbouring columns of a row, in the steps that ResultWriter takes. Rows and
// columns count from (top, left). If `is_slice`, raw sums go to the split-K workspace instead.
template <class I, int N>
struct RunEpilogue {
  static constexpr bool kRowScales = I::kScales == Scales::kRowColumn;
  struct LoadedColumns {
    FloatRun<N> bias, scale;
  };
  struct Columns {
    Pack<f32, N> bias, scale;
  };
  struct Ds {
    u32 words[most(I::kDs, 1)][N];
  };

  const Arguments& args;
  int batch, top, left;
  bool is_slice;
  int slice;

  KDX_DEVICE bool has_row_scales() const { return !is_slice && args.epilogue.a_scale.data; }
  KDX_DEVICE float load_row(int y) const {
    const Side& scale = args.epilogue.a_scale;
    if (is_slice || !scale.data) return 1.0f;
    return static_cast<const float*>(scale.data)[scale.index(batch, least(top + y, args.m - 1), 0)];
  }

  KDX_DEVICE LoadedColumns load_columns(int x) const {
    const int column = least(left + x, args.n - 1);
    const auto load = [&](FloatRun<N>& run, const Side& side, DataType type) {
      if (is_slice || !side.data || left + x >= args.n) return;
      run.load(side.data, type, side.index(batch, 0, column), side.column_stride, args.n - column);
    };
    LoadedColumns loaded;
    loaded.scale.fill(1.0f);
    if constexpr (I::kEpilogue) load(loaded.bias, args.epilogue.bias, args.epilogue.bias_type);
    if constexpr (kRowScales) load(loaded.scale, args.epilogue.b_scale, DataType::kF32);
    return loaded;
  }

  KDX_DEVICE Columns widen_columns(const LoadedColumns& loaded) const {
    return {loaded.bias.widened(I::kEpilogue ? args.epilogue.bias_type : DataType::kF32),
            loaded.scale.widened(DataType::kF32)};
  }

  KDX_DEVICE Ds load_elements(int y, int x) const {
    const int row = top + y, column = left + x;
    Ds ds = {};
    if (I::kDs == 0 || is_slice || row >= args.m || column >= args.n || !reads_ds<I>(args.epilogue))
      return ds;
    int count = 0;
    I::each_d([&](auto type, bool row_major) __attribute__((always_inline)) {
      const Side& d = args.epilogue.ds[count];
      const auto* first =
          static_cast<const decltype(type)*>(d.data) + d_index(d, row_major, batch, row, column);
      const auto run = load_run<N>(first, d.column_stride, args.n - column);
#pragma unroll
      for (int w = 0; w < run.kWords; ++w) ds.words[count][w] = run.words[w];
      ++count;
    });
    return ds;
  }

  KDX_DEVICE void finish(int y, int x, const typename I::Sum (&sums)[N], float row_scale,
                         const Columns& columns, const Ds& ds) const {
    const Epilogue& epilogue = args.epilogue;
    const int row = top + y, column = left + x;
    if (!inside<I>(args, row, column)) return;
    if (is_slice) {
      Pack<typename I::Sum, N> partial;
#pragma unroll
      for (int i = 0; i < N; ++i) partial.set(i, sums[i]);
      return partial.store(partial_at<I>(args, slice, batch, row, column));
    }
    if constexpr (kExact<I>) {
      if (stays_integer<I>(epilogue))
        return store(row, column,
                     [&](int i) { return integer_result<kVector>(epilogue, sums + i); });
    }

    Real<I> values[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      values[i] = Real<I>(sums[i]);
      if constexpr (kRowScales) values[i] = values[i] * row_scale * columns.scale.get(i);
      Real<I> own[kMaxDs];
      int count = 0;
      I::each_d([&](auto type, bool) __attribute__((always_inline)) {
        Pack<decltype(type), N> run;
#pragma unroll
        for (int w = 0; w < run.kWords; ++w) run.words[w] = ds.words[count][w];
        own[count++] = widen_d<I>(run.get(i));
      });
      values[i] = apply_functor<I>(epilogue, values[i], own);
    }
    if constexpr (I::kEpilogue) {
      if (epilogue.bias.data) {
        keep_branch();
#pragma unroll
        for (int i = 0; i < N; ++i) values[i] += columns.bias.get(i);
      }
      if (epilogue.activation != Activation::kNone) {
        keep_branch();
        activate(values, epilogue.activation);
      }
    }
    divide_by_out_scale<I>(args, values);
    store(row, column, [&](int i) { return narrow_result<I, kVector>(values + i); });
  }

 private:
  static constexpr int kVector = least(I::kVectorC, N);

  template <class VectorAt>
  KDX_DEVICE void store(int row, int column, VectorAt vector_at) const {
#pragma unroll
    for (int i = 0; i < N; i += kVector) {
      if (i == 0 || inside<I>(args, row, column + i))
        vector_at(i).store(output_at<I>(args.c, batch, row, column + i));
    }
  }
};

// In gated_epilogue.h.
template <class I, int N>
struct GatedRunEpilogue;
template <class I, int N>
using RunEpilogueOf = Choose<I::kParts == 2, GatedRunEpilogue<I, N>, RunEpilogue<I, N>>;

// All of those steps, for a run whose split-K slices have been added.
template <class I, int N>
KDX_DEVICE void finish(const Arguments& args, const typename I::Sum (&sums)[N], int batch, int row,
                       int column) {
  const RunEpilogueOf<I, N> epilogue{args, batch, row, column, false, 0};
  const float row_scale = epilogue.kRowScales ? epilogue.load_row(0) : 1.0f;
  const auto loaded = epilogue.load_columns(0);
  const auto ds = epilogue.load_elements(0, 0);
  epilogue.finish(0, 0, sums, row_scale, epilogue.widen_columns(loaded), ds);
}

}  // namespace kdx::gemm
