// Which columns of a row a thread has, and how it loads and stores them.
#pragma once

#include "tile/global_access.h"
#include "tile/numeric.h"

namespace kdx::norm {

// kCount vectors of kWidth columns, kStride apart. A vector lies wholly before `end`, or is absent.
template <class I, int kWidth, int kCount, int kStride>
class Columns {
  static constexpr bool kUnaligned = I::kUnaligned && kWidth > 1;

 public:
  // On AMD, a wave that has one row reaches it through buffer instructions, which check the bounds
  // themselves: an absent vector costs no branch, and no lane computes a 64-bit address.
  static constexpr bool kBuffered =
      I::kAmd && I::kLanesM == 1 && kWidth >= 4 && !I::kUnaligned && !I::kTwoPass;

  template <class T>
  using Vectors = Pack<T, kWidth>[kCount];

  int first, end;

  KDX_DEVICE bool has(int i) const { return !I::kPadN || first + i * kStride < end; }
  template <class Visit>
  KDX_DEVICE void each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (has(i)) visit(i);
    }
  }

  // Loads vector i, which must be there.
  template <class T>
  KDX_DEVICE Pack<T, kWidth> load(const T* row, i64 step, int i) const {
    Pack<T, kWidth> vector[1];
    if constexpr (kUnaligned) {
      load_unaligned(vector, at(row, step, i), [](int) { return 0; });
    } else {
      vector[0] = Pack<T, kWidth>::load(at(row, step, i));
    }
    return vector[0];
  }

  // Issues the loads of a matrix's row, and waits for none. Absent vectors are zeros, and
  // without buffers so is a row that is not wanted.
  template <class T>
  KDX_DEVICE void load_row(Vectors<T>& vectors, const T* row, i64 step, bool wanted) const {
    using One = Pack<T, kWidth>;
    if constexpr (kBuffered) {
      if (wanted) load_buffered(vectors, row, end);
      return;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) vectors[i] = {};
    if (!wanted) return;
    if (kUnaligned && !is_aligned<One>(at(row, step, 0))) {
      // Rare: an unaligned row usually starts where y's does within a vector.
      each([&](int i) { vectors[i] = load(row, step, i); });
    } else if constexpr (I::kTwoPass || I::kVector == 1) {
      each([&](int i) { vectors[i] = One::load(at(row, step, i)); });
    } else {
      const T* start = at(row, step, 0);
#ifdef __CUDA_ARCH__
      // Computed once. Else each load gets address arithmetic of its own, and ptxas may then put
      // the last loads after a use of the first, so that the row waits for memory twice.
      if constexpr (One::kBytes == 16) asm volatile("" : "+l"(start));
#endif
      each([&](int i) { vectors[i] = load_once<One>(start + i * kStride); });
    }
  }

  // Likewise for a weight, such as gamma, which may be null. Absent vectors hold anything.
  template <class T>
  KDX_DEVICE void load_weights(Vectors<T>& vectors, const T* data, i64 step) const {
    if constexpr (kBuffered) {
      load_buffered(vectors, data, data ? end : 0);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) vectors[i] = {};
      if (!data) return;
      if constexpr (kUnaligned) {
        // A branch around each load would make it wait for the one before, so an absent vector
        // reads the first one's weights instead.
        if (has(0))
          load_unaligned(vectors, data + first, [&](int i) { return has(i) ? i * kStride : 0; });
      } else {
        each([&](int i) { vectors[i] = load(data, step, i); });
      }
    }
  }

  // Loads single elements of a `type` that is known only now, as f32. `row` may be null.
  template <class T>
  KDX_DEVICE void load_widened(Vectors<T>& vectors, const void* row, i64 step,
                               DataType type) const {
    static_assert(kWidth == 1 && sizeof(T) == 4);
#pragma unroll
    for (int i = 0; i < kCount; ++i) vectors[i] = {};
    if (!row) return;
    each([&](int i) { vectors[i].words[0] = load_bits(row, (first + i * kStride) * step, type); });
    each(
        [&](int i) { vectors[i].words[0] = bit_cast<u32>(widen_bits(vectors[i].words[0], type)); });
  }

  // Stores vector_at(i) for each vector that is there. The vectors are placed to suit y, so only
  // y's row is sure to be aligned.
  template <bool kIsY, class T, class VectorAt>
  KDX_DEVICE void store(T* row, i64 step, VectorAt vector_at) const {
    if constexpr (kBuffered) {
      const auto window = window_on(row, end);
#pragma unroll
      for (int i = 0; i < kCount; ++i) window.store(offset_of<T>(i), vector_at(i));
    } else {
      each([&](int i) {
        T* destination = at(row, step, i);
        const Pack<T, kWidth> vector = vector_at(i);
        if (kIsY) return store_whole(destination, vector);
        if (!kUnaligned || is_aligned<Pack<T, kWidth>>(destination))
          return store_streaming(destination, vector);
#pragma unroll
        for (int e = 0; e < kWidth; ++e) destination[e] = vector.get(e);
      });
    }
  }

 private:
  // For what the next kernel does not read, and so need not stay in the cache.
  template <class Run>
  static KDX_DEVICE void store_streaming(void* address, const Run& run) {
#ifdef __CUDA_ARCH__
    if constexpr (Run::kBytes == 16) {
      asm volatile("st.global.cs.v4.b32 [%0], {%1,%2,%3,%4};" ::"l"(address), "r"(run.words[0]),
                   "r"(run.words[1]), "r"(run.words[2]), "r"(run.words[3]));
      return;
    }
#endif
    store_whole(address, run);
  }

  template <class T>
  KDX_DEVICE T* at(T* row, i64 step, int i) const {
    return I::kVector == 1 ? row + (first + i * kStride) * step : row + first + i * kStride;
  }
  template <class T>
  KDX_DEVICE u32 offset_of(int i) const {
    return (first + i * kStride) * sizeof(T);
  }
  template <class T, class Buffer = Window>
  static KDX_DEVICE Buffer window_on(const T* row, int columns) {
    return Buffer::of_bytes(row, columns * sizeof(T));
  }

  template <class T>
  KDX_DEVICE void load_buffered(Vectors<T>& vectors, const T* row, int columns) const {
    constexpr int kWords = Pack<T, kWidth>::kWords, kStep = least(kWords, 4);
    const auto window = window_on(row, columns);
#pragma unroll
    for (int word = 0; word < kCount * kWords; word += kStep) {
      const int i = word / kWords, within = word % kWords;
      const auto part = window.template load<u32, kStep>(offset_of<T>(i) + within * 4);
#pragma unroll
      for (int w = 0; w < kStep; ++w) vectors[i].words[within + w] = part.words[w];
    }
  }
};

}  // namespace kdx::norm
