// From a gated GEMM's sums to C: activation(gate) * up, where each is a scaled sum plus its bias.
// The kernels' columns are the lines of pipeline/gated.h, two for each column of C.
#pragma once

#include "gemm/epilogue.h"

namespace kdx::gemm {

// The column of B, and of its bias and scales, in the kernel's column `line`. Past the edge, the
// last.
template <class I>
KDX_DEVICE int source_column(const Arguments& args, int line) {
  return I::Turns::source(args.epilogue.gated, least(line, args.n - 1));
}

// The N results of 2N values, in which gate and up take turns of kTurn.
template <int kTurn, int N>
KDX_DEVICE void gate_turns(const float* values, Activation activation, float (&results)[N]) {
  float up[N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    results[i] = values[LineTurns<2, kTurn>::line(i, 0)];
    up[i] = values[LineTurns<2, kTurn>::line(i, 1)];
  }
  gate_product(results, up, activation);
}

// N is a multiple of two turns, so that a run holds both parts of each of its results.
template <class I, int N>
struct GatedRunEpilogue : RunEpilogue<I, N> {
  using Plain = RunEpilogue<I, N>;
  using Plain::args, Plain::batch, Plain::top, Plain::left, Plain::is_slice, Plain::kRowScales;
  static constexpr int kResults = N / 2, kVector = I::kVectorC;
  struct LoadedColumns {
    FloatRun<kResults> bias[2], scale[2];
  };
  struct Columns {
    Pack<f32, kResults> bias[2], scale[2];
  };

  KDX_DEVICE LoadedColumns load_columns(int x) const {
    const Epilogue& epilogue = args.epilogue;
    const int count = is_slice ? 0 : (args.n - left - x) / 2;
    LoadedColumns loaded;
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      const int column = source_column<I>(args, left + x + part * I::kTurn);
      const auto load = [&](FloatRun<kResults>& run, const Side& side, DataType type) {
        if (!side.data || count <= 0) return;
        run.load(side.data, type, side.index(batch, 0, column),
                 side.column_stride * epilogue.gated.step, count);
      };
      loaded.scale[part].fill(1.0f);
      load(loaded.bias[part], epilogue.bias, epilogue.bias_type);
      if constexpr (kRowScales) load(loaded.scale[part], epilogue.b_scale, DataType::kF32);
    }
    return loaded;
  }

  KDX_DEVICE Columns widen_columns(const LoadedColumns& loaded) const {
    const DataType type = args.epilogue.bias_type;
    return {{loaded.bias[0].widened(type), loaded.bias[1].widened(type)},
            {loaded.scale[0].widened(DataType::kF32), loaded.scale[1].widened(DataType::kF32)}};
  }

  KDX_DEVICE void finish(int y, int x, const typename I::Sum (&sums)[N], float row_scale,
                         const Columns& columns, const typename Plain::Ds& ds) const {
    // A slice's raw sums go to the workspace as they lie.
    if (is_slice) return Plain::finish(y, x, sums, row_scale, {}, ds);
    const int row = top + y, column = left + x;
    float values[N], results[kResults];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int part = I::Turns::part(i), result = I::Turns::result(i);
      values[i] = float(sums[i]);
      if constexpr (kRowScales) values[i] = values[i] * row_scale * columns.scale[part].get(result);
      values[i] += columns.bias[part].get(result);
    }
    gate_turns<I::kTurn>(values, args.epilogue.activation, results);
    divide_by_out_scale<I>(args, results);
#pragma unroll
    for (int i = 0; i < kResults; i += kVector) {
      if (inside<I>(args, row, column + 2 * i)) {
        narrow_all<typename I::C, kVector>(results + i)
            .store(output_at<I>(args.c, batch, row, column / 2 + i));
      }
    }
  }
};

}  // namespace kdx::gemm
