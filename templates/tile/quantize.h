// Quantisation to 8 bits: a span of values shares the scale max|x| / QMAX, and stores x / scale.
// pipeline/quantization.py has the same in NumPy.
#pragma once

#include "tile/numeric.h"
#include "tile/row_reduction.h"

namespace kdx {

// The largest value that quantising to Y gives.
template <class Y>
constexpr float kQuantMax = kSame<Y, int8>  ? 127
                            : kSame<Y, fp8> ? 448
                                            : 240;

// Divides many values by one. Each takes a multiplication and one correction, which makes the
// quotient exact where it is a float. So a tie between two 8-bit values rounds as x / scale does.
struct Quotient {
  float by, reciprocal;

  static KDX_DEVICE Quotient of(float by) { return {by, fast_reciprocal(by)}; }
  // An infinity gives a NaN.
  KDX_DEVICE float of_finite(float x) const {
    const float guess = x * reciprocal;
    return fused_multiply_add(fused_multiply_add(guess, by, -x), -reciprocal, guess);
  }
  KDX_DEVICE float operator()(float x) const {
    const float corrected = of_finite(x);
    return corrected != corrected ? x * reciprocal : corrected;
  }
};

template <int N>
KDX_DEVICE Largest largest_in(const float (&x)[N]) {
  Largest largest{};
#pragma unroll
  for (int i = 0; i < N; ++i) largest.merge({bit_cast<u32>(x[i]) & 0x7fffffff});
  return largest;
}

// The scale of a span whose largest magnitude is that: 1 for zeros, and NaN if it holds a NaN. It
// is never below the smallest normal number, whose reciprocal is finite. With kFinite, which
// is a little quicker, an infinity gives NaN too.
template <class Y, bool kFinite = false>
KDX_DEVICE float quant_scale(Largest largest) {
  const Quotient by_qmax{kQuantMax<Y>, 1 / kQuantMax<Y>};
  const float x = bit_cast<float>(largest.bits);
  return largest.bits ? most(kFinite ? by_qmax.of_finite(x) : by_qmax(x), 0x1p-126f) : 1.0f;
}

// The scale of kSpan columns that neighbouring lanes hold, N each. Every lane must take part.
template <class Y, int kSpan, int N>
KDX_DEVICE float span_scale(const float (&x)[N]) {
  static_assert(kSpan % N == 0 && kSpan / N <= kWaveSize);
  return quant_scale<Y>(Largest::combine<kSpan / N>(largest_in(x)));
}

// MXFP4's scale: max|x| / 6, rounded up to a power of two, so that no value saturates. It is NaN
// for a span that is not finite, and otherwise as quant_scale is.
KDX_DEVICE e8m0 mxfp4_scale(Largest largest) {
  const int exponent = int((largest.bits + 0x3fffff) >> 23) - 2;
  return {u8(largest.bits >= 0x7f800000 ? 255 : largest.bits ? most(exponent, 1) : 127)};
}

// The nibble of x / scale. Beside a scale of NaN it is 0.
KDX_DEVICE u32 encode_fp4(float x, e8m0 scale) {
  const float magnitude = magnitude_of(x) * bit_cast<float>(u32(254 - scale.bits) << 23);
  return scale.bits == 255 ? 0 : sign_of(x) << 3 | Minifloat<1, 1>::encode(magnitude);
}

template <int N>
KDX_DEVICE void divide_all(float (&x)[N], float scale) {
  const Quotient quotient = Quotient::of(scale);
#pragma unroll
  for (int i = 0; i < N; ++i) x[i] = quotient(x[i]);
}

}  // namespace kdx
