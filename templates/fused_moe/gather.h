// Copies a product's rows with their columns in each expert's own order, for packed weights whose
// inputs were sorted by GPTQ's g_idx.
#pragma once

#include "fused_moe/schedule.h"
#include "tile/numeric.h"

namespace kdx::moe {

// A block takes one row tile.
template <class I>
KDX_DEVICE void gather(const GatherArguments& args) {
  await_earlier_kernels();
  if (block_index() >= args.routing.totals->tiles) return;
  const Work work = work_at<I::Up::A::kLines>(args.routing.bands[block_index()], block_index(), 1);
  const auto* order = static_cast<const u32*>(args.order.data) + args.order.index(work.expert);
  const auto* source = static_cast<const u16*>(args.source.data);
#pragma unroll 1
  for (u32 k = thread_index(); k < args.k; k += kHelperThreads) {
    const u32 column = least(order[k * args.order.strides[1]], args.k - 1);
#pragma unroll 4
    for (u32 row = work.first_row; row < work.first_row + work.rows; ++row) {
      const u32 line = args.own_rows ? args.routing.tokens[row] : row;
      args.copy[row * args.pitch + k] = source[args.source.index(line, column)];
    }
  }
  if (!args.own_rows) return;
  for (int row = thread_index(); row < work.rows; row += kHelperThreads)
    args.own_rows[work.first_row + row] = work.first_row + row;
}

}  // namespace kdx::moe
