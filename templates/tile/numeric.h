// Conversions and activations. Every narrowing rounds to nearest even; 8-bit results saturate.
#pragma once

#include "tile/math.h"
#include "tile/minifloat.h"
#include "tile/pack.h"

namespace kdx {

template <class T>
KDX_DEVICE float widen(T x) {
  if constexpr (kSame<T, f16>) {
    return f16_to_float(x);
#ifndef __CUDA_ARCH__
  } else if constexpr (kSame<T, NativeFp8>) {
    return widen_native(x);
#endif
  } else if constexpr (kSame<T, bf8>) {
    return f16_to_float(f16{u16(x.bits << 8)});
  } else if constexpr (kSame<T, bf16> || kSame<T, fp8> || kSame<T, fp8_fnuz> ||
                       kSame<T, bf8_fnuz>) {
    return decode(x);
  } else {
    return float(x);
  }
}

template <class T>
KDX_DEVICE T narrow(float x) {
  if constexpr (kSame<T, f32>) {
    return x;
  } else if constexpr (kSame<T, f16>) {
    return float_to_f16(x);
  } else if constexpr (kSame<T, bf16>) {
    return float_to_bf16(x);
  } else if constexpr (kNarrowsByWord<T> && !kSame<T, int8>) {
    const float word[4] = {x};
    return {u8(narrow_word(T{}, word))};
  } else if constexpr (kSame<T, fp8>) {
    return encode_fp8(x);
  } else if constexpr (kSame<T, fp8_fnuz>) {
    return encode_fp8_fnuz(x);
  } else if constexpr (kSame<T, bf8>) {
    return encode_bf8(x);
  } else if constexpr (kSame<T, bf8_fnuz>) {
    return encode_bf8_fnuz(x);
  } else if constexpr (kSame<T, int8>) {
    return int8(least(most(round_to_int(x), -128), 127));
  } else {
    return round_to_int(x);
  }
}

template <class T, int N>
KDX_DEVICE Pack<T, N> narrow_all(const float* values) {
  Pack<T, N> pack;
  if constexpr (kNarrowsByWord<T> && pack.kBytes >= 4) {
#pragma unroll
    for (int w = 0; w < pack.kWords; ++w)
      pack.words[w] = narrow_word(T{}, values + w * pack.kPerWord);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) pack.set(i, narrow<T>(values[i]));
  }
  return pack;
}

// A run in a type that holds each of its values exactly.
template <class T, class From, int N>
KDX_DEVICE Pack<T, N> widen_to(Pack<From, N> run) {
  if constexpr (kSame<T, From>) {
    return run;
  } else {
    float values[N];
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = widen(run.get(i));
#ifdef KDX_SOFTWARE_BF16
    // There is nothing to round, and a quiet NaN's upper half is a NaN.
    if constexpr (kSame<T, bf16> && N > 1) {
      Pack<bf16, N> pack;
#pragma unroll
      for (int i = 0; i < N; i += 2)
        pack.words[i / 2] =
            pick_bytes<2, 3, 6, 7>(bit_cast<u32>(values[i]), bit_cast<u32>(values[i + 1]));
      return pack;
    }
#endif
    return narrow_all<T, N>(values);
  }
}

// For values that arithmetic has made from bf16 inputs alone. A NaN among them has a lower half of
// zeros, as an input's or the hardware's own does, so rounding in software needs no test for one.
template <int N>
KDX_DEVICE Pack<bf16, N> narrow_from_bf16(const float* x) {
#ifdef KDX_SOFTWARE_BF16
  if constexpr (N > 1) {
    Pack<bf16, N> pack;
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      pack.words[i / 2] =
          pick_bytes<2, 3, 6, 7>(round_number_to_bf16(x[i]), round_number_to_bf16(x[i + 1]));
    }
    return pack;
  }
#endif
  return narrow_all<bf16, N>(x);
}

// The same as narrow_all, for code that can afford a branch. In software a test for NaN costs as
// much as the rounding, so this tests only sums of products, which any NaN would reach.
template <class T, int N>
KDX_DEVICE Pack<T, N> narrow_run(const float* x) {
#ifdef KDX_SOFTWARE_BF16
  if constexpr (kSame<T, bf16> && N >= 8) {
    const auto pair = [&](int i) { return Vector<float, 2>{x[i], x[i + 1]}; };
    Vector<float, 2> all = pair(0) + pair(2);
#pragma unroll
    for (int i = 4; i < N; i += 4) all = pair(i) * pair(i + 2) + all;
    Pack<bf16, N> pack = narrow_from_bf16<N>(x);
    if (__builtin_expect(perhaps(__builtin_isunordered(all[0], all[1])), false)) {
      keep_branch();
      pack = narrow_all<bf16, N>(x);
    }
    return pack;
  }
#endif
  return narrow_all<T, N>(x);
}

// An element whose type (f32, f16 or bf16) is known only at run time. Loading and widening are
// apart so that a kernel can do other work while the load is in flight.
KDX_DEVICE u32 load_bits(const void* data, i64 index, DataType type) {
  return type == DataType::kF32 ? static_cast<const u32*>(data)[index]
                                : static_cast<const u16*>(data)[index];
}
KDX_DEVICE float widen_bits(u32 bits, DataType type) {
  if (type == DataType::kF16) return widen(f16{u16(bits)});
  return bit_cast<float>(type == DataType::kF32 ? bits : bits << 16);
}

constexpr float kLog2E = 1.44269504f;

KDX_DEVICE float sigmoid(float x) { return fast_reciprocal(1.0f + fast_exp2(-kLog2E * x)); }

// The standard normal distribution function, to 5e-8. The polynomial is a minimax fit of the
// logarithm of its tail, weighted by the tail, and falls for ever, so no x needs a clamp.
KDX_DEVICE float normal_cdf(float x) {
  constexpr float kTerms[] = {3.9379087e-5f,   -1.86185702e-4f, -1.36925708e-4f, 7.06340931e-3f,
                              -5.24961725e-2f, -0.45920819f,    -1.15110517f,    -1.0f};
  float exponent = -2.83505233e-6f;
#pragma unroll
  for (int i = 0; i < 8; ++i)
    exponent = fused_multiply_add(exponent, __builtin_fabsf(x), kTerms[i]);
  const float tail = fast_exp2(exponent);
  return x < 0 ? tail : 1.0f - tail;
}

// The choice is made once for all N values, so it costs one uniform branch.
template <int N>
KDX_DEVICE void activate(float (&x)[N], Activation activation) {
  if (activation == Activation::kSilu || activation == Activation::kQuickGelu) {
    // Both are x * sigmoid(slope * x), and share their code.
    const float slope = activation == Activation::kSilu ? -kLog2E : -1.702f * kLog2E;
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] *= fast_reciprocal(1.0f + fast_exp2(slope * x[i]));
  } else if (activation == Activation::kRelu) {
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] = x[i] < 0 ? 0.0f : x[i];
  } else if (activation == Activation::kGelu) {
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] *= normal_cdf(x[i]);
  } else if (activation == Activation::kGeluTanh) {
    // (1 + tanh(u)) / 2 is sigmoid(2u).
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float slope =
          fused_multiply_add(x[i] * x[i], -0.0713548163f * kLog2E, -1.59576912f * kLog2E);
      x[i] *= fast_reciprocal(1.0f + fast_exp2(x[i] * slope));
    }
  } else if (activation == Activation::kRelu2) {
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] = x[i] < 0 ? 0.0f : x[i] * x[i];
  }
}

// Leaves activation(gate) * up in `gate`, and may change `up`. gpt-oss's form, kSwigluOai, clamps
// both first and multiplies by up + 1. A NaN passes through its clamps.
template <int N>
KDX_DEVICE void gate_product(float (&gate)[N], float (&up)[N], Activation activation) {
  if (activation == Activation::kSwigluOai) {
    constexpr float kLimit = 7;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      gate[i] = least(gate[i], kLimit);
      up[i] = least(most(up[i], -kLimit), kLimit) + 1.0f;
    }
    activation = Activation::kQuickGelu;
  }
  activate(gate, activation);
#pragma unroll
  for (int i = 0; i < N; ++i) gate[i] *= up[i];
}

}  // namespace kdx
