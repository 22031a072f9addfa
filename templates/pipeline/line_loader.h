// Streams an operand whose lines lie anywhere: gathered tokens, or a gate's rows between the up
// projection's. It takes the place of TileLoader in the portable main loop.
//
// `Operand` gives Type, kLines, kDepth, kVector and kPadK as for TileLoader; Stored, the type in
// memory; kShuffled; and kOnChip, for a source in shared memory.
#pragma once

#include "tile/numeric.h"
#include "tile/operand_tile.h"

namespace kdx::pipeline {

template <class Operand, int kThreads>
class LineLoader {
  using T = typename Operand::Type;
  using Stored = typename Operand::Stored;
  static constexpr int kVector = Operand::kVector, kAcross = Operand::kDepth / kVector;
  static constexpr int kVectors = Operand::kLines * kAcross;
  using Order = LineOrder<Stored, Operand::kShuffled>;
  static constexpr int kGroup = Order::kGroup;
  // With buffer loads an offset is in bytes, and holds the place along K too.
  static constexpr bool kBuffered = kVector > 1 && !Operand::kOnChip;
  using Offset = Choose<kVector == 1, i64, u32>;

 public:
  static constexpr int kLoads = ceil_div(kVectors, kThreads), kStores = kLoads;

  // `source_line` maps a line of the tile to one that exists, so that lines need no mask.
  template <class SourceLine>
  KDX_DEVICE LineLoader(const LineSource& source, u32 thread, SourceLine source_line)
      : k_stride_(kVector == 1 && !Operand::kShuffled ? source.k_stride : 1),
        origin_(static_cast<const Stored*>(source.origin) + source.first_k * k_stride_ * kGroup),
        depth_(source.end_k - source.first_k),
        thread_(thread) {
#pragma unroll
    for (int pass = 0; pass < kLoads; ++pass) {
      const Patch patch = patch_of(pass);
      const Offset line = source_line(patch.exists ? patch.line : 0);
      const Offset elements =
          Order::of_line(line, Offset(source.line_stride)) + (kBuffered ? k_major(patch.k) : 0);
      offsets_[pass] = kBuffered ? bytes_of<Stored>(u32(elements)) : elements;
    }
    trim();
  }

  // Masks a last tile that K cuts short, as TileLoader's does.
  KDX_DEVICE void trim() {
    if constexpr (kBuffered && Operand::kPadK) {
      if (__builtin_expect(depth_ >= Operand::kDepth, true)) return;
      keep_branch();
#pragma unroll
      for (int pass = 0; pass < kLoads; ++pass) {
        if (patch_of(pass).k >= depth_) offsets_[pass] = Window::kOutside;
      }
    }
  }

  // Starts loading the next tile. Past the last one this gives zeros.
  KDX_DEVICE void fetch() {
    const Window window(origin_, depth_ > 0);
#pragma unroll
    for (int pass = 0; pass < kLoads; ++pass) {
      if constexpr (kBuffered) {
        staged_[pass] = window.load<Stored, kVector>(offsets_[pass]);
      } else {
        const int k = patch_of(pass).k;
        staged_[pass] = k < depth_ ? Run::load(origin_ + (offsets_[pass] + k_major(k))) : Run{};
      }
    }
    origin_ += Operand::kDepth * kGroup * k_stride_;
    depth_ -= Operand::kDepth;
  }

  // Replaces each vector of the tile fetched last with what `change` makes of it.
  template <class Change>
  KDX_DEVICE void transform(Change change) {
#pragma unroll
    for (int pass = 0; pass < kLoads; ++pass) staged_[pass] = change(staged_[pass]);
  }

  KDX_DEVICE void stash(char* tile) const {
#pragma unroll
    for (int pass = 0; pass < kLoads; ++pass) {
      const Patch patch = patch_of(pass);
      if (patch.exists)
        widen_to<T>(staged_[pass]).store(tile + SharedTile<Operand>::offset(patch.line, patch.k));
    }
  }

 private:
  using Run = Pack<Stored, kVector>;
  struct Patch {
    int line, k;
    bool exists;
  };

  KDX_DEVICE Offset k_major(u32 k) const { return Order::of_k(k) * Offset(k_stride_); }

  // Neighbouring threads take neighbouring addresses.
  KDX_DEVICE Patch patch_of(int pass) const {
    // One element at a time takes many passes. On one line, they share most of their address.
    constexpr int kSharers = most(kThreads / Operand::kLines, 1);
    if constexpr (kVector == 1 && kSharers * Operand::kLines == kThreads && kAcross % kSharers == 0)
      return {int(thread_ / kSharers), int(pass * kSharers + thread_ % kSharers), true};
    const u32 index = pass * kThreads + thread_;
    const bool exists = (pass + 1) * kThreads <= kVectors || index < kVectors;
    if constexpr (Operand::kShuffled) {
      const ShuffledPatch<Operand> own(index);
      return {own.line, own.k, exists};
    }
    return {int(index / kAcross), int(index % kAcross * kVector), exists};
  }

  i64 k_stride_;
  const Stored* origin_;
  int depth_;
  u32 thread_;
  Offset offsets_[kLoads];
  Run staged_[kLoads];
};

}  // namespace kdx::pipeline
