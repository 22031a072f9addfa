// Block scales in the portable main loop, where a tile of K is one block.
//
// The matrix instructions sum each tile from zero. That partial sum is then promoted: multiplied
// by its row's and its column's scale, and added to a running f32 sum. A lane loads each of its
// scales once, a tile ahead, and no type or pointer is tested inside the loop.
#pragma once

#include "pipeline/portable_loop.h"
#include "tile/global_access.h"
#include "tile/lanes.h"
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

// The scales that a lane's sums need. `Layout` says what is known when compiling:
//   kRowBlocks, kColumnBlocks  whether A, and B, have block scales at all
//   kRowType, kColumnType      their types, or kNone
//   kRowsInShared              A's scales are in shared memory
//   kParts                     B's lines take turns among so many matrices (a gate and an up)
//   kSharedLines               each aligned run of so many lines of B's tile lies, for each part,
//                              in one block
template <class I, class Layout>
struct ScaleNeeds {
  using Wave = WaveTile<I>;
  using Mma = typename I::Mma;
  static constexpr int kRowSums = Mma::kSums / Mma::kLaneRows;
  static constexpr int kRepeatColumns = I::kWavesN * I::kWaveTileN;
  // So many of a lane's fragments along N share their scales, of which each has kEach.
  static constexpr int kSharing =
      Layout::kSharedLines % kRepeatColumns ? 1 : Layout::kSharedLines / kRepeatColumns;
  static constexpr int kEach =
      Layout::kSharedLines < I::kWaveTileN ? kRowSums : least(Layout::kParts, kRowSums);
  static constexpr int kRows = Wave::kRepeatsM * Mma::kLaneRows * Layout::kRowBlocks;
  static constexpr int kColumns = Wave::kRepeatsN / kSharing * kEach * Layout::kColumnBlocks;
  static constexpr int kSlots = I::kSkinny ? I::kStages : 1;

  // A line that has the lane's i-th scale of B. If the whole wave can name the same one, the
  // address takes only scalar registers.
  static KDX_DEVICE int line_of(const Wave& wave, int i) {
    if (Layout::kParts == 1 && Layout::kSharedLines % kRepeatColumns == 0)
      return i * Layout::kSharedLines;
    return wave.fragment_column(i / kEach * kSharing) + Mma::column(wave.lane, i % kEach);
  }
};

// Each lane loads the scales that it needs.
template <class I, class Layout>
class OwnScales {
  using Needs = ScaleNeeds<I, Layout>;
  static constexpr int kRows = Needs::kRows, kColumns = Needs::kColumns;

 public:
  static constexpr int kLoads = kRows * (Layout::kRowType == DataType::kNone ? 2 : 1) +
                                kColumns * (Layout::kColumnType == DataType::kNone ? 2 : 1);

  // a_index(row) and b_index(line) place the first scale of a row, and of a line, of the tile.
  // Wave group `group` takes every kWaveGroups-th tile of K.
  template <class IndexA, class IndexB>
  KDX_DEVICE OwnScales(const WaveTile<I>& wave, int group, const ScaleSource& a, IndexA a_index,
                       const ScaleSource& b, IndexB b_index)
      : a_(
            a, [&](int i) { return a_index(wave.lane_row(i)); }, group, I::kWaveGroups),
        b_(b, [&](int i) { return b_index(Needs::line_of(wave, i)); }, group, I::kWaveGroups) {}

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

  KDX_DEVICE float factor(int i, int j) const { return factors_[i][j]; }

 private:
  ScaleLoader<kRows, Layout::kRowType, Layout::kRowsInShared, Needs::kSlots> a_;
  ScaleLoader<kColumns, Layout::kColumnType, false, Needs::kSlots> b_;
  float factors_[most(kRows, 1)][most(kColumns, 1)];
};

#ifdef __CUDA_ARCH__

template <class I, class Layout>
using LoadedScales = OwnScales<I, Layout>;

#else

// The same, for a lane that needs many scales, or whose scales' type is known only at run time, so
// that each would cost two loads and a conversion. The wave's scales are listed, its rows' and then
// its columns'. Each lane loads and converts one of the list, and then takes those that it needs
// from the other lanes.
template <class I, class Layout>
class PooledScales {
  using Needs = ScaleNeeds<I, Layout>;
  using Mma = typename I::Mma;
  static constexpr int kRows = Needs::kRows, kColumns = Needs::kColumns;
  static constexpr int kWaveRows = WaveTile<I>::kRepeatsM * I::kWaveTileM;
  // A second register holds the rest of a list that is longer than the wave.
  static constexpr int kRegisters = ceil_div(kWaveRows + kColumns, kWaveSize);
  static constexpr DataType kType =
      Layout::kRowType == Layout::kColumnType ? Layout::kRowType : DataType::kNone;
  static constexpr int kLoads = kRegisters * (kType == DataType::kNone ? 2 : 1);
  template <int kCount>
  using Loader = ScaleLoader<kCount, kType, false, Needs::kSlots>;

 public:
  // On RDNA 3 a lane's sums are every other column, so half of the lanes hold only gates.
  static constexpr bool kHasEveryPart =
      Layout::kParts == 1 || Mma::column(0, 1) == Mma::column(0, 0) + 1;
  // All lanes must need the same scales of B. Up to four loads of a declared type are as cheap.
  static constexpr bool kPays =
      kRows > 0 && kColumns > 0 && !Layout::kRowsInShared &&
      Layout::kSharedLines % I::kWaveTileN == 0 && kHasEveryPart && kRegisters <= 2 &&
      OwnScales<I, Layout>::kLoads > (kType == DataType::kNone ? kLoads : 4);

  template <class... Sources>
  KDX_DEVICE PooledScales(const WaveTile<I>& wave, int group, const Sources&... sources)
      : first_(loader<1>(wave.lane, wave, group, sources...)),
        second_(loader<kRegisters - 1>(kWaveSize + wave.lane, wave, group, sources...)),
        lane_(wave.lane) {}

  KDX_DEVICE void fetch(int slot = 0) {
    first_.fetch(slot);
    second_.fetch(slot);
  }

  KDX_DEVICE void prepare(int slot = 0) {
    schedule_boundary();
    const float list[2] = {first_.get(slot, 0), kRegisters == 2 ? second_.get(slot, 0) : 0};
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int top = i / Mma::kLaneRows * I::kWaveTileM;
      rows_[i] = shuffle(list[top / kWaveSize],
                         top % kWaveSize + Mma::row(lane_, i % Mma::kLaneRows * Needs::kRowSums));
    }
#pragma unroll
    for (int j = 0; j < kColumns; ++j)
      columns_[j] = read_lane(list[(kWaveRows + j) / kWaveSize], (kWaveRows + j) % kWaveSize);
    schedule_boundary();
  }

  KDX_DEVICE float factor(int i, int j) const { return rows_[i] * columns_[j]; }

 private:
  // Loads the scale at that `place` of the list. Past its end, the last.
  template <int kCount, class IndexA, class IndexB>
  static KDX_DEVICE Loader<kCount> loader(int place, const WaveTile<I>& wave, int group,
                                          const ScaleSource& a, IndexA a_index,
                                          const ScaleSource& b, IndexB b_index) {
    const bool is_row = place < kWaveRows;
    const int row = least(place, kWaveRows - 1), column = least(place - row - 1, kColumns - 1);
    const i64 of_a = a_index(wave.fragment_row(row / I::kWaveTileM) + row % I::kWaveTileM);
    const i64 of_b = b_index(Needs::line_of(wave, most(column, 0)));
    const ScaleSource source{is_row ? a.data : b.data, is_row ? a.type : b.type,
                             is_row ? a.step : b.step, b.blocks};
    return {source, [&](int) { return is_row ? of_a : of_b; }, group, I::kWaveGroups};
  }

  Loader<1> first_;
  Loader<kRegisters - 1> second_;
  int lane_;
  float rows_[most(kRows, 1)], columns_[most(kColumns, 1)];
};

template <class I, class Layout>
using LoadedScales =
    Choose<PooledScales<I, Layout>::kPays, PooledScales<I, Layout>, OwnScales<I, Layout> >;

#endif

// The main loop's `Scaling` for block scales.
template <class I, class Layout>
struct BlockScaling : LoadedScales<I, Layout> {
  using Wave = WaveTile<I>;
  using Needs = ScaleNeeds<I, Layout>;

  float sums[Wave::kRepeatsM][Wave::kRepeatsN][I::Mma::kSums] = {};

  template <class IndexA, class IndexB>
  KDX_DEVICE BlockScaling(const Wave& wave, int group, const ScaleSource& a, IndexA a_index,
                          const ScaleSource& b, IndexB b_index)
      : LoadedScales<I, Layout>(wave, group, a, a_index, b, b_index) {}

  KDX_DEVICE void promote(Wave& wave) {
#pragma unroll
    for (int i = 0; i < Wave::kRepeatsM; ++i) {
#pragma unroll
      for (int j = 0; j < Wave::kRepeatsN; ++j) {
#pragma unroll
        for (int e = 0; e < I::Mma::kSums; ++e) {
          const int row = i * I::Mma::kLaneRows + e / Needs::kRowSums;
          const int column = j / Needs::kSharing * Needs::kEach + e % Needs::kEach;
          sums[i][j][e] += float(wave.sums.fragments[i][j][e]) *
                           this->factor(Needs::kRows ? row : 0, Needs::kColumns ? column : 0);
        }
        wave.sums.fragments[i][j] = {};
      }
    }
  }
};

}  // namespace kdx::pipeline
