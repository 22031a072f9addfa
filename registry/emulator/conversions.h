// The fp8 conversions and the median, as the ISA guides define them. They share no code with the
// kernels' own conversions, so that a kernel which forgets to clamp goes wrong here as on a card.
#pragma once

// E4M3. CDNA 3 has the FNUZ kind: bias 8, no negative zero, and 0x80 for NaN. Later GPUs have
// OCP's.
struct EmulatedFp8 {
  bool fnuz;

  float value(unsigned code) const {
    if (fnuz ? code == 0x80 : code % 128 == 127) return __builtin_nanf("");
    const int exponent = code / 8 % 16, mantissa = code % 8;
    const float steps = exponent ? (8 + mantissa) << (exponent - 1) : mantissa;
    return steps / (fnuz ? 1024 : 512) * (code < 128 ? 1 : -1);
  }

  // Rounds to nearest even. With MODE.FP16_OVFL at 0, as kernels have it, an infinity and anything
  // greater than the largest magnitude give NaN.
  unsigned code(float x) const {
    const unsigned largest = fnuz ? 127 : 126, sign = __builtin_signbit(x) ? 128 : 0;
    const double magnitude = __builtin_fabsf(x);
    if (!(magnitude <= value(largest))) return fnuz ? 128 : sign | 127;
    unsigned nearest = 0;
    for (unsigned step = 64; step; step /= 2) {
      if (nearest + step <= largest && value(nearest + step) <= magnitude) nearest += step;
    }
    if (nearest < largest) {
      const double middle = (double(value(nearest)) + value(nearest + 1)) / 2;
      nearest += magnitude > middle || (magnitude == middle && nearest % 2);
    }
    return fnuz && nearest == 0 ? 0 : sign | nearest;
  }

  int narrow_pair(float low, float high, unsigned old, bool upper_half) const {
    const unsigned pair = code(low) | code(high) << 8;
    return upper_half ? (old & 0xffff) | pair << 16 : (old & 0xffff0000) | pair;
  }
  float widen(unsigned word, int byte) const { return value(word >> 8 * byte & 0xff); }
};

// Stand in for the macros that only a source for that family defines.
constexpr int KDX_CDNA = 0, KDX_CDNA5 = 0;
#define __builtin_amdgcn_cvt_pk_fp8_f32 EmulatedFp8{KDX_CDNA == 3}.narrow_pair
#define __builtin_amdgcn_cvt_f32_fp8 EmulatedFp8{KDX_CDNA == 3}.widen

// gfx950: the two E2M1 values of a byte, times the exponent of `scale` as an E8M0, as two bf16.
inline unsigned emulated_fp4_pair(unsigned word, float scale, int byte) {
  const unsigned exponent = __builtin_bit_cast(unsigned, scale) >> 23 & 0xff;
  const float power = exponent == 255 ? __builtin_nanf("")
                      : exponent == 0 ? 0x1p-127f
                                      : __builtin_bit_cast(float, exponent << 23);
  const auto half = [&](unsigned code) {
    constexpr float kMagnitudes[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
    return __builtin_bit_cast(unsigned, kMagnitudes[code % 8] * (code & 8 ? -power : power)) >> 16;
  };
  return half(word >> 8 * byte) | half(word >> (8 * byte + 4)) << 16;
}
#define __builtin_amdgcn_cvt_scalef32_pk_bf16_fp4 emulated_fp4_pair

// With a NaN among its operands, it gives the least of the others.
inline float emulated_med3(float a, float b, float c) {
  const float low = __builtin_fminf(a, b), high = __builtin_fmaxf(a, b);
  if (a != a || b != b || c != c) return __builtin_fminf(low, c);
  return c < low ? low : c > high ? high : c;
}
#define __builtin_amdgcn_fmed3f emulated_med3
