// The second kernel of split-K: adds the slices' partial sums, always in the same order.
#pragma once

#include "gemm/epilogue.h"

namespace kdx::gemm {

// A block takes a run of one row. Its threads form kParts teams that each add every kParts-th
// slice, which keeps many loads in flight when the output is small and the slices are many.
template <class I>
KDX_DEVICE void reduce_slices(const ReduceArguments& reduce, char* shared) {
  using Sum = typename I::Sum;
  constexpr int kWidth = I::kReduceWidth, kParts = I::kReduceParts, kTeam = kReduceThreads / kParts;
  using Run = Pack<Sum, kWidth>;
  const Arguments& args = reduce.gemm;
  const int part = thread_index() / kTeam;
  u32 line = block_index();
  const int column = (reduce.blocks_per_row.split(line) * kTeam + thread_index() % kTeam) * kWidth;
  const int batch = line / args.m, row = line % args.m;
  await_earlier_kernels();

  Sum sums[kWidth] = {};
  if (column < args.n) {
#pragma unroll 4
    for (int slice = part; slice < int(args.schedule.slices.value); slice += kParts) {
      add_to(sums, Run::load(partial_at<I>(args, slice, batch, row, column)));
    }
  }
  Run mine;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) mine.set(i, sums[i]);
  mine.store(shared + thread_index() * Run::kBytes);
  block_barrier();
  if (part > 0 || column >= args.n) return;
#pragma unroll
  for (int other = 1; other < kParts; ++other) {
    add_to(sums, Run::load(shared + (other * kTeam + thread_index()) * Run::kBytes));
  }
  finish<I>(args, sums, batch, row, column);
}

}  // namespace kdx::gemm
