// What becomes of each product's sums in the portable kernels, in the steps that ResultWriter
// takes.
#pragma once

#include "fused_moe/schedule.h"
#include "fused_moe/tensors.h"
#include "pipeline/epilogue_loads.h"
#include "tile/atomic.h"

namespace kdx::moe {

// So many neighbouring sums of a row are finished together.
constexpr int kRun = 8;

// N columns of an expert's row of a scale, or of a bias. They are 1s where the call has none.
template <DataType kDeclared, int N>
struct FactorRun {
  pipeline::FloatRun<N> run;

  // `count` of the columns exist.
  KDX_DEVICE void load(const Strided& tensor, u32 expert, int column, int count, int part = 0) {
    run.fill(1.0f);
    if (!tensor.data || count <= 0) return;
    run.load(tensor.data, type_of<kDeclared>(tensor), tensor.index(expert, column, part),
             tensor.strides[1], count);
  }
  KDX_DEVICE Pack<f32, N> widened(const Strided& tensor) const {
    return run.widened(tensor.data ? type_of<kDeclared>(tensor) : DataType::kF32);
  }
};

// Makes u = activation(gate + bias) * (up + bias) * smooth scale. The tile's lines alternate
// between gate and up.
template <class I>
struct UpEpilogue {
  using P = typename I::Up;
  static constexpr bool kRowScales = true;
  static constexpr int kParts = I::kProjections, kWidth = kRun / kParts;
  struct LoadedColumns {
    FactorRun<P::B::Scale::kType, kWidth> weights[kParts];
    FactorRun<I::kSmoothScale, kWidth> smooth;
    FactorRun<DataType::kNone, kWidth> biases[kParts];
  };
  struct Columns {
    Pack<f32, kWidth> weights[kParts], smooth, biases[kParts];
  };
  struct Nothing {};

  const Arguments& args;
  const Work& work;
  int first_column;
  typename I::U* origin;
  i64 pitch;

  KDX_DEVICE bool has_row_scales() const { return true; }
  KDX_DEVICE float load_row(int row) const { return args.routing.x_factors[work.nearest(row)]; }
  KDX_DEVICE Nothing load_elements(int, int) const { return {}; }

  KDX_DEVICE LoadedColumns load_columns(int line) const {
    const int column = first_column + line / kParts, count = I::kPadI ? args.up.n - column : kWidth;
    LoadedColumns loaded;
#pragma unroll
    for (int part = 0; part < kParts * !P::kWeightBlocks; ++part)
      loaded.weights[part].load(args.up.weight_scale, work.expert, column, count, part);
#pragma unroll
    for (int part = 0; part < kParts * I::kGptOss; ++part)
      loaded.biases[part].load(args.up_bias, work.expert, column, count, part);
    loaded.smooth.load(args.smooth_scale, work.expert, column, count);
    return loaded;
  }

  KDX_DEVICE Columns widen_columns(const LoadedColumns& loaded) const {
    Columns columns;
#pragma unroll
    for (int part = 0; part < kParts * !P::kWeightBlocks; ++part)
      columns.weights[part] = loaded.weights[part].widened(args.up.weight_scale);
#pragma unroll
    for (int part = 0; part < kParts * I::kGptOss; ++part)
      columns.biases[part] =
          args.up_bias.data ? loaded.biases[part].widened(args.up_bias) : Pack<f32, kWidth>{};
    columns.smooth = loaded.smooth.widened(args.smooth_scale);
    return columns;
  }

  KDX_DEVICE void finish(int row, int line, const typename P::Sum (&sums)[kRun], float x_factor,
                         const Columns& columns, Nothing) const {
    if (row >= work.rows || (I::kPadI && first_column + line / kParts >= args.up.n)) return;
    const auto scaled = [&](int i, int part) {
      const float sum = float(sums[i * kParts + part]);
      const float h = (P::kWeightBlocks ? sum : sum * columns.weights[part].get(i)) * x_factor;
      return I::kGptOss ? h + columns.biases[part].get(i) : h;
    };
    float u[kWidth];
#pragma unroll
    for (int i = 0; i < kWidth; ++i) u[i] = scaled(i, 0);
    constexpr bool kAnyGate = I::kGptOss && kParts == 2;
    if constexpr (kAnyGate) {
      float up[kWidth];
#pragma unroll
      for (int i = 0; i < kWidth; ++i) up[i] = scaled(i, 1);
      gate_product(u, up, activation_of<I>(args));
    } else {
      activate(u, activation_of<I>(args));
    }
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if constexpr (kParts == 2 && !kAnyGate) u[i] *= scaled(i, 1);
      u[i] *= columns.smooth.get(i);
    }
    narrow_all<typename I::U, kWidth>(u).store(origin + row * pitch + line / kParts);
  }
};

// Makes a row's term of its token's sum: stored on its own, or added by atomics.
template <class I>
struct DownEpilogue {
  using P = typename I::Down;
  static constexpr bool kRowScales = true;
  using LoadedColumns = FactorRun<P::B::Scale::kType, kRun>;

  const Arguments& args;
  const Work& work;
  int first_column;
  const float* factors;
  float* terms;

  KDX_DEVICE bool has_row_scales() const { return true; }
  KDX_DEVICE float load_row(int row) const { return factors[least(row, work.rows - 1)]; }

  // The row of the terms that this one goes to.
  KDX_DEVICE u32 load_elements(int row, int) const {
    return I::kAtomic ? args.routing.tokens[work.nearest(row)] : work.first_row + row;
  }

  KDX_DEVICE LoadedColumns load_columns(int line) const {
    const int column = first_column + line;
    LoadedColumns loaded;
    if constexpr (!P::kWeightBlocks)
      loaded.load(args.down.weight_scale, work.expert, column,
                  I::kPadH ? args.down.n - column : kRun);
    return loaded;
  }

  KDX_DEVICE Pack<f32, kRun> widen_columns(const LoadedColumns& loaded) const {
    return P::kWeightBlocks ? Pack<f32, kRun>{} : loaded.widened(args.down.weight_scale);
  }

  KDX_DEVICE void finish(int row, int line, const typename P::Sum (&sums)[kRun], float y_factor,
                         const Pack<f32, kRun>& scales, u32 place) const {
    if (row >= work.rows || (I::kPadH && first_column + line >= args.down.n)) return;
    float* destination = terms + place * args.down.pitch + first_column + line;
    Pack<f32, kRun> run;
#pragma unroll
    for (int i = 0; i < kRun; ++i)
      run.set(i, (P::kWeightBlocks ? float(sums[i]) : float(sums[i]) * scales.get(i)) * y_factor);
    if constexpr (I::kAtomic) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) add_in_global(destination + i, run.get(i));
    } else {
      run.store(destination);
    }
  }
};

}  // namespace kdx::moe
