// Accesses of a Pack in global memory, beyond the plain ones.
#pragma once

#include "tile/pack.h"

namespace kdx {

template <class Run>
KDX_DEVICE bool is_aligned(const void* address) {
  return reinterpret_cast<u64>(address) % least(Run::kBytes, 16) == 0;
}

// For an address whose origin the compiler cannot see. On AMD it would use a flat load, which
// waits for shared memory too.
template <class T>
KDX_DEVICE T load_global(const void* address) {
#if defined(__CUDA_ARCH__) || defined(KDX_EMULATOR)
  return *static_cast<const T*>(address);
#else
  return *(const __attribute__((address_space(1))) T*)address;
#endif
}

#ifdef __CUDA_ARCH__

// For data that is read once, so that it does not push out of L1 what is read often.
template <class Run>
KDX_DEVICE Run load_once(const void* address) {
  if constexpr (Run::kBytes == 16) {
    Run run;
    asm volatile("ld.global.L1::no_allocate.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(run.words[0]), "=r"(run.words[1]), "=r"(run.words[2]), "=r"(run.words[3])
                 : "l"(address));
    return run;
  } else {
    return Run::load(address);
  }
}

// Starts the whole 16-byte granules between two addresses on their way into L2.
KDX_DEVICE void prefetch_range(const void* first, const void* end) {
  const u64 from = (reinterpret_cast<u64>(first) + 15) / 16 * 16,
            to = reinterpret_cast<u64>(end) / 16 * 16;
  if (from < to)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(u32(to - from)));
}

// Spelled out, because nvcc now and then splits a plain store into words.
template <class Run>
KDX_DEVICE void store_whole(void* address, const Run& run) {
  if constexpr (Run::kBytes < 16) {
    run.store(address);
  } else {
#pragma unroll
    for (int w = 0; w < Run::kWords; w += 4) {
      asm volatile("st.global.v4.b32 [%0], {%1,%2,%3,%4};" ::"l"(static_cast<u32*>(address) + w),
                   "r"(run.words[w]), "r"(run.words[w + 1]), "r"(run.words[w + 2]),
                   "r"(run.words[w + 3]));
    }
  }
}

// Moves each run down by `bytes`, filling it from the granule after it. Registers cannot be
// indexed, so each number of whole words has code of its own, behind a branch that a row shares.
template <int kWords = 0, class Run, class Granule, int kCount>
KDX_DEVICE void shift_down(Run (&runs)[kCount], const Granule (&more)[kCount], u32 bytes) {
  if constexpr (kWords + 1 < Granule::kWords) {
    if (bytes / 4 > kWords) return shift_down<kWords + 1>(runs, more, bytes);
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const auto word = [&](int w) {
      return w < Run::kWords ? runs[i].words[w] : more[i].words[w - Run::kWords];
    };
#pragma unroll
    for (int w = 0; w < Run::kWords; ++w) {
      runs[i].words[w] = __funnelshift_r(word(w + kWords), word(w + kWords + 1), bytes * 8);
    }
  }
}

// Loads runs that lie whole vectors apart: run i is offset(i) elements past `first`.
//
// A misaligned load faults here, so this loads the aligned granules around each run and shifts. It
// reads no granule that holds none of a run, and so never leaves the tensor's pages.
template <class T, int N, int kCount, class Offset>
KDX_DEVICE void load_unaligned(Pack<T, N> (&runs)[kCount], const T* first, Offset offset) {
  using Granule = Pack<u32, least(Pack<T, N>::kWords, 4)>;
  const u32 shift = reinterpret_cast<u64>(first) % Granule::kBytes;
  const T* below = first - shift / sizeof(T);
  Granule more[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    runs[i] = Pack<T, N>::load(below + offset(i));
    more[i] = Granule::load(below + (shift ? N : 0) + offset(i));
  }
  shift_down(runs, more, shift);
}

#else

template <class Run>
KDX_DEVICE Run load_once(const void* address) {
  return Run::load(address);
}

template <class Run>
KDX_DEVICE void store_whole(void* address, const Run& run) {
  run.store(address);
}

KDX_DEVICE void prefetch_range(const void*, const void*) {}

// ROCm runs its GPUs with unaligned access on, so each run is still one wide load.
template <class T, int N, int kCount, class Offset>
KDX_DEVICE void load_unaligned(Pack<T, N> (&runs)[kCount], const T* first, Offset offset) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) __builtin_memcpy(&runs[i], first + offset(i), N * sizeof(T));
}

#endif

}  // namespace kdx
