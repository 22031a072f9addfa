// What the launcher hands to the grouped kernels: a table, in the workspace, of one GEMM a group.
// For lists the host writes it; for offsets, which the host never sees, a kernel does.
#pragma once

#include "gemm/arguments.h"

namespace kdx::gemm {

struct Group {
  // Where the group lies in tensor maps that all groups share.
  int first_row, b_batch;
  Arguments gemm;
};

// A row of partial sums takes whole lines of 128 bytes, as in ops/gemm/tiling.py.
inline i64 partials_pitch(i64 n) { return ceil_div<i64>(n, 32) * 32; }

// A stored Group or Arguments ends this much early, since it leaves out the Ds that are not in use.
KDX_DEVICE constexpr u32 unused_bytes(int ds) { return (kMaxDs - ds) * sizeof(Side); }

struct GroupTable {
  // The work items of group g are first_items[g] up to first_items[g + 1].
  u32* first_items;
  // Records are `record_bytes` apart.
  char* records;
  // For lists on Hopper, A's and B's map for each group. Else null.
  const TensorMap* maps;
  u32 groups, record_bytes;
  u32 blocks;

  KDX_DEVICE Group& record(u32 group) const {
    return *reinterpret_cast<Group*>(records + u64(group) * record_bytes);
  }
  // The last group that starts at or before the item, which passes over empty ones.
  KDX_DEVICE u32 group_of(u32 item) const {
    u32 low = 0, high = groups;
    while (high - low > 1) {
      const u32 middle = (low + high) / 2;
      (first_items[middle] <= item ? low : high) = middle;
    }
    return low;
  }
};

struct GroupedHopperArguments {
  TensorMap a_map, b_map, c_map;
  GroupTable table;
};

// `whole` has all of A's rows, and B's matrices as its batch.
struct OffsetsArguments {
  GroupTable table;
  Tiles tiles;
  const int32* ends;
  i64 ends_stride;
  Arguments whole;
};

// Bytes that travel as a kernel's arguments, so that a captured graph holds its own copy of them.
struct UploadArguments {
  u32* destination;
  u32 count;
  u32 words[1020];
};
static_assert(sizeof(UploadArguments) <= 4096);

constexpr int kSetupThreads = 256;

}  // namespace kdx::gemm
