// Copies A to the workspace with its columns in the order of the packed weights' K.
#pragma once

#include "gemm/arguments.h"

namespace kdx::gemm {

// A thread takes one column of kGatherRows rows. An index out of range gives zeros.
KDX_DEVICE void gather_columns(const GatherArguments& args) {
  u32 batch = block_index();
  const int column = args.blocks_per_row.split(batch) * kGatherThreads + thread_index();
  const int top = args.row_groups.split(batch) * kGatherRows;
  await_earlier_kernels();
  if (column >= args.k) return;

  const u32 from = args.order[column];
  const Input& a = args.source;
  u16 values[kGatherRows] = {};
  if (from < u32(args.k)) {
    const u16* source =
        static_cast<const u16*>(a.data) + batch * a.batch_stride + from * a.k_stride;
#pragma unroll
    for (int i = 0; i < kGatherRows; ++i)
      values[i] = source[least(top + i, args.m - 1) * a.line_stride];
  }
#pragma unroll
  for (int i = 0; i < kGatherRows; ++i) {
    if (top + i < args.m) args.copy[(i64(batch) * args.m + top + i) * args.k + column] = values[i];
  }
}

}  // namespace kdx::gemm
