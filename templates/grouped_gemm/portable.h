// The portable grouped kernel. Its blocks are persistent, and take the tiles of all groups in turn.
// For each, a block finds the group by a binary search of the table in the workspace, loads that
// group's arguments, and runs the portable GEMM kernel's compute_tile on them.
#pragma once

#include "gemm/portable.h"
#include "grouped_gemm/arguments.h"

namespace kdx::gemm {

// The main loop needs its addresses in scalar registers, which a load from memory does not give.
template <class I>
KDX_DEVICE Arguments uniform_arguments(const Arguments& stored) {
  struct Words {
    u32 words[sizeof(Arguments) / 4];
  } copy{};
#pragma unroll
  for (u32 w = 0; w < (sizeof(Arguments) - unused_bytes(I::kDs)) / 4; ++w) {
    copy.words[w] = uniform(reinterpret_cast<const u32*>(&stored)[w]);
  }
  return bit_cast<Arguments>(copy);
}

template <class I>
KDX_DEVICE void grouped_portable(const GroupTable& table, char* shared) {
  await_earlier_kernels();
  const u32 items = uniform(table.first_items[table.groups]);
#pragma unroll 1
  for (u32 item = item_of_block<I::kXcds>(block_index(), table.blocks); item < items;
       item += table.blocks) {
    const u32 group = uniform(table.group_of(item));
    const u32 own_item = item - uniform(table.first_items[group]);
#ifdef __CUDA_ARCH__
    compute_tile<I, true>(table.record(group).gemm, own_item, shared);
#else
    compute_tile<I, true>(uniform_arguments<I>(table.record(group).gemm), own_item, shared);
#endif
    block_barrier();
  }
}

}  // namespace kdx::gemm
