// Narrows the intermediate to 8 bits in the first product's epilogue, where a tile is one block of
// y's scales wide. The results have the same bits as those of the kernel in quantize.h.
#pragma once

#include "fused_moe/hopper_scales.h"
#include "fused_moe/quantize.h"

namespace kdx::moe {

// Divides as `/` does, but with no branch, so that many quotients can be in progress at once. It
// takes a positive scale, and values no more than a few hundred times that.
class ScaleDivisor {
 public:
  KDX_DEVICE explicit ScaleDivisor(float scale)
      // A tiny scale's remainders would underflow.
      : boost_(scale < 0x1p-60f ? 0x1p64f : 1.0f), scale_(scale * boost_) {
    const float guess = fast_reciprocal(scale_);
    reciprocal_ = fused_multiply_add(fused_multiply_add(-scale_, guess, 1.0f), guess, guess);
  }
  KDX_DEVICE float divide(float value) const {
    const float boosted = value * boost_, guess = boosted * reciprocal_;
    return fused_multiply_add(fused_multiply_add(-scale_, guess, boosted), reciprocal_, guess);
  }

 private:
  float boost_, scale_, reciprocal_;
};

// The warps of a tile each hold 16 of its columns at a time. They `note` all their values, `agree`
// on each row's scale through shared memory, and then `store`.
template <class I>
class TileQuantizer {
  using P = typename I::Up;
  static constexpr int kRows = P::A::kLines, kThreads = Stages<P>::kGroupWarps * 32;
  // Each wave group has every row's largest magnitude, and then its scale. They end the staging.
  static constexpr int kWords = P::kWaveGroups * 2 * kRows;
  static_assert(kRows % 16 == 0 && kRows <= kThreads);

 public:
  KDX_DEVICE TileQuantizer(char* shared, u32 lane)
      : group_(P::kWaveGroups > 1 ? thread_index() / kThreads : 0),
        lane_(lane),
        largest_(words(shared) + group_ * 2 * kRows) {}

  // Run by one warp, before the kernel's first barrier.
  static KDX_DEVICE void initialize(char* shared, u32 lane) {
    for (int i = lane; i < kWords; i += 32) words(shared)[i] = 0;
  }

  // `values` are a thread's eight of 16 rows and 16 columns, of which so many `columns` exist.
  KDX_DEVICE void note(const float* values, int first_row, int columns) const {
    // As bits, a NaN is larger than any number, and so reaches the scale.
    u32 own[4] = {};
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const u32 mask = int(lane_ / 4) + e / 2 % 2 * 8 < columns ? 0x7fffffff : 0;
      own[own_row_of(e)] = most(own[own_row_of(e)], bit_cast<u32>(values[e]) & mask);
    }
    // Each exchange halves the rows that a lane looks after.
    const auto merge = [&](u32 low, u32 high, u32 bit) {
      return most(lane_ & bit ? high : low, __shfl_xor_sync(~0u, lane_ & bit ? low : high, bit));
    };
    const u32 merged = merge(merge(own[0], own[2], 16), merge(own[1], own[3], 16), 8);
    atomicMax_block(largest_ + first_row + lane_ % 4 * 4 + lane_ / 8, merged);
  }

  KDX_DEVICE void agree(const Strided& y_scales, const Work& work) const {
    named_barrier<kThreads>(1 + group_);
    if (const int row = thread_index() % kThreads; row < kRows) {
      const u32 place = place_of_row(row);
      const float scale = scale_for<I>(largest_[place]);
      largest_[place] = 0;
      scales()[place] = scale;
      if (row < work.rows)
        ((float*)y_scales.data)[y_scales.index(work.first_row + row, work.column_tile)] = scale;
    }
    named_barrier<kThreads>(1 + group_);
  }

  // Stores what `note` was given, from that column of y on. y's rows are padded to whole blocks.
  KDX_DEVICE void store(const float* values, int first_row, int column, const Strided& y,
                        const Work& work) const {
    const auto own = load_own_rows(scales(), first_row, lane_);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const ScaleDivisor even(own.get(half * 2)), odd(own.get(half * 2 + 1));
      const float* at = values + half * 4;
      const float quotients[] = {even.divide(at[0]), even.divide(at[2]), odd.divide(at[1]),
                                 odd.divide(at[3])};
      // Transposed, a lane has columns c, c + 8, c + 1 and c + 9 of one row. A swap with its
      // neighbour makes that four in a run.
      const u32 mine = movmatrix_transpose(narrow_all<typename I::Y, 4>(quotients).words[0]);
      const u32 other = __shfl_xor_sync(~0u, mine, 1);
      const u32 run = __byte_perm(mine, other, lane_ % 2 ? 0x3175 : 0x6420);
      const int row = first_row + half * 8 + lane_ / 4;
      char* place = (char*)y.data + u64(work.first_row + row) * u32(y.strides[0]) + column +
                    lane_ % 2 * 8 + lane_ % 4 / 2 * 4;
      if (row < work.rows) *reinterpret_cast<u32*>(place) = run;
    }
  }

 private:
  static KDX_DEVICE u32* words(char* shared) {
    return reinterpret_cast<u32*>(shared + Stages<P>::kBarriers) - kWords;
  }
  KDX_DEVICE float* scales() const { return reinterpret_cast<float*>(largest_ + kRows); }

  u32 group_, lane_;
  u32* largest_;
};

}  // namespace kdx::moe
