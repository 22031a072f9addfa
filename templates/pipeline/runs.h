// The loads and stores of the ops that only stream. A thread works on runs: 8 or 16 consecutive
// elements of a line, or as many pairs. It moves a run as one vector, or with a kVector of 1
// element by element, at any stride.
//
// No load is behind a branch, so that all of a thread's are in flight at once. One that would pass
// the end of the line loads the line's last elements again, and only the stores are masked.
#pragma once

#include "tile/global_access.h"
#include "tile/lanes.h"
#include "tile/numeric.h"

namespace kdx::pipeline {

template <int kVector>
constexpr int kRunLength = kVector == 1 ? 8 : kVector;

// Elements `step` apart.
template <class T>
struct Line {
  T* data;
  i64 step;

  template <int kVector>
  KDX_DEVICE T* at(u32 column) const {
    return data + (kVector > 1 ? i64(column) : column * step);
  }
};

// The same for f32, f16 or bf16, whichever `type` says.
struct AnyLine {
  const void* data;
  i64 offset, step;
  DataType type;
};

// The loads before this point are issued before any after it, and before any is waited for.
KDX_DEVICE void issue_loads() {
#ifdef __CUDA_ARCH__
  __syncwarp(__activemask());
#else
  schedule_boundary();
#endif
}

// For a kernel that has started under the one before it, and has yet to wait. Its first blocks
// work out their addresses meanwhile, and ask L2 for that data. L2 stays coherent with what the
// earlier kernel still writes.
KDX_DEVICE void prefetch_early(const void* address) {
#ifdef __CUDA_ARCH__
  // About as many as an H100 holds. A branch would put the address's arithmetic behind the wait.
  constexpr u32 kFirstThreads = 1 << 18;
  asm volatile(
      "{ .reg .pred p; setp.lt.u32 p, %1, %2; @p prefetch.global.L2 [%0]; }" ::"l"(address),
      "r"(block_index() * blockDim.x), "n"(kFirstThreads));
#endif
}

// Keeps a load ahead of this point. Else it sinks into the branch that uses it, and starts only
// when the load that decides the branch has come.
template <class T, int N>
KDX_DEVICE void keep_load(Pack<T, N>& loaded) {
#pragma unroll
  for (u32& word : loaded.words) word = opaque(word);
}

// Where the parts of a run lie, if it begins at `first` of a line's `count` elements.
template <int kVector>
struct Columns {
  static constexpr int kParts = kRunLength<kVector> / kVector;
  u32 first, count;

  KDX_DEVICE u32 operator[](int part) const {
    return least(first + part * kVector, count - kVector);
  }
  KDX_DEVICE bool holds(int part) const { return first + part * kVector < count; }
};

template <class T, int kVector>
struct Run {
  static constexpr int kLength = kRunLength<kVector>, kParts = kLength / kVector;
  Pack<T, kVector> parts[kParts];

  // `columns` is a Columns or a PairColumns.
  template <class Element, class Where>
  static KDX_DEVICE Run load(Line<Element> line, Where columns) {
    Run run;
#pragma unroll
    for (int p = 0; p < kParts; ++p)
      run.parts[p] = Pack<T, kVector>::load(line.template at<kVector>(columns[p]));
    return run;
  }
  template <class Element, class Where>
  static KDX_DEVICE void prefetch(Line<Element> line, Where columns) {
    prefetch_early(line.template at<kVector>(columns[0]));
  }
  template <class Where>
  KDX_DEVICE void store(Line<T> line, Where columns) const {
#pragma unroll
    for (int p = 0; p < kParts; ++p) {
      if (columns.holds(p)) store_whole(line.template at<kVector>(columns[p]), parts[p]);
    }
  }

  KDX_DEVICE void widen_to(float (&x)[kLength]) const {
#pragma unroll
    for (int i = 0; i < kLength; ++i) x[i] = widen(parts[i / kVector].get(i % kVector));
  }
  static KDX_DEVICE Run narrowed(const float (&x)[kLength]) {
    Run run;
#pragma unroll
    for (int p = 0; p < kParts; ++p) run.parts[p] = narrow_all<T, kVector>(x + p * kVector);
    return run;
  }

  KDX_DEVICE void keep_loads() {
#pragma unroll
    for (auto& part : parts) keep_load(part);
  }
};

// A run of an AnyLine. Each part is two loads: the halves of f32 data, or 16-bit data twice.
template <int kVector>
struct AnyRun {
  static constexpr int kLength = kRunLength<kVector>, kParts = kLength / kVector;
  Pack<u16, kVector> halves[kParts][2];
  DataType type;

  template <class Where>
  static KDX_DEVICE AnyRun load(AnyLine line, Where columns) {
    const int wide = line.type == DataType::kF32;
    AnyRun run;
    run.type = line.type;
#pragma unroll
    for (int p = 0; p < kParts; ++p) {
      const i64 index = line.offset + columns[p] * (kVector > 1 ? 1 : line.step);
      const u16* address = static_cast<const u16*>(line.data) + index * (1 + wide);
      run.halves[p][0] = Pack<u16, kVector>::load(address);
      run.halves[p][1] = Pack<u16, kVector>::load(address + wide * kVector);
    }
    return run;
  }

  KDX_DEVICE void widen_to(float (&x)[kLength]) {
#pragma unroll
    for (auto& part : halves) keep_load(part[1]);
    const auto bits = [&](int i, int at) {
      return halves[i / kVector][at / kVector].get(at % kVector);
    };
    if (type == DataType::kF32) {
#pragma unroll
      for (int i = 0; i < kLength; ++i)
        x[i] = bit_cast<float>(bits(i, i % kVector * 2) | u32(bits(i, i % kVector * 2 + 1)) << 16);
    } else if (type == DataType::kF16) {
#pragma unroll
      for (int i = 0; i < kLength; ++i) x[i] = widen(f16{bits(i, i % kVector)});
    } else {
#pragma unroll
      for (int i = 0; i < kLength; ++i) x[i] = widen(bf16{bits(i, i % kVector)});
    }
  }
};

// A run of a line's pairs is two runs of elements, `side` 0 and 1. Pair i is the elements i and
// i + apart if i < apart, and else 2i and 2i + 1.
template <int kVector>
struct PairColumns {
  static constexpr int kLength = kRunLength<kVector>;
  Columns<kVector> pairs;
  u32 apart, side = 0;

  KDX_DEVICE PairColumns second() const { return {pairs, apart, 1}; }
  KDX_DEVICE u32 operator[](int part) const {
    const u32 pair = pairs[part];
    return pair < apart ? pair + side * apart : 2 * pair + side * kVector;
  }
  KDX_DEVICE bool holds(int part) const { return pairs.holds(part); }

  // From the order in memory to each pair's first element in `a` and its second in `b`, or with
  // kBack the other way. They differ only for vectors of neighbouring pairs.
  template <bool kBack = false>
  KDX_DEVICE void reorder(float (&a)[kLength], float (&b)[kLength]) const {
    if (kVector == 1 || pairs[0] < apart) return;
    float both[2 * kLength];
#pragma unroll
    for (int i = 0; i < kLength; ++i) {
      both[kBack ? 2 * i : i] = a[i];
      both[kBack ? 2 * i + 1 : kLength + i] = b[i];
    }
#pragma unroll
    for (int i = 0; i < kLength; ++i) {
      a[i] = both[kBack ? i : 2 * i];
      b[i] = both[kBack ? kLength + i : 2 * i + 1];
    }
  }
};

// Both sides of a run of pairs, as a Run or an AnyRun each.
template <class Side>
struct Pairs {
  Side first, second;

  template <class Source, class Where>
  static KDX_DEVICE Pairs load(Source line, Where columns) {
    return {Side::load(line, columns), Side::load(line, columns.second())};
  }
  template <class Source, class Where>
  static KDX_DEVICE void prefetch(Source line, Where columns) {
    Side::prefetch(line, columns);
    Side::prefetch(line, columns.second());
  }
  template <class Where>
  KDX_DEVICE void widen_to(float (&a)[Side::kLength], float (&b)[Side::kLength], Where columns) {
    first.widen_to(a);
    second.widen_to(b);
    columns.reorder(a, b);
  }
};

// Neighbouring pairs as they were loaded, with each first element moved to the first side. It is
// cheaper than to reorder them once they are wide.
template <class T, int kVector>
KDX_DEVICE Pairs<Run<T, kVector>> unzipped(const Pairs<Run<T, kVector>>& loaded) {
  Pairs<Run<T, kVector>> sides = loaded;
  if constexpr (kVector > 1) {
    constexpr int kWords = Pack<T, kVector>::kWords;
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
      const auto& from = (2 * w < kWords ? loaded.first : loaded.second).parts[0].words;
      const u32 low = from[2 * w % kWords], high = from[2 * w % kWords + 1];
      sides.first.parts[0].words[w] = sizeof(T) == 4 ? low : pick_bytes<0, 1, 4, 5>(low, high);
      sides.second.parts[0].words[w] = sizeof(T) == 4 ? high : pick_bytes<2, 3, 6, 7>(low, high);
    }
  }
  return sides;
}

// Combines a value over each `team` neighbouring lanes, a power of two from kLeast to the wave.
template <int kLeast, class T, class Combine>
KDX_DEVICE T reduce_team(T value, u32 team, Combine combine) {
  value = reduce_lanes<kLeast>(value, combine);
#pragma unroll 1
  for (u32 mask = kLeast; mask < team; mask *= 2)
    value = combine(value, bit_cast<T>(shuffle_xor(bit_cast<float>(value), mask)));
  return value;
}

}  // namespace kdx::pipeline
