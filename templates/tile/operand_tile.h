// An operand's way from global memory, through registers, into shared memory and out as fragments.
//
// A "line" is a row of A or a column of B. `Operand` gives Type, kLines and kDepth (the tile),
// kAlongK (K is the contiguous direction), kVector, kPadLines and kPadK.
#pragma once

#include "tile/pack.h"

namespace kdx {

// In shared memory every line runs along K, whatever the global layout. Its 16-byte chunks are
// permuted by the line's number, so that neighbouring lines fall in different banks.
template <class Operand>
struct SharedTile {
  using T = typename Operand::Type;
  static constexpr int kLineBytes = Operand::kDepth * sizeof(T);
  static constexpr int kBytes = Operand::kLines * kLineBytes;
  static constexpr int kPhases = least(power_of_two_in(kLineBytes / 16), 8);

  static KDX_DEVICE u32 offset(u32 line, u32 k) {
    u32 phase = line / (8 / kPhases);
    // A transposing store has its lanes a vector of lines apart.
    if constexpr (!Operand::kAlongK) phase ^= line / 8;
    return line * kLineBytes + (k * u32(sizeof(T)) ^ phase % kPhases * 16);
  }

  template <int N>
  static KDX_DEVICE Pack<T, N> read(const char* tile, u32 line, u32 k) {
    constexpr int kChunk = least<int>(N, 16 / sizeof(T));
    Pack<T, N> fragment;
#pragma unroll
    for (int i = 0; i < N / kChunk; ++i) {
      const auto chunk = Pack<T, kChunk>::load(tile + offset(line, k + i * kChunk));
#pragma unroll
      for (int w = 0; w < chunk.kWords; ++w) fragment.words[i * chunk.kWords + w] = chunk.words[w];
    }
    return fragment;
  }
};

// Where an operand's tile starts and how far it may be read. Strides are in elements.
struct TileSource {
  const void* origin;
  i64 line_stride, k_stride;
  int lines, depth;
};

// Streams the tiles along K. Each thread moves patches of kVector contiguous elements by kRuns
// strided ones; a patch is deeper than one only where it must be transposed on the way.
template <class Operand, int kThreads>
class TileLoader {
  using T = typename Operand::Type;
  static constexpr bool kAlongK = Operand::kAlongK;
  static constexpr int kVector = Operand::kVector;
  static constexpr int kInner = kAlongK ? Operand::kDepth : Operand::kLines;
  static constexpr int kOuter = kAlongK ? Operand::kLines : Operand::kDepth;
  static constexpr int kVectors = kInner / kVector * kOuter;
  static constexpr int kRuns =
      kAlongK ? 1 : least<int>(16 / sizeof(T), power_of_two_in(most(kVectors / kThreads, 1)));
  static constexpr int kPatches = kVectors / kRuns;
  static constexpr int kPasses = ceil_div(kPatches, kThreads);

 public:
  static constexpr int kLoads = kPasses * kRuns;
  static constexpr int kStores = kAlongK ? kPasses : kPasses * kVector;

  // `hop` is the distance in K from one tile to the next.
  KDX_DEVICE TileLoader(const TileSource& source, u32 thread, int hop)
      : origin_(static_cast<const T*>(source.origin)),
        line_stride_(source.line_stride),
        k_stride_(kAlongK && kVector > 1 ? 1 : source.k_stride),
        lines_(source.lines),
        depth_(source.depth),
        hop_(hop),
        thread_(thread) {}

  // Starts loading the next tile. Past the last one this gives zeros, so loops need no tail.
  KDX_DEVICE void fetch() {
    const Window window(origin_, depth_ > 0);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const Patch patch = patch_of(pass);
      const bool has_line = patch.exists && (!Operand::kPadLines || patch.line < lines_);
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const int k = patch.k + run;
        if constexpr (kVector == 1) {
          // 64-bit addresses: this is the path that takes any stride.
          const T* element = origin_ + patch.line * line_stride_ + k * k_stride_;
          staged_[pass][run] = has_line && k < depth_ ? Pack<T, 1>::load(element) : Pack<T, 1>{};
        } else {
          const u32 elements =
              kAlongK ? patch.line * u32(line_stride_) + k : k * u32(k_stride_) + patch.line;
          u32 offset = has_line ? elements * u32(sizeof(T)) : Window::kOutside;
          if constexpr (Operand::kPadK) offset = k < depth_ ? offset : Window::kOutside;
          staged_[pass][run] = window.load<T, kVector>(offset);
        }
      }
    }
    origin_ += hop_ * k_stride_;
    depth_ -= hop_;
  }

  // Replaces each vector of the tile fetched last with what `change` makes of it.
  template <class Change>
  KDX_DEVICE void transform(Change change) {
#pragma unroll
    for (int i = 0; i < kPasses * kRuns; ++i)
      staged_[i / kRuns][i % kRuns] = change(staged_[i / kRuns][i % kRuns]);
  }

  // Writes the tile fetched last into shared memory.
  KDX_DEVICE void stash(char* tile) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const Patch patch = patch_of(pass);
      if (!patch.exists) continue;
      if constexpr (kAlongK) {
        staged_[pass][0].store(tile + SharedTile<Operand>::offset(patch.line, patch.k));
      } else {
#pragma unroll
        for (int i = 0; i < kVector; ++i) {
          Pack<T, kRuns> along_k;
#pragma unroll
          for (int run = 0; run < kRuns; ++run) along_k.set(run, staged_[pass][run].get(i));
          along_k.store(tile + SharedTile<Operand>::offset(patch.line + i, patch.k));
        }
      }
    }
  }

 private:
  struct Patch {
    int line, k;
    bool exists;
  };

  KDX_DEVICE Patch patch_of(int pass) const {
    constexpr u32 kAcross = kInner / kVector;
    const u32 index = pass * kThreads + thread_;
    // Spelled apart, the thread's share is computed once and the pass's share is a constant.
    constexpr bool kSeparable = kThreads % kAcross == 0;
    const int inner = (kSeparable ? thread_ : index) % kAcross * kVector;
    const int outer =
        (kSeparable ? pass * (kThreads / kAcross) + thread_ / kAcross : index / kAcross) * kRuns;
    return {kAlongK ? outer : inner, kAlongK ? inner : outer,
            (pass + 1) * kThreads <= kPatches || index < kPatches};
  }

  const T* origin_;
  i64 line_stride_, k_stride_;
  int lines_, depth_, hop_;
  u32 thread_;
  Pack<T, kVector> staged_[kPasses][kRuns];
};

}  // namespace kdx
