// The named elementwise functors, in f32. Each is followed by an activation.
#pragma once

#include "tile/numeric.h"

namespace kdx::pipeline {

struct Scalars {
  float alpha, beta;
};

// A functor sees a value, and that element of each of the `count` D tensors.
struct PassThrough {
  static KDX_DEVICE float apply(float x, const float*, int, Scalars) { return x; }
};

struct Scale {
  static KDX_DEVICE float apply(float x, const float*, int, Scalars by) { return by.alpha * x; }
};

struct Add {
  static KDX_DEVICE float apply(float x, const float* ds, int count, Scalars) {
    for (int i = 0; i < count; ++i) x += ds[i];
    return x;
  }
};

struct Multiply {
  static KDX_DEVICE float apply(float x, const float* ds, int count, Scalars) {
    for (int i = 0; i < count; ++i) x *= ds[i];
    return x;
  }
};

struct Bilinear {
  static KDX_DEVICE float apply(float x, const float* ds, int count, Scalars by) {
    return by.alpha * x + by.beta * Add::apply(0, ds, count, by);
  }
};

// What is done to each element of A or B. The result is rounded to the operand's type, for the
// matrix cores. All of these keep 0 at 0, which masked elements rely on.
template <class Functor, Activation kActivation>
struct OperandOp {
  static constexpr bool kAlters = !kSame<Functor, PassThrough> || kActivation != Activation::kNone;

  template <class T, int N>
  static KDX_DEVICE Pack<T, N> apply(Pack<T, N> run, float alpha) {
    if constexpr (!kAlters) return run;
    float values[N];
#pragma unroll
    for (int i = 0; i < N; ++i)
      values[i] = Functor::apply(widen(run.get(i)), nullptr, 0, {alpha, 0});
    activate(values, kActivation);
    return narrow_all<T, N>(values);
  }
};

}  // namespace kdx::pipeline
