// Widens 4-bit and 8-bit weights to f16 or bf16, in registers.
//
// A run is 32 weights that share a scale, and is widened in parts of 8. A 4-bit GEMM that keeps up
// with memory has about four instructions to spend on a weight, so each type has its own way.
#pragma once

#include "tile/numeric.h"

namespace kdx {

constexpr int kRunWeights = 32, kPartWeights = 8;

// Of values that T holds exactly.
template <class T, int N>
KDX_DEVICE Pack<T, N> narrow_exact(const float* x) {
  if constexpr (kSame<T, bf16>) {
    Pack<T, N> pack;
#pragma unroll
    for (int i = 0; i < N; i += 2)
      pack.words[i / 2] = pick_bytes<2, 3, 6, 7>(bit_cast<u32>(x[i]), bit_cast<u32>(x[i + 1]));
    return pack;
  } else {
    return narrow_all<T, N>(x);
  }
}

// On CDNA this is one instruction.
using Floats2 = Vector<float, 2>;
KDX_DEVICE Floats2 fma2(Floats2 a, Floats2 b, Floats2 c) {
#ifdef __AMDGCN__
  return __builtin_elementwise_fma(a, b, c);
#else
  return Floats2{fused_multiply_add(a[0], b[0], c[0]), fused_multiply_add(a[1], b[1], c[1])};
#endif
}

// In two registers. Broadcast from one, it would wait for any load that is bound for the next.
KDX_DEVICE Floats2 twice(float x) {
  Floats2 both{x, x};
#if defined(__AMDGCN__) && defined(KDX_CDNA)
  asm("" : "+v"(both));
#endif
  return both;
}

// Rounds to nearest even. In software that is Veltkamp's splitting, which gives NaN from 2^112 up.
template <class T>
KDX_DEVICE Pack<T, kPartWeights> narrow_weights(float (&x)[kPartWeights]) {
#ifdef KDX_SOFTWARE_BF16
  if constexpr (kSame<T, bf16>) {
#pragma unroll
    for (int i = 0; i < kPartWeights; i += 2) {
      const Floats2 own{x[i], x[i + 1]}, up{0x1p16f, 0x1p16f};
      const Floats2 high = fma2(own, -up, fma2(own, up, own));
      x[i] = high[0];
      x[i + 1] = high[1];
    }
    return narrow_exact<T, kPartWeights>(x);
  }
#endif
  return narrow_all<T, kPartWeights>(x);
}

// Two bytes of a word of fp8 as a pair of f16, each kFp8PairScale times too small.
#ifdef __CUDA_ARCH__
constexpr float kFp8PairScale = 1;
template <int kHalf>
KDX_DEVICE u32 fp8_pair(u32 word) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(word >> 16 * kHalf)));
  return pair;
}
#else
constexpr float kFp8PairScale = 256;
template <int kHalf>
KDX_DEVICE u32 fp8_pair(u32 word) {
  const u32 high = pick_bytes<0, 2 * kHalf, 0, 2 * kHalf + 1>(word, word);
  const u32 magnitudes = high >> 1 & 0x3f803f80;
  // Only a NaN carries into the exponent's top bit, which makes it f16's NaN.
  return (high & 0x80008000) | magnitudes | ((magnitudes + 0x00800080) & 0x40004000);
}
#endif

// The four values of a word of an 8-bit type, times `scale`.
template <class Q>
KDX_DEVICE void widen_word(u32 word, float scale, float* x) {
#ifdef __CUDA_ARCH__
  if constexpr (kSame<Q, int8>) {
    // The conversion instruction has a quarter of the rate of these two.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 biased = __byte_perm(word ^ 0x80808080, 0x4b000000, 0x7440 + i);
      x[i] = (bit_cast<float>(biased) - (0x1p23f + 128)) * scale;
    }
    return;
  }
#elif KDX_CDNA >= 3 || KDX_RDNA >= 4 || KDX_CDNA5
  if constexpr (kSame<Q, NativeFp8>) {
    x[0] = __builtin_amdgcn_cvt_f32_fp8(word, 0) * scale;
    x[1] = __builtin_amdgcn_cvt_f32_fp8(word, 1) * scale;
    x[2] = __builtin_amdgcn_cvt_f32_fp8(word, 2) * scale;
    x[3] = __builtin_amdgcn_cvt_f32_fp8(word, 3) * scale;
    return;
  }
#endif
  if constexpr (kSame<Q, fp8>) {
    const Pack<f16, 4> halves{{fp8_pair<0>(word), fp8_pair<1>(word)}};
#pragma unroll
    for (int i = 0; i < 4; ++i) x[i] = widen(halves.get(i)) * (kFp8PairScale * scale);
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) x[i] = widen(Pack<Q, 4>{{word}}.get(i)) * scale;
  }
}

// Gives the parts of a run of Q as T. It is made from the run's scale, as a packed row stores it.
// This one is for the 8-bit types, which without kScaled have no scale.
template <class T, class Q, bool kScaled = true>
class Dequantizer {
 public:
  KDX_DEVICE explicit Dequantizer(u32 scale) : scale_(kScaled ? bit_cast<float>(scale) : 1.0f) {}

  KDX_DEVICE Pack<T, kPartWeights> part(const Pack<Q, kRunWeights>& run, int p) const {
    float x[kPartWeights];
    widen_word<Q>(run.words[2 * p], scale_, x);
    widen_word<Q>(run.words[2 * p + 1], scale_, x + 4);
    return kScaled ? narrow_weights<T>(x) : narrow_exact<T, kPartWeights>(x);
  }

 private:
  float scale_;
};

// One half of a pair in both. ptxas folds this into the instruction that takes it.
template <int kHalf>
KDX_DEVICE u32 half_twice(u32 pair) {
#ifdef __CUDA_ARCH__
  u16 halves[2];
  asm("mov.b32 {%0,%1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(pair));
  asm("mov.b32 %0, {%1,%1};" : "=r"(pair) : "h"(halves[kHalf]));
  return pair;
#else
  return pick_bytes<2 * kHalf, 2 * kHalf + 1, 2 * kHalf, 2 * kHalf + 1>(pair, pair);
#endif
}

template <class T>
class Dequantizer<T, int4> {
  // Its last place is 1, so a nibble that is put there is added to it.
  static constexpr u32 kAnchors = kSame<T, f16> ? 0x64006400 : 0x43004300;
  static constexpr u32 kOnes = kSame<T, f16> ? 0x3c003c00 : 0x3f803f80, kSigns = 0x80008000;

 public:
  KDX_DEVICE explicit Dequantizer(u32 bits)
      : zero_(bits % 32), scale_(bit_cast<float>(bits - zero_)) {}

  KDX_DEVICE float scale() const { return scale_; }
  KDX_DEVICE u32 minus_zero() const { return (kAnchors | kSigns) + zero_ * 0x10001; }
  // The scale as a pair. A bf16 cannot hold an f16 scale, so its second half is the rest.
  KDX_DEVICE u32 terms() const {
    float both[2] = {scale_, scale_};
    if constexpr (kSame<T, bf16>) both[1] -= widen(narrow_all<T, 1>(&scale_).get(0));
    return narrow_all<T, 2>(both).words[0];
  }

  // Pair p of a word of the run, less the zero point; and that times the scale.
  static KDX_DEVICE u32 steps(u32 word, int p, u32 minus_zero) {
    return pair_fma<T>(and_or(word >> 4 * p, 0x000f000f, kAnchors), kOnes, minus_zero);
  }
  static KDX_DEVICE u32 pair(u32 word, int p, u32 minus_zero, u32 terms) {
    const u32 own = steps(word, p, minus_zero);
    if constexpr (kSame<T, f16>) return pair_fma<T>(own, terms, kSigns);
    return pair_fma<T>(own, half_twice<0>(terms), pair_fma<T>(own, half_twice<1>(terms), kSigns));
  }

  KDX_DEVICE Pack<T, kPartWeights> part(const Pack<int4, kRunWeights>& run, int p) const {
    if constexpr (kHasPairFma<T>) {
      Pack<T, kPartWeights> pack;
#pragma unroll
      for (int w = 0; w < 4; ++w) pack.words[w] = pair(run.words[w], p, minus_zero(), terms());
      return pack;
    } else {
      // A byte converts in one instruction. An odd nibble stays where it is, and counts 16 times.
      const Floats2 step = twice(p % 2 ? scale_ / 16 : scale_);
      const Floats2 offset = twice(-float(zero_) * scale_);
      float x[kPartWeights];
#pragma unroll
      for (int w = 0; w < 4; ++w) {
        const u32 bytes = concealed(run.words[w] & (p % 2 ? 0xf0f0f0f0 : 0x0f0f0f0f));
        const auto code = [&](int h) { return float(bytes >> (p / 2 * 8 + h * 16) & 0xff); };
        const Floats2 pair = fma2(Floats2{code(0), code(1)}, step, offset);
        x[2 * w] = pair[0];
        x[2 * w + 1] = pair[1];
      }
      return narrow_weights<T>(x);
    }
  }

 private:
  u32 zero_;
  float scale_;
};

// An e8m0 in a word's low byte. 255 is NaN.
KDX_DEVICE float widen_e8m0(u32 bits) {
  const float power = bit_cast<float>(most(bits % 256 << 23, 0x00400000u));
  return fused_multiply_add(power, 0, power);
}

#ifdef __CUDA_ARCH__
// The same of the low byte of each half of a word, as a pair of bf16.
KDX_DEVICE u32 e8m0_pair(u32 bytes) {
  const u32 powers = __vmaxu2(bytes << 7, 0x00400040);
  return pair_fma<bf16>(powers, 0, powers);
}

// For NVIDIA, packing puts each weight's bits where a shift brings them to the sign, the two lowest
// bits of the exponent and the top of the mantissa of a bf16. That is the weight times 2^-126.
template <class T>
class Dequantizer<T, fp4> {
  static constexpr u32 kFields = 0x81c081c0, kTwoTo126 = 0x7e807e80, kSigns = 0x80008000;

 public:
  KDX_DEVICE explicit Dequantizer(u32 bits) : power_(e8m0_pair(bits % 256 * 0x10001)) {}

  // Pair p of a word of the run, in bf16, times 2^-126 and the pair of bf16 `power`. The last has
  // the bits that are left, which one product gathers.
  static KDX_DEVICE u32 tiny_pair(u32 word, int p, u32 power) {
    const u32 placed = p < 3 ? word << 3 * p : (word >> 7 & 0x00d800d8) * (1 + 32 + 2048);
    return pair_fma<bf16>(placed & kFields, power, kSigns);
  }
  static KDX_DEVICE u32 pair(u32 word, int p, u32 power) {
    const u32 scaled = pair_fma<bf16>(tiny_pair(word, p, kTwoTo126), power, kSigns);
    if constexpr (kSame<T, bf16>) return scaled;
    const float both[2] = {bit_cast<float>(scaled << 16), bit_cast<float>(scaled & 0xffff0000)};
    return narrow_all<T, 2>(both).words[0];
  }

  KDX_DEVICE Pack<T, kPartWeights> part(const Pack<fp4, kRunWeights>& run, int p) const {
    Pack<T, kPartWeights> pack;
#pragma unroll
    for (int w = 0; w < 4; ++w) pack.words[w] = pair(run.words[w], p, power_);
    return pack;
  }

 private:
  u32 power_;
};
#else
// The eight magnitudes are scaled once for a run. Each weight then looks up its two bytes.
template <class T>
class Dequantizer<T, fp4> {
 public:
  KDX_DEVICE explicit Dequantizer(u32 bits) {
    float magnitudes[8] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
#pragma unroll
    for (float& own : magnitudes) own *= widen_e8m0(bits);
    const auto table = narrow_exact<T, 8>(magnitudes);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      low_[i] = pick_bytes<0, 2, 4, 6>(table.words[2 * i], table.words[2 * i + 1]);
      high_[i] = pick_bytes<1, 3, 5, 7>(table.words[2 * i], table.words[2 * i + 1]);
    }
  }

  KDX_DEVICE Pack<T, kPartWeights> part(const Pack<fp4, kRunWeights>& run, int p) const {
    Pack<T, kPartWeights> pack;
    four<0>(run.words[p], pack.words);
    four<1>(run.words[p], pack.words + 2);
    return pack;
  }

 private:
  template <int kHalf>
  KDX_DEVICE void four(u32 word, u32* pairs) const {
    constexpr u32 kByte = 2 * kHalf;
    const u32 signs = pick_bytes<kByte, kByte + 4, kByte + 1, kByte + 5>(word << 4, word);
    const u32 low = look_up_nibbles<kHalf>(low_[0], low_[1], word);
    const u32 high = and_or(signs, 0x80808080, look_up_nibbles<kHalf>(high_[0], high_[1], word));
    pairs[0] = pick_bytes<0, 4, 1, 5>(low, high);
    pairs[1] = pick_bytes<2, 6, 3, 7>(low, high);
  }

  u32 low_[2], high_[2];
};
#endif

#if KDX_CDNA >= 4
// The instruction takes only the exponent of its scale, as an e8m0.
template <>
class Dequantizer<bf16, fp4> {
 public:
  KDX_DEVICE explicit Dequantizer(u32 bits) : scale_(bit_cast<float>(bits % 256 << 23)) {}

  KDX_DEVICE Pack<bf16, kPartWeights> part(const Pack<fp4, kRunWeights>& run, int p) const {
    return {{pair<0>(run.words[p]), pair<1>(run.words[p]), pair<2>(run.words[p]),
             pair<3>(run.words[p])}};
  }

 private:
  template <int kByte>
  KDX_DEVICE u32 pair(u32 word) const {
    return bit_cast<u32>(__builtin_amdgcn_cvt_scalef32_pk_bf16_fp4(word, scale_, kByte));
  }

  float scale_;
};
#endif

}  // namespace kdx
