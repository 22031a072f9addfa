// Loads a run of an epilogue's bias, scales or Ds. Types and strides are tested once a run, and
// nothing here looks at what it loaded, so a kernel can do other work while the loads are in
// flight.
#pragma once

#include "tile/global_access.h"
#include "tile/numeric.h"

namespace kdx::pipeline {

// N elements, `stride` apart, of which `count` exist. The last of those stands in for the rest.
template <int N, class T>
KDX_DEVICE Pack<T, N> load_run(const T* first, i64 stride, int count) {
  Pack<T, N> run = {};
#ifdef __CUDA_ARCH__
  if (N == 1 || (stride == 1 && count >= N && is_aligned<Pack<T, N>>(first)))
    return Pack<T, N>::load(first);
#else
  // AMD's global loads take any alignment.
  if (N == 1 || __builtin_expect(stride == 1 && count >= N, true)) {
    if constexpr (run.kBytes > 4) {
      // As one vector. Its words would share the loads below, and differ only in their addresses.
      Vector<u32, run.kWords> words;
      __builtin_memcpy(&words, first, run.kBytes);
      return bit_cast<Pack<T, N>>(words);
    }
    __builtin_memcpy(&run, first, N * sizeof(T));
    return run;
  }
  // Else all of those addresses are worked out ahead of the caller's loop, whichever way it goes.
  count = concealed(count);
#endif
#pragma unroll
  for (int i = 0; i < N; ++i) {
    run.set(i, *first);
    first += i + 1 < count ? stride : 0;
  }
  return run;
}

// A run of f32, f16 or bf16, whichever the call has.
template <int N>
class FloatRun {
 public:
  KDX_DEVICE void load(const void* data, DataType type, i64 index, i64 stride, int count) {
    bits_ = type == DataType::kF32 ? load_as<u32>(data, index, stride, count)
                                   : load_as<u16>(data, index, stride, count);
  }

  // For a tensor that the call lacks.
  KDX_DEVICE void fill(float value) {
#pragma unroll
    for (int i = 0; i < N; ++i) bits_.words[i] = bit_cast<u32>(value);
  }

  KDX_DEVICE Pack<f32, N> widened(DataType type) const {
    if (type == DataType::kF16) return widened_from<f16>();
    if (type == DataType::kBf16) return widened_from<bf16>();
    return bit_cast<Pack<f32, N>>(bits_);
  }

 private:
  template <class Bits>
  static KDX_DEVICE Pack<u32, N> load_as(const void* data, i64 index, i64 stride, int count) {
    const auto run = load_run<N>(static_cast<const Bits*>(data) + index, stride, count);
    Pack<u32, N> bits;
#pragma unroll
    for (int w = 0; w < N; ++w) bits.words[w] = w < run.kWords ? run.words[w] : 0;
    return bits;
  }

  template <class T>
  KDX_DEVICE Pack<f32, N> widened_from() const {
    keep_branch();
    Pack<f32, N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) values.set(i, widen(T{u16(bits_.words[i / 2] >> i % 2 * 16)}));
    return values;
  }

  Pack<u32, N> bits_ = {};
};

}  // namespace kdx::pipeline
