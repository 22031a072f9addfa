// A thread's share of a row, held in registers as f32: loading it, summing it, and storing it.
#pragma once

#include "norm/arguments.h"
#include "norm/columns.h"
#include "tile/quantize.h"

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
  using Residual = typename I::Residual;
  const typename I::X* x;
  const Residual* residual;
  Residual* residual_out;
  typename I::X* unquantized;
  typename I::Y* y;
  typename I::YScale* span_scales;
  bool exists;

  KDX_DEVICE Row(const Arguments& args, int index) : exists(I::kTileM == 1 || index < args.m) {
    u32 group = exists ? index : args.m - 1;
    const u32 row = args.rows_a_group.split(group);
    const auto offset = [&](const Matrix& matrix) {
      return group * matrix.group_stride + row * matrix.row_stride;
    };
    x = static_cast<typename I::X*>(args.x.data) + offset(args.x);
    const auto of_residual = [&](const Matrix& matrix) {
      if constexpr (kSame<Residual, AnyFloat>) {
        const i64 bytes = offset(matrix) * (args.residual_type == DataType::kF32 ? 4 : 2);
        return reinterpret_cast<AnyFloat*>(static_cast<char*>(matrix.data) + bytes);
      } else {
        return static_cast<Residual*>(matrix.data) + offset(matrix);
      }
    };
    residual = of_residual(args.residual);
    residual_out = of_residual(args.residual_out);
    y = static_cast<typename I::Y*>(args.y.data) + offset(args.y);
    unquantized = static_cast<typename I::X*>(args.unquantized.data) + offset(args.unquantized);
    span_scales =
        static_cast<typename I::YScale*>(args.span_scales.data) + offset(args.span_scales);
  }
};

// The values of a thread's Columns, in f32.
template <class I, int kWidth, int kCount, int kStride>
class Fragment {
  using X = typename I::X;
  using Residual = typename I::Residual;
  using Mine = Columns<I, kWidth, kCount, kStride>;
  template <class T>
  using Vectors = Pack<T, kWidth>[kCount];

  // The weights are loaded with x, so that a row waits for memory once and not twice. That takes
  // registers. On NVIDIA only a few can be spared, as more resident blocks gain more.
  static constexpr int kBytesAColumn =
      most<int>(4, sizeof(X) + sizeof(Residual)) + sizeof(typename I::Gamma) +
      I::kCentered * sizeof(typename I::Beta) +
      (I::kSmoothScale != Use::kNever) * sizeof(typename I::SmoothScale);
  // A block of more than 512 threads has only 128 registers for each.
  static constexpr int kRegistersToSpend = !I::kAmd            ? 24 * !I::kUnaligned
                                           : I::kThreads > 512 ? 56
                                                               : 96;
  static constexpr bool kEarlyWeights =
      !I::kTwoPass && I::kVector > 1 && kWidth * kCount * kBytesAColumn <= 4 * kRegistersToSpend;

 public:
  // Issues the loads from memory, and waits for none of them.
  KDX_DEVICE void fetch(const Arguments& args, const Row<I>& row, int first, int end) {
    columns_ = {first, end};
    columns_.load_row(x_, row.x, args.x.step, true);
    const bool has_residual = in_use<I::kResidual>(args.residual.data);
    if constexpr (kSame<Residual, AnyFloat>) {
      columns_.load_widened(residual_, has_residual ? row.residual : nullptr, args.residual.step,
                            args.residual_type);
    } else {
      columns_.load_row(residual_, row.residual, args.residual.step, has_residual);
    }
    if constexpr (kEarlyWeights) {
      load(gamma_, args.gamma);
      if constexpr (I::kCentered) load(beta_, args.beta);
      if constexpr (I::kSmoothScale != Use::kNever) load(smooth_scale_, args.smooth_scale);
      schedule_boundary();
    }
  }

  // Makes the values x + x_bias + residual.
  KDX_DEVICE void add_up(const Arguments& args) {
    const auto* bias = static_cast<const typename I::XBias*>(args.x_bias.data);
    const bool has_bias = in_use<I::kXBias>(bias),
               has_residual = in_use<I::kResidual>(args.residual.data);
    if constexpr (Mine::kBuffered && kEarlyWeights) {
      each_value([&](int i, int e, float& s) { s = widen(x_[i].get(e)); });
      const auto plus = [](float a, float b) { return a + b; };
      if (has_bias) {
        Vectors<typename I::XBias> biases;
        load(biases, args.x_bias);
        combine(biases, plus);
      }
      if (has_residual) combine(residual_, plus);
    } else {
      // A vector at a time, so that each frees its registers before the next needs more.
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
#pragma unroll
        for (int e = 0; e < kWidth; ++e) values_[i][e] = widen(x_[i].get(e));
        if (has_bias && columns_.has(i)) add(i, columns_.load(bias, args.x_bias.step, i));
        // Without buffers an absent residual is zeros, and adding those is cheaper than a branch.
        if (Mine::kBuffered ? has_residual : I::kResidual != Use::kNever) add(i, residual_[i]);
      }
    }
  }

  KDX_DEVICE void store_sum(const Arguments& args, const Row<I>& row) const {
    if (!in_use<I::kResidualOut>(args.residual_out.data) || !row.exists) return;
    const i64 step = args.residual_out.step;
    if constexpr (!kSame<Residual, AnyFloat>) {
      store_as(row.residual_out, step);
    } else if (args.residual_type == DataType::kF32) {
      store_as(reinterpret_cast<f32*>(row.residual_out), step);
    } else if (args.residual_type == DataType::kF16) {
      store_as(reinterpret_cast<f16*>(row.residual_out), step);
    } else {
      store_as(reinterpret_cast<bf16*>(row.residual_out), step);
    }
  }

  // One sweep, about the mean of the first few values. That pivot is near enough to the thread's
  // own mean that little cancels.
  KDX_DEVICE Moments moments() const {
    const float pivot = mean_of<least(kWidth, 4)>(values_[0]);
    float count = 0, differences = 0, squares = 0;
    columns_.each([&](int i) {
      // -0 + x is x, so the first additions cost nothing.
      float own_differences = -0.0f, own_squares = -0.0f;
#pragma unroll
      for (int e = 0; e < kWidth; ++e) {
        const float difference = values_[i][e] - pivot;
        own_differences += difference;
        own_squares = fused_multiply_add(difference, difference, own_squares);
      }
      count += kWidth, differences += own_differences, squares += own_squares;
    });
    const Mean mean = Mean::of(count, pivot, differences);
    return {mean, squares - differences * mean.offset};
  }
  KDX_DEVICE Total squares_about(float center) const {
    float sum = 0;
    each_nonzero([&](int i) {
      float squares = 0;
#pragma unroll
      for (int e = 0; e < kWidth; ++e)
        squares = fused_multiply_add(values_[i][e] - center, values_[i][e] - center, squares);
      sum += squares;
    });
    return {sum};
  }
  KDX_DEVICE Largest largest() const {
    Largest found{};
    each_nonzero([&](int i) {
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

  // A row that is read twice comes here twice, and `is_last` the second time.
  KDX_DEVICE void apply_weights(const Arguments& args, const Row<I>& row, bool is_last) {
    const auto multiply = [](float z, float weight) { return z * weight; };
    if (args.gamma.data) {
      apply(gamma_, args.gamma, args.gamma_type, [&](float z, float gamma) {
        return z * (I::kGammaOffset ? gamma + args.gamma_offset : gamma);
      });
    }
    if constexpr (I::kCentered) {
      if (args.beta.data)
        apply(beta_, args.beta, args.beta_type, [](float z, float beta) { return z + beta; });
    }
    if constexpr (I::kQuantOptions) {
      if (is_last && args.unquantized.data && row.exists)
        store_as(row.unquantized, args.unquantized.step);
    }
    if (in_use<I::kSmoothScale>(args.smooth_scale.data))
      apply(smooth_scale_, args.smooth_scale, DataType::kNone, multiply);
  }

  // Divides each kSpan columns by their scale, and stores that. A span lies in neighbouring lanes
  // of one wave, and where those are too few, in consecutive vectors of each. All lanes take part.
  template <int kSpan>
  KDX_DEVICE void divide_spans(const Arguments& args, const Row<I>& row) {
    constexpr int kLanes = least(kSpan / kWidth, I::kLanesN), kVectors = kSpan / (kLanes * kWidth);
#pragma unroll
    for (int first = 0; first < kCount; first += kVectors) {
      Largest mine{};
#pragma unroll
      for (int i = first; i < least(first + kVectors, kCount); ++i) {
        if (columns_.has(i)) mine.merge(largest_in(values_[i]));
      }
      const float scale = quant_scale<typename I::Y, true>(Largest::combine<kLanes>(mine));
      const float reciprocal = fast_reciprocal(scale);
#pragma unroll
      for (int i = first; i < least(first + kVectors, kCount); ++i) {
#pragma unroll
        for (float& u : values_[i]) u = I::kFastDivision ? u * reciprocal : u / scale;
      }
      const u32 column = columns_.first + first * kStride;
      if (row.exists && columns_.has(first) && column % kSpan == 0)
        row.span_scales[column / kSpan * args.span_scales.step] = narrow<typename I::YScale>(scale);
    }
  }

  template <class Scale>
  KDX_DEVICE void store(const Arguments& args, const Row<I>& row, Scale scale) {
    if (!row.exists) return;
    each_value([&](int, int, float& z) { z = scale(z); });
    columns_.template store<true>(row.y, args.y.step,
                                  [&](int i) { return narrowed<typename I::Y>(i); });
  }

 private:
  template <class T>
  KDX_DEVICE void store_as(T* row, i64 step) const {
    columns_.template store<false>(row, step, [&](int i) { return narrowed<T>(i); });
  }
  template <class T>
  KDX_DEVICE void add(int i, Pack<T, kWidth> vector) {
#pragma unroll
    for (int e = 0; e < kWidth; ++e) values_[i][e] += widen(vector.get(e));
  }
  template <class Visit>
  KDX_DEVICE void each_value(Visit visit) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
#pragma unroll
      for (int e = 0; e < kWidth; ++e) visit(i, e, values_[i][e]);
    }
  }
  // In an RMSNorm absent vectors stay zeros, where buffers have given zeros for their weights too.
  template <class Visit>
  KDX_DEVICE void each_nonzero(Visit visit) const {
    if constexpr (I::kCentered || !Mine::kBuffered) return columns_.each(visit);
#pragma unroll
    for (int i = 0; i < kCount; ++i) visit(i);
  }

  template <class T>
  KDX_DEVICE void load(Vectors<T>& vectors, const Weights& weights,
                       DataType type = DataType::kNone) const {
    if constexpr (kSame<T, AnyFloat>) {
      columns_.load_widened(vectors, weights.data, weights.step, type);
    } else {
      columns_.load_weights(vectors, static_cast<const T*>(weights.data), weights.step);
    }
  }
  template <class T, class Combine>
  KDX_DEVICE void apply(Vectors<T>& vectors, const Weights& weights, DataType type, Combine with) {
    if constexpr (!kEarlyWeights) load(vectors, weights, type);
    combine(vectors, with);
  }
  template <class T, class Combine>
  KDX_DEVICE void combine(const Vectors<T>& vectors, Combine with) {
    each_value([&](int i, int e, float& value) { value = with(value, widen(vectors[i].get(e))); });
  }

  template <class T>
  KDX_DEVICE Pack<T, kWidth> narrowed(int i) const {
    constexpr bool kFromBf16 = kSame<X, bf16> && kSame<Residual, bf16> &&
                               kSame<typename I::XBias, bf16> && kSame<typename I::Gamma, bf16> &&
                               kSame<typename I::Beta, bf16>;
    if constexpr (kFromBf16 && kSame<T, bf16>) return narrow_from_bf16<kWidth>(values_[i]);
    return narrow_all<T, kWidth>(values_[i]);
  }

  Mine columns_;
  Vectors<X> x_;
  Vectors<Residual> residual_;
  Vectors<typename I::Gamma> gamma_;
  Vectors<typename I::Beta> beta_;
  Vectors<typename I::SmoothScale> smooth_scale_;
  float values_[kCount][kWidth];
};

}  // namespace kdx::norm
