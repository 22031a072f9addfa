// A thread's share of a row, held in registers as f32: loading it, summing it, and storing it.
#pragma once

#include "norm/arguments.h"
#include "tile/global_access.h"
#include "tile/numeric.h"
#include "tile/row_reduction.h"

namespace kdx::norm {

template <Use kUse>
KDX_DEVICE bool in_use(const void* tensor) {
  return kUse == Use::kAlways || (kUse == Use::kOptional && tensor);
}

// Exact for equal values of any size. kCount is a power of two.
template <int kCount>
KDX_DEVICE float mean_of(const float* values) {
  if constexpr (kCount == 1) {
    return values[0];
  } else {
    const float left = mean_of<kCount / 2>(values);
    return fused_multiply_add(mean_of<kCount / 2>(values + kCount / 2) - left, 0.5f, left);
  }
}

// Where one row of each matrix starts. A row past the last is read as the last, and not written.
template <class I>
struct Row {
  const typename I::X *x, *residual;
  typename I::X* residual_out;
  typename I::Y* y;
  bool exists;

  KDX_DEVICE Row(const Arguments& args, int index) : exists(index < args.m) {
    u32 group = least(index, args.m - 1);
    const u32 row = args.rows_a_group.split(group);
    const auto offset = [&](const Matrix& matrix) {
      return group * matrix.group_stride + row * matrix.row_stride;
    };
    x = static_cast<typename I::X*>(args.x.data) + offset(args.x);
    residual = static_cast<typename I::X*>(args.residual.data) + offset(args.residual);
    residual_out = static_cast<typename I::X*>(args.residual_out.data) + offset(args.residual_out);
    y = static_cast<typename I::Y*>(args.y.data) + offset(args.y);
  }
};

// kCount runs of kWidth columns, kHop apart. A run lies wholly before `end` or is left out.
template <class I, int kWidth, int kCount, int kHop>
class Runs {
  using X = typename I::X;
  static constexpr bool kUnaligned = I::kUnaligned && kWidth > 1;

 public:
  // Issues the loads from memory, and waits for none of them.
  KDX_DEVICE void fetch(const Arguments& args, const Row<I>& row, int first, int end) {
    first_ = first;
    end_ = end;
    fetch(x_, row.x, args.x.step, true);
    fetch(residual_, row.residual, args.residual.step, in_use<I::kResidual>(args.residual.data));
  }

  // Makes the values x + x_bias + residual.
  KDX_DEVICE void add_up(const Arguments& args) {
    // A run at a time, so that each frees its registers before the next needs more.
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
#pragma unroll
      for (int e = 0; e < kWidth; ++e) values_[i][e] = widen(x_[i].get(e));
      if (in_use<I::kXBias>(args.x_bias.data) && has(i)) {
        add(i, read(static_cast<const typename I::XBias*>(args.x_bias.data), i, args.x_bias.step));
      }
      if (in_use<I::kResidual>(args.residual.data)) add(i, residual_[i]);
    }
  }

  KDX_DEVICE void store_sum(const Arguments& args, const Row<I>& row) const {
    if (!in_use<I::kResidualOut>(args.residual_out.data) || !row.exists) return;
    each_run([&](int i) {
      X* destination = at(row.residual_out, i, args.residual_out.step);
      const auto run = narrow_all<X, kWidth>(values_[i]);
      // The runs are placed to suit y, and this tensor's rows may start elsewhere in a vector.
      if (!kUnaligned || is_aligned<Pack<X, kWidth>>(destination))
        return store_whole(destination, run);
#pragma unroll
      for (int e = 0; e < kWidth; ++e) destination[e] = run.get(e);
    });
  }

  // One sweep, about the mean of the first few values. That pivot is near enough to the thread's
  // own mean that little cancels.
  KDX_DEVICE Moments moments() const {
    const float pivot = mean_of<least(kWidth, 4)>(values_[0]);
    float count = 0, differences = 0, squares = 0;
    each_run([&](int i) {
      // -0 + x is x, so the first additions cost nothing.
      float run_differences = -0.0f, run_squares = -0.0f;
#pragma unroll
      for (int e = 0; e < kWidth; ++e) {
        const float difference = values_[i][e] - pivot;
        run_differences += difference;
        run_squares += difference * difference;
      }
      count += kWidth, differences += run_differences, squares += run_squares;
    });
    const Mean mean = Mean::of(count, pivot, differences);
    return {mean, squares - differences * mean.offset};
  }
  KDX_DEVICE Total squares_about(float center) const {
    float sum = 0;
    each_run([&](int i) {
      float squares = 0;
#pragma unroll
      for (int e = 0; e < kWidth; ++e)
        squares += (values_[i][e] - center) * (values_[i][e] - center);
      sum += squares;
    });
    return {sum};
  }
  KDX_DEVICE Largest largest() const {
    Largest found{};
    each_run([&](int i) {
#pragma unroll
      for (int e = 0; e < kWidth; ++e) found.merge({bit_cast<u32>(magnitude_of(values_[i][e]))});
    });
    return found;
  }

  KDX_DEVICE void standardize(Mean mean, float inv_std) {
    const float center = mean.rounded(), correction = -mean.minus(center) * inv_std;
    each_value([&](int, int, float& s) {
      s = I::kCentered ? fused_multiply_add(s - center, inv_std, correction) : s * inv_std;
    });
  }

  KDX_DEVICE void apply_weights(const Arguments& args) {
    const auto multiply = [](float z, float weight) { return z * weight; };
    if (args.gamma.data) combine<typename I::Gamma>(args.gamma, multiply);
    if constexpr (I::kCentered) {
      if (args.beta.data)
        combine<typename I::Beta>(args.beta, [](float z, float beta) { return z + beta; });
    }
    if (in_use<I::kSmoothScale>(args.smooth_scale.data))
      combine<typename I::SmoothScale>(args.smooth_scale, multiply);
  }

  template <class Scale>
  KDX_DEVICE void store(const Arguments& args, const Row<I>& row, Scale scale) {
    if (!row.exists) return;
    each_value([&](int, int, float& z) { z = scale(z); });
    each_run([&](int i) {
      store_whole(at(row.y, i, args.y.step), narrow_all<typename I::Y, kWidth>(values_[i]));
    });
  }

 private:
  KDX_DEVICE bool has(int i) const { return !I::kPadN || first_ + i * kHop < end_; }

  template <class T>
  KDX_DEVICE void add(int i, Pack<T, kWidth> run) {
#pragma unroll
    for (int e = 0; e < kWidth; ++e) values_[i][e] += widen(run.get(e));
  }
  template <class Visit>
  KDX_DEVICE void each_run(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (has(i)) visit(i);
    }
  }
  template <class Visit>
  KDX_DEVICE void each_value(Visit visit) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
#pragma unroll
      for (int e = 0; e < kWidth; ++e) visit(i, e, values_[i][e]);
    }
  }

  template <class T>
  KDX_DEVICE T* at(T* row, int i, i64 step) const {
    return I::kVector == 1 ? row + (first_ + i * kHop) * step : row + first_ + i * kHop;
  }
  template <class T>
  KDX_DEVICE Pack<T, kWidth> read(const T* row, int i, i64 step) const {
    Pack<T, kWidth> run[1];
    if constexpr (kUnaligned) {
      load_unaligned(run, at(row, i, step), [](int) { return 0; });
    } else {
      run[0] = Pack<T, kWidth>::load(at(row, i, step));
    }
    return run[0];
  }

  KDX_DEVICE void fetch(Pack<X, kWidth> (&runs)[kCount], const X* row, i64 step,
                        bool wanted) const {
    using Run = Pack<X, kWidth>;
#pragma unroll
    for (int i = 0; i < kCount; ++i) runs[i] = {};
    if (!wanted) return;
    // An unaligned row usually starts where y's does within a vector, and then needs no shifting.
    if (kUnaligned && !is_aligned<Run>(at(row, 0, step))) {
      each_run([&](int i) { runs[i] = read(row, i, step); });
    } else {
      each_run([&](int i) {
        runs[i] = I::kTwoPass ? Run::load(at(row, i, step)) : load_once<Run>(at(row, i, step));
      });
    }
  }

  template <class T, class Combine>
  KDX_DEVICE void combine(const Weights& weights, Combine with) {
    const T* data = static_cast<const T*>(weights.data);
    Pack<T, kWidth> runs[kCount] = {};
    if constexpr (kUnaligned) {
      // A branch around each load would make it wait for the one before, so a run that is left
      // out reads the first run's weights instead.
      if (!has(0)) return;
      load_unaligned(runs, data + first_, [&](int i) { return has(i) ? i * kHop : 0; });
    } else {
      each_run([&](int i) { runs[i] = read(data, i, weights.step); });
    }
    each_value([&](int i, int e, float& value) { value = with(value, widen(runs[i].get(e))); });
  }

  Pack<X, kWidth> x_[kCount], residual_[kCount];
  float values_[kCount][kWidth];
  int first_, end_;
};

}  // namespace kdx::norm
