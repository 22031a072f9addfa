// How packed 4-bit weights reach a stage, and how they lie there.
//
// In memory, 16 shuffled rows lie together: 256 bytes for each run of 32 along K, and then 256 for
// each 16 bytes of a row's scales. So one bulk copy brings all that a stage needs of those rows,
// with no tensor map, and ldmatrix reads it as it is, with no swizzle. Scales come only with some
// stages, and consumers keep them in registers for the next ones.
#pragma once

#include "pipeline/hopper/loaders.h"
#include "pipeline/packing.h"
#include "tile/dequantize.h"

namespace kdx::pipeline {

constexpr int kShuffledRows = 16, kChunkBytes = kShuffledRows * 16;

// Each 16 rows have a chunk for each run, and one more for their scales.
template <class Operand>
struct StageTile<Operand, Choose<Operand::kPacked, void, int>> {
  static constexpr int kRuns = Operand::kDepth / kRunWeights, kScales = kRuns * kChunkBytes;
  static constexpr int kGroupBytes = kScales + kChunkBytes;
  static constexpr int kBytes = Operand::kLines / kShuffledRows * kGroupBytes;
  static constexpr int kScaleBytes = kSame<typename Operand::Stored, fp4> ? 1 : 4;
  static_assert(kBitsOf<typename Operand::Stored> == 4 && kRuns <= 4 && Operand::kSharers == 1);

  // What code for other tiles asks of any.
  static constexpr int kSlabK = Operand::kDepth, kSlabs = 1;
  int lines = Operand::kLines;

  KDX_DEVICE int bytes() const { return kBytes; }

  static KDX_DEVICE u32 offset(u32 row) {
    return row / kShuffledRows * kGroupBytes + row % kShuffledRows * 16;
  }
  // Where the scale of that k lies among a row's scales.
  static KDX_DEVICE u32 scale_byte(u32 k, u32 group_shift) {
    return (k >> group_shift) * kScaleBytes;
  }
  // Scales come once for four spans of K, which a chunk always covers. A span is a stage, unless
  // int4's groups are shorter: then it is a run.
  static KDX_DEVICE bool spans_stages(u32 group_shift) {
    return kScaleBytes == 1 || 1u << group_shift >= Operand::kDepth;
  }
};

// The rows of a tile of kLines, which is gated if kParts is 2. The stage has them in their order in
// memory: the gate's and then the up projection's, unless they are interleaved.
template <int kLines, int kParts>
struct PackedRows {
  GatedColumns gated;

  KDX_DEVICE bool in_halves() const { return kParts == 2 && gated.step == 1; }
  // The stage's row for the tile's `column` of results.
  KDX_DEVICE u32 in_stage(u32 column, u32 part) const {
    return in_halves() ? part * (kLines / 2) + column : column * kParts + part;
  }
  // The weights' row that starts a `group` of 16 in the stage. The tile starts at column `first` of
  // `columns`, and groups past the last repeat it.
  KDX_DEVICE int in_memory(int group, int first, int columns) const {
    const int row = group * kShuffledRows;
    if (!in_halves()) return least(first * kParts + row, columns * kParts - kShuffledRows);
    return least(first + row % (kLines / 2), columns - kShuffledRows) +
           row / (kLines / 2) * gated.up;
  }
};

// Each of the producer's four warps copies a quarter of the rows.
template <class Operand>
class PackedRowLoader {
  using Tile = StageTile<Operand>;
  static constexpr int kGroups = Operand::kLines / kShuffledRows / 4;

 public:
  // `words` is the first row, and `row_of` is PackedRows::in_memory for a group.
  template <class RowOf>
  KDX_DEVICE PackedRowLoader(const int32* words, i64 row_words, u32 k, u32 group_shift, u32 warp,
                             Eviction eviction, RowOf row_of)
      : eviction_(eviction),
        runs_(ceil_div<u32>(k, kRunWeights)),
        group_shift_(group_shift),
        window_mask_(4 * (Tile::spans_stages(group_shift) ? Operand::kDepth : kRunWeights) - 1),
        offset_(warp * kGroups * Tile::kGroupBytes) {
#pragma unroll
    for (int i = 0; i < kGroups; ++i)
      groups_[i] = reinterpret_cast<const char*>(words + row_of(warp * kGroups + i) * row_words);
  }

  // Called by one lane of each warp. It arrives once, and expects `more_bytes` beside its own.
  // Runs past K keep what the stage held. Any 4 bits are finite, and they meet zeros of A.
  KDX_DEVICE void load(u32 tile, u32 k_tile, bool is_first, Barrier full,
                       u32 more_bytes = 0) const {
    const u32 first = k_tile * Tile::kRuns, k = first * kRunWeights;
    const u32 bytes = least<u32>(runs_ - first, Tile::kRuns) * kChunkBytes;
    const bool has_scales = is_first || (k & window_mask_) == 0;
    full.arrive_expect_tx(kGroups * (bytes + has_scales * kChunkBytes) + more_bytes);
    copy(tile, first, bytes, full);
    if (has_scales)
      copy(tile + Tile::kScales, runs_ + Tile::scale_byte(k, group_shift_) / 16, kChunkBytes, full);
  }

  // Brings the first scales and so many tiles of K into L2. Called by one lane of each warp.
  KDX_DEVICE void prefetch(u32 k_tiles) const {
#pragma unroll
    for (const char* group : groups_) {
      bulk_prefetch(group + u64(runs_) * kChunkBytes, kChunkBytes);
      bulk_prefetch(group, least(runs_, k_tiles * Tile::kRuns) * kChunkBytes);
    }
  }

 private:
  KDX_DEVICE void copy(u32 destination, u32 chunk, u32 bytes, Barrier full) const {
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      bulk_load(destination + offset_ + i * Tile::kGroupBytes,
                groups_[i] + u64(chunk) * kChunkBytes, bytes, full, eviction_);
    }
  }

  const char* groups_[kGroups];
  Eviction eviction_;
  u32 runs_, group_shift_, window_mask_, offset_;
};

}  // namespace kdx::pipeline
