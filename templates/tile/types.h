// Scalar types and integer helpers, shared by kernels and their host-side launchers.
#pragma once

#include "generated/codes.h"

#ifndef KDX_DEVICE
#define KDX_DEVICE inline
#endif

namespace kdx {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long;
using i64 = long;

// Data types are spelled as manifests spell them. The narrow floats are only bits: arithmetic on
// them goes through tile/numeric.h, so that every target rounds alike.
using f32 = float;
using int8 = signed char;
using int32 = int;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct fp8 {
  u8 bits;
};
struct fp8_fnuz {
  u8 bits;
};
struct bf8 {
  u8 bits;
};
struct bf8_fnuz {
  u8 bits;
};
// A power of two, as the exponent of an f32.
struct e8m0 {
  u8 bits;
};
// These lie two to a byte. An int4 is unsigned: its group has a zero point.
struct int4 {
  u8 bits;
};
struct fp4 {
  u8 bits;
};

// An operand's block scales: one for each kLines x kDepth of it, where a line is a row of A or a
// column of B, and depth runs along K. kType is kNone if each call gives the type.
template <DataType kScaleType, int kBlockLines, int kBlockDepth>
struct ScaleFormat {
  static constexpr DataType kType = kScaleType;
  static constexpr int kLines = kBlockLines, kDepth = kBlockDepth;
};

// An element's width. A type narrower than a byte specialises this, so sizes of data come from the
// two functions below, and not from sizeof.
template <class T>
constexpr int kBitsOf = 8 * sizeof(T);
template <>
inline constexpr int kBitsOf<int4> = 4;
template <>
inline constexpr int kBitsOf<fp4> = 4;

// The bytes that so many packed elements take, rounded up.
template <class T, class Count>
KDX_DEVICE constexpr Count bytes_of(Count count) {
  return kBitsOf<T> % 8 ? (count * kBitsOf<T> + 7) / 8 : count * (kBitsOf<T> / 8);
}
// The elements that fit in so many bytes.
template <class T, class Count>
KDX_DEVICE constexpr Count elements_in(Count bytes) {
  return kBitsOf<T> % 8 ? bytes * 8 / kBitsOf<T> : bytes / ((kBitsOf<T> + 7) / 8);
}

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <bool kFirst, class A, class B>
struct Chooser {
  using Type = A;
};
template <class A, class B>
struct Chooser<false, A, B> {
  using Type = B;
};
template <bool kFirst, class A, class B>
using Choose = typename Chooser<kFirst, A, B>::Type;

template <class T>
KDX_DEVICE constexpr T least(T a, T b) {
  return b < a ? b : a;
}
template <class T>
KDX_DEVICE constexpr T most(T a, T b) {
  return a < b ? b : a;
}
template <class T>
KDX_DEVICE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}
// The largest power of two that divides n.
KDX_DEVICE constexpr int power_of_two_in(int n) { return n & -n; }

// Division by a run-time constant as one multiplication. Exact for dividends below 2^31.
struct Divisor {
  u32 value, magic, shift;

  static KDX_DEVICE Divisor of(u32 value) {
    u32 shift = 31;
    while ((u64(1) << (shift - 31)) < value) ++shift;
    return {value, u32(((u64(1) << shift) + value - 1) / value), shift};
  }
  KDX_DEVICE u32 quotient(u32 n) const { return u32(u64(n) * magic >> shift); }
  // Returns n % value, and leaves n / value in n.
  KDX_DEVICE u32 split(u32& n) const {
    const u32 whole = n;
    n = quotient(n);
    return whole - n * value;
  }
};

}  // namespace kdx
