// The named elementwise functors. Each is followed by an activation.
#pragma once

#include "tile/numeric.h"

namespace kdx::pipeline {

struct Scalars {
  float alpha, beta;
};

// A functor sees a value, and that element of each of the `count` D tensors. V is float, or double
// on the way to an int32 result.
struct PassThrough {
  template <class V>
  static KDX_DEVICE V apply(V x, const V*, int, Scalars) {
    return x;
  }
};

struct Scale {
  template <class V>
  static KDX_DEVICE V apply(V x, const V*, int, Scalars by) {
    return by.alpha * x;
  }
};

struct Add {
  template <class V>
  static KDX_DEVICE V apply(V x, const V* ds, int count, Scalars) {
    for (int i = 0; i < count; ++i) x += ds[i];
    return x;
  }
};

struct Multiply {
  template <class V>
  static KDX_DEVICE V apply(V x, const V* ds, int count, Scalars) {
    for (int i = 0; i < count; ++i) x *= ds[i];
    return x;
  }
};

struct Bilinear {
  template <class V>
  static KDX_DEVICE V apply(V x, const V* ds, int count, Scalars by) {
    return by.alpha * x + by.beta * Add::apply(V(0), ds, count, by);
  }
};

// A project's own functor works in f32 only.
template <class Functor>
constexpr bool kTakesDoubles =
    kSame<Functor, PassThrough> || kSame<Functor, Scale> || kSame<Functor, Add> ||
    kSame<Functor, Multiply> || kSame<Functor, Bilinear>;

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
      values[i] = Functor::apply(widen(run.get(i)), values, 0, {alpha, 0});
    activate(values, kActivation);
    return narrow_all<T, N>(values);
  }
};

}  // namespace kdx::pipeline
