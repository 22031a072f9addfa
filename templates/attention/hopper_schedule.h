// Scheduler's table of work, for so few sequences that a warp holds one in each lane. Each block
// works it out for itself, which is quicker than another launch.
#pragma once

#include "attention/schedule.h"

namespace kdx::attention {

template <class I>
class FewSequences {
 public:
  static KDX_DEVICE bool takes(const Arguments& args) {
    return I::kPadSeqlen && args.work && args.batch <= kFewSequences;
  }

  KDX_DEVICE explicit FewSequences(const Arguments& args) {
    if (!takes(args)) return;
    const int lane = thread_index() % 32;
    own_ = lane < args.batch ? sequence_at(args, lane) : Work{};
    const u32 row_tiles = row_tiles_of<I>(args, own_), key_tiles = key_tiles_of<I>(args, own_);
    own_.slices = 1;
    if (I::kSplitKeys && args.k_batch.value > 1) {
      const u64 slices = __shfl_sync(~0u, sum_up_to_lane(row_tiles), 31) * args.k_batch.value;
      const u64 steps = __shfl_sync(~0u, sum_up_to_lane(u64(row_tiles) * key_tiles), 31);
      const u32 slice_tiles = most<u64>(ceil_div(steps, most<u64>(slices, 1)), 1);
      own_.slices = most(ceil_div(key_tiles, slice_tiles), 1u);
    }
    const u64 count = u64(row_tiles) * own_.slices;
    start_ = least<u64>(sum_up_to_lane(count) - count, args.items);
    const u32 fitting = least(row_tiles, (args.items - start_) / own_.slices);
    used_ = __reduce_max_sync(~0u, fitting ? start_ + fitting * own_.slices : 0);
  }

  KDX_DEVICE Item<I> item(const Arguments& args, u32 block) const {
    const u32 head_tile = args.head_tiles.split(block), number = args.first_item + block;
    if (number >= used_) return {args, Work{}, number, head_tile};
    // The last sequence that starts at or before the item. Empty ones share the next one's start.
    const int at = __popc(__ballot_sync(~0u, start_ <= number)) - 1;
    const auto its = [&](int value) { return __shfl_sync(~0u, value, at); };
    const u32 slices = its(own_.slices), place = number - its(start_);
    Work work{at,
              its(own_.first_query),
              its(own_.queries),
              its(own_.first_key),
              its(own_.keys),
              0,
              0,
              int(slices)};
    work = item_of_sequence(work, row_tiles_of<I>(args, work), place / slices, place % slices);
    return {args, work, number, head_tile};
  }

 private:
  static KDX_DEVICE u64 sum_up_to_lane(u64 value) {
#pragma unroll
    for (u32 step = 1; step < 32; step *= 2) {
      const u64 earlier = __shfl_up_sync(~0u, value, step);
      value += thread_index() % 32 >= step ? earlier : 0;
    }
    return value;
  }

  Work own_;
  u32 start_, used_;
};

}  // namespace kdx::attention
