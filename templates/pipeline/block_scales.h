// Block scales in the portable main loop, where a tile of K is one block.
//
// The matrix instructions sum each tile from zero. That partial sum is then promoted: multiplied
// by its row's and its column's scale, and added to a running f32 sum. A lane loads each of its
// scales once, a tile ahead, and no type or pointer is tested inside the loop.
#pragma once

#include "pipeline/portable_loop.h"
#include "tile/global_access.h"
#include "tile/numeric.h"

namespace kdx::pipeline {

// An operand's scales: `blocks` along K, `step` elements apart. With no data they are all 1.
struct ScaleSource {
  const void* data;
  DataType type;
  i64 step;
  int blocks;
};

// Streams a lane's kCount scales along K. kDeclared is their type, or kNone for the source's own.
// A loop with several tiles in flight gives each of them one of kSlots sets of registers.
template <int kCount, DataType kDeclared, bool kInShared, int kSlots>
class ScaleLoader {
 public:
  // index(i) is where scale i of block 0 lies. This loader takes blocks first, first + hop, ...
  template <class Index>
  KDX_DEVICE ScaleLoader(const ScaleSource& source, Index index, int first, int hop)
      : blocks_left_(ceil_div(source.blocks - first, hop)) {
    // An absent scale is read like any other, from a constant.
    const bool present = source.data && blocks_left_ > 0;
    type_ = kDeclared != DataType::kNone ? kDeclared : present ? source.type : DataType::kF32;
    const i64 bytes = !present ? 0 : type_ == DataType::kF32 ? 4 : 2;
    const char* data = static_cast<const char*>(present ? source.data : one());
    step_ = source.step * hop * bytes;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      addresses_[i] = data + (index(i) + first * source.step) * bytes;
      // The direct loop promotes once before its first fetch, and so adds 0 times 0.
      low_[0][i] = high_[0][i] = 0;
    }
  }

  // Starts loading the next block's. Past the last block it gives that one's again.
  KDX_DEVICE void fetch(int slot) {
    const i64 step = --blocks_left_ > 0 ? step_ : 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (kDeclared == DataType::kF32) {
        low_[slot][i] = read<u32>(addresses_[i]);
      } else {
        // Halves serve every type without a branch, and never read past a 16-bit tensor's end.
        low_[slot][i] = read<u16>(addresses_[i]);
        if constexpr (kDeclared == DataType::kNone)
          high_[slot][i] = read<u16>(addresses_[i] + (type_ == DataType::kF32 ? 2 : 0));
      }
      addresses_[i] += step;
    }
  }

  KDX_DEVICE float get(int slot, int i) const {
    if constexpr (kCount == 0) {
      // Opaque, so that a real product moves the other operand's scale out of its load's register.
      return bit_cast<float>(opaque(bit_cast<u32>(1.0f)));
    } else if constexpr (kDeclared != DataType::kNone) {
      return widen_bits(pinned(low_[slot][i]), kDeclared);
    } else {
      const u32 both = pick_bytes<0, 1, 4, 5>(pinned(low_[slot][i]), pinned(high_[slot][i]));
      const float half = widen(f16{u16(both)});
      const float wide = bit_cast<float>(both & (type_ == DataType::kF32 ? ~0u : 0xffff0000));
      return type_ == DataType::kF16 ? half : wide;
    }
  }

 private:
  // Keeps the compiler from working on a loaded value, and so waiting for it, any earlier. Even the
  // widening of a half would count.
  static KDX_DEVICE u32 pinned(u32 loaded) {
    Choose<kDeclared == DataType::kF32, u32, u16> bits = loaded;
#ifdef __AMDGCN__
    asm volatile("" : "+v"(bits));
#endif
    return bits;
  }
  static KDX_DEVICE const void* one() {
    static const u32 kOne = kDeclared == DataType::kF16    ? 0x3c00
                            : kDeclared == DataType::kBf16 ? 0x3f80
                                                           : 0x3f800000;
    return &kOne;
  }
  template <class T>
  static KDX_DEVICE T read(const char* address) {
    return kInShared ? *reinterpret_cast<const T*>(address) : load_global<T>(address);
  }

  const char* addresses_[most(kCount, 1)];
  u32 low_[kSlots][most(kCount, 1)], high_[kSlots][most(kCount, 1)];
  DataType type_;
  i64 step_;
  int blocks_left_;
};

// The main loop's `Scaling` for block scales. `Layout` says what is known when compiling:
//   kRowBlocks, kColumnBlocks  whether A, and B, have block scales at all
//   kRowType, kColumnType      their types, or kNone
//   kRowsInShared              A's scales are in shared memory
//   kParts                     B's lines take turns among so many matrices (a gate and an up)
//   kSharedLines               each aligned run of so many lines of B's tile lies, for each part,
//                              in one block
template <class I, class Layout>
class BlockScaling {
  using Wave = WaveTile<I>;
  using Mma = typename I::Mma;
  static constexpr int kSums = Mma::kSums, kRowSums = kSums / Mma::kLaneRows;
  static constexpr int kRepeatColumns = I::kWavesN * I::kWaveTileN;
  // So many of a lane's fragments along N share their scales, of which each has kEach.
  static constexpr int kSharing =
      Layout::kSharedLines % kRepeatColumns ? 1 : Layout::kSharedLines / kRepeatColumns;
  static constexpr int kEach =
      Layout::kSharedLines < I::kWaveTileN ? kRowSums : least(Layout::kParts, kRowSums);
  static constexpr int kRows = Wave::kRepeatsM * Mma::kLaneRows * Layout::kRowBlocks;
  static constexpr int kColumns = Wave::kRepeatsN / kSharing * kEach * Layout::kColumnBlocks;

 public:
  float sums[Wave::kRepeatsM][Wave::kRepeatsN][kSums] = {};

  // a_index(row) and b_index(line) place the first scale of a row, and of a line, of the tile.
  // Wave group `group` takes every kWaveGroups-th tile of K.
  template <class IndexA, class IndexB>
  KDX_DEVICE BlockScaling(const Wave& wave, int group, const ScaleSource& a, IndexA a_index,
                          const ScaleSource& b, IndexB b_index)
      : a_(
            a, [&](int i) { return a_index(wave.lane_row(i)); }, group, I::kWaveGroups),
        b_(b, [&](int i) { return b_index(line_of(wave, i)); }, group, I::kWaveGroups) {}

  // Starts loading the next block's scales.
  KDX_DEVICE void fetch(int slot = 0) {
    a_.fetch(slot);
    b_.fetch(slot);
  }

  // Multiplies those together for the next `promote`, which frees their registers. It is pinned in
  // place: earlier it would wait for younger loads, and later it would need copies of the scales.
  KDX_DEVICE void prepare(int slot = 0) {
    schedule_boundary();
    float columns[most(kColumns, 1)];
#pragma unroll
    for (int j = 0; j < most(kColumns, 1); ++j) columns[j] = b_.get(slot, j);
#pragma unroll
    for (int i = 0; i < most(kRows, 1); ++i) {
      const float row = a_.get(slot, i);
#pragma unroll
      for (int j = 0; j < most(kColumns, 1); ++j)
        factors_[i][j] = bit_cast<float>(opaque(bit_cast<u32>(row * columns[j])));
    }
    schedule_boundary();
  }

  KDX_DEVICE void promote(Wave& wave) {
#pragma unroll
    for (int i = 0; i < Wave::kRepeatsM; ++i) {
#pragma unroll
      for (int j = 0; j < Wave::kRepeatsN; ++j) {
#pragma unroll
        for (int e = 0; e < kSums; ++e) {
          const float factor = factors_[kRows ? i * Mma::kLaneRows + e / kRowSums : 0]
                                       [kColumns ? j / kSharing * kEach + e % kEach : 0];
          sums[i][j][e] += float(wave.sums.fragments[i][j][e]) * factor;
        }
        wave.sums.fragments[i][j] = {};
      }
    }
  }

 private:
  // A line that has the lane's i-th scale of B. If the whole wave can name the same one, the
  // address takes only scalar registers.
  static KDX_DEVICE int line_of(const Wave& wave, int i) {
    if (Layout::kParts == 1 && Layout::kSharedLines % kRepeatColumns == 0)
      return i * Layout::kSharedLines;
    return wave.fragment_column(i / kEach * kSharing) + Mma::column(wave.lane, i % kEach);
  }

  static constexpr int kSlots = I::kSkinny ? I::kStages : 1;
  ScaleLoader<kRows, Layout::kRowType, Layout::kRowsInShared, kSlots> a_;
  ScaleLoader<kColumns, Layout::kColumnType, false, kSlots> b_;
  float factors_[most(kRows, 1)][most(kColumns, 1)];
};

}  // namespace kdx::pipeline
