// Pack<T, N>: N elements held as whole registers, and moved by the widest accesses that fit.
#pragma once

#include "tile/types.h"

// The emulator counts bank conflicts here.
#ifndef KDX_NOTE_ACCESS
#define KDX_NOTE_ACCESS(address, bytes, is_store)
#endif

namespace kdx {

template <int kBytes>
using Unsigned = Choose<kBytes == 1, u8, Choose<kBytes == 2, u16, u32>>;

template <class T, int N>
struct Pack {
  static constexpr int kBytes = bytes_of<T>(N);
  static constexpr int kWords = (kBytes + 3) / 4;
  static constexpr int kPerWord = elements_in<T>(4);
  static constexpr int kBits = kBitsOf<T>;
  using Bits = Unsigned<sizeof(T)>;

  u32 words[kWords];

  KDX_DEVICE T get(int i) const {
    const u32 bits = words[i / kPerWord] >> (i % kPerWord * kBits);
    return bit_cast<T>(Bits(kBits < 8 ? bits % (1u << kBits % 8) : bits));
  }
  // Elements must be set in ascending order: the first of a word clears the rest.
  KDX_DEVICE void set(int i, T value) {
    const u32 bits = u32(bit_cast<Bits>(value)) << (i % kPerWord * kBits);
    words[i / kPerWord] = i % kPerWord ? words[i / kPerWord] | bits : bits;
  }
  // The i-th run of M elements, which must be whole words.
  template <int M>
  KDX_DEVICE Pack<T, M> part(int i) const {
    Pack<T, M> run;
#pragma unroll
    for (int w = 0; w < run.kWords; ++w) run.words[w] = words[i * run.kWords + w];
    return run;
  }

  static KDX_DEVICE Pack load(const void* address) {
    KDX_NOTE_ACCESS(address, kBytes, false);
    Pack pack;
    if constexpr (kBytes <= 4) {
      pack.words[0] = *static_cast<const Unsigned<kBytes>*>(address);
    } else {
      constexpr int kStep = least(kWords, 4);
#pragma unroll
      for (int w = 0; w < kWords; w += kStep) {
        const auto access = static_cast<const Vector<u32, kStep>*>(address)[w / kStep];
#pragma unroll
        for (int i = 0; i < kStep; ++i) pack.words[w + i] = access[i];
      }
    }
    return pack;
  }
  KDX_DEVICE void store(void* address) const {
    KDX_NOTE_ACCESS(address, kBytes, true);
    if constexpr (kBytes <= 4) {
      *static_cast<Unsigned<kBytes>*>(address) = words[0];
    } else {
      constexpr int kStep = least(kWords, 4);
#pragma unroll
      for (int w = 0; w < kWords; w += kStep) {
        Vector<u32, kStep> access;
#pragma unroll
        for (int i = 0; i < kStep; ++i) access[i] = words[w + i];
        static_cast<Vector<u32, kStep>*>(address)[w / kStep] = access;
      }
    }
  }
};

template <class T, int N>
KDX_DEVICE void add_to(T* sums, Pack<T, N> addends) {
#pragma unroll
  for (int i = 0; i < N; ++i) sums[i] += addends.get(i);
}

}  // namespace kdx
