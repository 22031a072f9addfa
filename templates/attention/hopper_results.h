// From a warp's 16 rows of sums, in wgmma's layout, to out or to the workspace.
#pragma once

#include "attention/hopper_rings.h"
#include "attention/results.h"
#include "pipeline/hopper/store_buffers.h"

namespace kdx::attention {

// A box of 16 rows by 32 columns. A lane reads back 16 bytes of each of the rows that it summed.
template <class I, int kWarps>
using ResultBuffers = pipeline::StoreBuffers<typename I::T, 16, 64, kWarps,
                                             kWarps * kStagingBytesAWarp, /*kByTma=*/false>;

// The sums are of the columns from `first_column` on, and the lane's first row is `in_tile`.
template <class I, class Buffers, int kCount>
KDX_DEVICE void write_rows(const Item<I>& item, int in_tile, int first_column,
                           float (&sums)[kCount], const Denominator (&keys)[2], Buffers buffers) {
  using T = typename I::T;
  // Opaque, or all that follows from it would be worked out ahead of the main loop, and kept.
  const int lane = opaque(thread_index()) % 32;
  const Row rows[2] = {item.row(in_tile), item.row(in_tile + 8)};
  const bool leader = first_column == 0 && lane % 4 == 0;
  if (I::kSplitKeys && uniform(item.slices) > 1) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (!rows[r].exists) continue;
      const PartialRow<I> partial(item, item.slice, in_tile + r * 8);
      if (leader) partial.denominator() = keys[r];
#pragma unroll
      for (int i = r * 2; i < kCount; i += 4)
        partial.write(first_column + lane % 4 * 2 + i / 4 * 8, {sums[i], sums[i + 1]});
    }
    return;
  }

  const RowWriter<I> writers[2] = {{item, rows[0], keys[0], leader && rows[0].exists},
                                   {item, rows[1], keys[1], leader && rows[1].exists}};
  const float factors[2] = {writers[0].factor(), writers[1].factor()};
  // A row that keeps no key gives 0, even if its sums are NaN.
  if (__builtin_expect(__any_sync(~0u, factors[0] == 0 || factors[1] == 0), 0)) {
    keep_branch();
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] = factors[i / 2 % 2] == 0 ? 0 : sums[i];
  }
  // The stores come last, so that no box waits for the one before to come back.
  Pack<T, 8> runs[kCount / 16][2];
#pragma unroll
  for (int box = 0; box < kCount / 16; ++box) {
    float results[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) results[i] = sums[box * 16 + i] * factors[i / 2 % 2];
    buffers.put(narrow_all<T, 16>(results), lane);
#pragma unroll
    for (int r = 0; r < 2; ++r)
      runs[box][r] = Pack<T, 8>::load(buffers.last() + swizzled<64>(r * 512 + lane * 16));
  }
#pragma unroll
  for (int box = 0; box < kCount / 16; ++box) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (rows[r].exists) writers[r].store(first_column + box * 32 + lane % 4 * 8, runs[box][r]);
    }
  }
}

}  // namespace kdx::attention
