// The usual functions of an f32, for every argument: subnormals, infinities and NaN included.
// Each is within 2 ulps of the exact value, and sin and cos within 3.
//
// They stand in a namespace of their own because nvcc declares exp, sin and the rest globally.
#pragma once

#include "tile/types.h"

namespace kdx::math {

namespace detail {

constexpr u32 kSign = 0x80000000, kInfinity = 0x7f800000, kNan = 0x7fc00000;
constexpr float kSmallestNormal = 0x1p-126f;
// Each constant is a sum of floats, so that subtracting a multiple of it loses no accuracy.
constexpr float kLn2 = 0x1.62e43p-1f, kLn2Rest = -0x1.05c61p-29f;
constexpr float kHalfPi = 0x1.921fb6p0f, kHalfPiRest = -0x1.777a5cp-25f,
                kHalfPiLast = -0x1.ee59dap-50f;

// first + x * (second + x * ...)
template <class... Rest>
KDX_DEVICE float polynomial(float x, float first, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return first;
  } else {
    return fused_multiply_add(polynomial(x, rest...), x, first);
  }
}

KDX_DEVICE float power_of_two(int exponent) { return bit_cast<float>(u32(exponent + 127) << 23); }

// The integer nearest to x * factor, which must be below 2^22. Adding 1.5 * 2^23 rounds to a whole
// number and leaves it in the low bits.
struct Nearest {
  float value;
  int integer;

  KDX_DEVICE Nearest(float x, float factor) {
    constexpr float kShift = 0x1.8p23f;
    const float shifted = fused_multiply_add(x, factor, kShift);
    value = shifted - kShift;
    integer = int(bit_cast<u32>(shifted) - bit_cast<u32>(kShift));
  }
};

// exp(x) is 2^exponent * (1 + excess).
struct Exponential {
  int exponent;
  float excess;

  KDX_DEVICE explicit Exponential(float x) {
    const Nearest n(x, 1 / kLn2);
    const float r = fused_multiply_add(n.value, -kLn2Rest, fused_multiply_add(n.value, -kLn2, x));
    const float taylor =
        polynomial(r, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040);
    exponent = n.integer;
    excess = fused_multiply_add(r * r, taylor, r);
  }
};

// quadrant * pi/2 + rest, where |rest| is about pi/4 at most.
struct Angle {
  u32 quadrant;
  float rest;
};

// Payne and Hanek's reduction, for x of 2^20 or more: its mantissa times those 96 bits of 2/pi that
// reach the quadrant and the fraction.
KDX_DEVICE Angle reduce_large(float x) {
  constexpr u32 kTwoOverPi[] = {0,          0xa2f9836e, 0x4e441529, 0xfc2757d1,
                                0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab};
  const u32 bits = bit_cast<u32>(x), mantissa = (bits & 0x7fffff) | 0x800000;
  const u32 first_bit = (bits >> 23) - 120;
  u64 product = 0;
#pragma unroll
  for (int word = 2; word >= 0; --word) {
    // Chosen by comparisons: an array with a run-time index would live in scratch memory.
    u64 pair = 0;
#pragma unroll
    for (u32 i = 0; i < 5; ++i) {
      if (first_bit / 32 == i) pair = u64(kTwoOverPi[i + word]) << 32 | kTwoOverPi[i + word + 1];
    }
    const u64 part = (pair << first_bit % 32 >> 32) * mantissa;
    product += word == 2 ? part >> 32 : word == 1 ? part : part << 32;
  }
  const u64 quadrant = (product + (u64(1) << 61)) >> 62;
  const float turn = float(i64(product - (quadrant << 62))) * 0x1p-62f;
  // x - x is NaN for an infinity or a NaN.
  return {u32(quadrant), fused_multiply_add(turn, kHalfPi, turn * kHalfPiRest) + (x - x)};
}

// For x >= 0. Cody and Waite's reduction serves the common case.
KDX_DEVICE Angle reduce(float x) {
  if (!(x <= 0x1p20f)) {
    keep_branch();
    return reduce_large(x);
  }
  const Nearest n(x, 1 / kHalfPi);
  x = fused_multiply_add(n.value, -kHalfPi, x);
  x = fused_multiply_add(n.value, -kHalfPiRest, x);
  return {u32(n.integer), fused_multiply_add(n.value, -kHalfPiLast, x)};
}

KDX_DEVICE float flip_sign(float x, u32 sign) {
  return bit_cast<float>(bit_cast<u32>(x) ^ (sign & kSign));
}

KDX_DEVICE float sine_of(Angle angle) {
  const float r = angle.rest, square = r * r;
  const float sine = fused_multiply_add(
      r * square, polynomial(square, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880), r);
  const float cosine =
      polynomial(square, 1.f, -1.f / 2, 1.f / 24, -1.f / 720, 1.f / 40320, -1.f / 3628800);
  return flip_sign(angle.quadrant & 1 ? cosine : sine, angle.quadrant << 30);
}

}  // namespace detail

KDX_DEVICE float exp(float x) {
  using namespace detail;
  // Beyond these the result is 0 or infinite. Both comparisons let a NaN through.
  const Exponential e(least(most(x, -105.0f), 89.0f));
  // Scaled in two steps, as 2^exponent itself may be out of range.
  const int half = e.exponent >> 1;
  return (1 + e.excess) * power_of_two(half) * power_of_two(e.exponent - half);
}

KDX_DEVICE float log(float x) {
  using namespace detail;
  const bool subnormal = x < kSmallestNormal;
  const u32 bits = bit_cast<u32>(subnormal ? x * 0x1p24f : x);
  // x is 2^exponent * (1 + f), with 1 + f between the square roots of 1/2 and 2.
  const int exponent = int(bits - bit_cast<u32>(0.70710678f)) >> 23;
  const float f = bit_cast<float>(bits - (u32(exponent) << 23)) - 1;
  // log(1 + f) is 2 atanh(s), and 2s is f - s * f.
  const float s = f * fast_reciprocal(2 + f), square = s * s;
  const float series = polynomial(square, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9);
  const float fraction = fused_multiply_add(s, fused_multiply_add(square, series, -f), f);
  const float n = exponent - (subnormal ? 24 : 0);
  const float result = fused_multiply_add(n, kLn2, fused_multiply_add(n, kLn2Rest, fraction));
  if (x > 0) return bits == kInfinity ? x : result;
  return bit_cast<float>(x == 0 ? kSign | kInfinity : kNan);
}

// The sine and the cosine of one x share their work.
KDX_DEVICE float sin(float x) {
  using namespace detail;
  return flip_sign(sine_of(reduce(__builtin_fabsf(x))), bit_cast<u32>(x));
}

KDX_DEVICE float cos(float x) {
  using namespace detail;
  const Angle angle = reduce(__builtin_fabsf(x));
  return sine_of({angle.quadrant + 1, angle.rest});
}

KDX_DEVICE float tanh(float x) {
  using namespace detail;
  // t / (t + 2), where t is exp(2|x|) - 1, does not cancel near 0. It rounds to 1 before 10.
  const Exponential e(2 * least(__builtin_fabsf(x), 10.0f));
  const float scale = power_of_two(e.exponent), t = fused_multiply_add(scale, e.excess, scale - 1);
  const float reciprocal = fast_reciprocal(t + 2), guess = t * reciprocal;
  const float remainder = fused_multiply_add(-guess, t, fused_multiply_add(-guess, 2.0f, t));
  return flip_sign(fused_multiply_add(remainder, reciprocal, guess), bit_cast<u32>(x));
}

// Correctly rounded.
KDX_DEVICE float sqrt(float x) { return square_root(x); }

KDX_DEVICE float rsqrt(float x) {
  // AMD's instruction reads a subnormal as 0.
  const bool subnormal = x < detail::kSmallestNormal;
  return fast_rsqrt(subnormal ? x * 0x1p24f : x) * (subnormal ? 0x1p12f : 1.0f);
}

}  // namespace kdx::math
