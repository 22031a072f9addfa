// The last kernel of grouped split-K: adds each tile's slices in order, and finishes the tile.
#pragma once

#include "gemm/epilogue.h"
#include "grouped_gemm/arguments.h"

namespace kdx::gemm {

// A tile has a work item for each slice. Here those items share out its elements instead.
template <class I, int kRows, int kColumns>
KDX_DEVICE void reduce_groups(const GroupTable& table) {
  using Sum = typename I::Sum;
  constexpr int kWidth = I::kReduceWidth;
  await_earlier_kernels();
  for (u32 item = block_index(); item < table.first_items[table.groups]; item += table.blocks) {
    const u32 group = table.group_of(item);
    const Arguments& args = table.record(group).gemm;
    const Work work = work_at(args.schedule, item - table.first_items[group], kRows, kColumns);
    const int slices = args.schedule.slices.value, end = least(kRows, args.m - work.row) * kColumns;
    for (int at = (work.slice * kReduceThreads + thread_index()) * kWidth; at < end;
         at += slices * kReduceThreads * kWidth) {
      const int row = work.row + at / kColumns, column = work.column + at % kColumns;
      if (column >= args.n) continue;
      Sum sums[kWidth] = {};
#pragma unroll 4
      for (int slice = 0; slice < slices; ++slice) {
        add_to(sums, Pack<Sum, kWidth>::load(partial_at<I>(args, slice, 0, row, column)));
      }
      finish<I>(args, sums, 0, row, column);
    }
  }
}

}  // namespace kdx::gemm
