// Narrow floats in integer arithmetic, for hardware that has no conversion instruction.
#pragma once

#include "tile/types.h"

namespace kdx {

// The magnitude of a float with kMantissa stored bits and exponent bias kBias. The sign, infinity
// and NaN differ from format to format, and are the caller's business.
template <int kMantissa, int kBias>
struct Minifloat {
  static constexpr int kDropped = 23 - kMantissa;
  static constexpr u32 kRebias = u32(127 - kBias) << 23;
  // A float whose last place is the format's smallest subnormal, so that adding it rounds.
  static constexpr u32 kSubnormalAnchor = kRebias + (u32(kDropped + 1) << 23);

  // Rounds a finite, non-negative value to nearest even.
  static KDX_DEVICE u32 encode(float magnitude) {
    const u32 bits = bit_cast<u32>(magnitude);
    if (bits < kRebias + (1u << 23)) {
      return bit_cast<u32>(magnitude + bit_cast<float>(kSubnormalAnchor)) - kSubnormalAnchor;
    }
    return (bits - kRebias + (1u << (kDropped - 1)) - 1 + (bits >> kDropped & 1)) >> kDropped;
  }
  static KDX_DEVICE float decode(u32 code) {
    if (code >> kMantissa) return bit_cast<float>((code << kDropped) + kRebias);
    return bit_cast<float>(kSubnormalAnchor + code) - bit_cast<float>(kSubnormalAnchor);
  }
};

KDX_DEVICE u32 sign_of(float x) { return bit_cast<u32>(x) >> 31; }
KDX_DEVICE float magnitude_of(float x) { return bit_cast<float>(bit_cast<u32>(x) & 0x7fffffff); }
KDX_DEVICE float with_sign(float magnitude, u32 sign) {
  return bit_cast<float>(bit_cast<u32>(magnitude) | sign << 31);
}

// Each leaves the bf16 in the upper half of a word. The first may make a number of a NaN whose
// lower half is not zero.
KDX_DEVICE u32 round_number_to_bf16(float x) {
  const u32 bits = bit_cast<u32>(x);
  return bits + 0x7fff + (bits >> 16 & 1);
}
KDX_DEVICE u32 round_to_bf16(float x) { return x != x ? 0x7fff0000 : round_number_to_bf16(x); }

KDX_DEVICE bf16 encode_bf16(float x) { return {u16(round_to_bf16(x) >> 16)}; }
KDX_DEVICE fp8 encode_fp8(float x) {
  if (x != x) return {0x7f};
  return {u8(sign_of(x) << 7 | Minifloat<3, 7>::encode(least(magnitude_of(x), 448.0f)))};
}
// This format has no negative zero: that code is its NaN.
KDX_DEVICE fp8_fnuz encode_fp8_fnuz(float x) {
  if (x != x) return {0x80};
  const u32 code = Minifloat<3, 8>::encode(least(magnitude_of(x), 240.0f));
  return {u8(code ? sign_of(x) << 7 | code : 0)};
}
KDX_DEVICE bf8 encode_bf8(float x) {
  if (x != x) return {0x7f};
  return {u8(sign_of(x) << 7 | Minifloat<2, 15>::encode(least(magnitude_of(x), 57344.0f)))};
}
KDX_DEVICE bf8_fnuz encode_bf8_fnuz(float x) {
  if (x != x) return {0x80};
  const u32 code = Minifloat<2, 16>::encode(least(magnitude_of(x), 57344.0f));
  return {u8(code ? sign_of(x) << 7 | code : 0)};
}
KDX_DEVICE f16 encode_f16(float x) {
  if (x != x) return {0x7fff};
  return {u16(sign_of(x) << 15 | Minifloat<10, 15>::encode(least(magnitude_of(x), 65536.0f)))};
}

KDX_DEVICE float decode(bf16 x) { return bit_cast<float>(u32(x.bits) << 16); }
KDX_DEVICE float decode(fp8 x) {
  if ((x.bits & 0x7f) == 0x7f) return bit_cast<float>(0x7fc00000u);
  return with_sign(Minifloat<3, 7>::decode(x.bits & 0x7f), x.bits >> 7);
}
KDX_DEVICE float decode(fp8_fnuz x) {
  if (x.bits == 0x80) return bit_cast<float>(0x7fc00000u);
  return with_sign(Minifloat<3, 8>::decode(x.bits & 0x7f), x.bits >> 7);
}
KDX_DEVICE float decode(f16 x) {
  const u32 code = x.bits & 0x7fff;
  const float magnitude =
      code >= 0x7c00 ? bit_cast<float>(0x7f800000u | code << 13) : Minifloat<10, 15>::decode(code);
  return with_sign(magnitude, x.bits >> 15);
}
KDX_DEVICE float decode(bf8 x) { return decode(f16{u16(x.bits << 8)}); }
KDX_DEVICE float decode(bf8_fnuz x) {
  if (x.bits == 0x80) return bit_cast<float>(0x7fc00000u);
  return with_sign(Minifloat<2, 16>::decode(x.bits & 0x7f), x.bits >> 7);
}

}  // namespace kdx
