// Grouped GEMM on Hopper is GEMM's kernel, which gemm/hopper.h describes. The tiles of all groups
// are numbered in one sequence, and a table in the workspace (setup.h) says which group each
// belongs to. Groups given by offsets share their tensor maps; groups given as lists have their
// own.
#pragma once

#include "gemm/hopper.h"
#include "grouped_gemm/arguments.h"

namespace kdx::gemm {

// OneProblem says what the members are for.
template <class I>
struct GroupedProblems {
  using Launch = GroupedHopperArguments;
  const Launch& launch;
  u32 group = 0;

  // The kernel before this one writes the table.
  KDX_DEVICE explicit GroupedProblems(const Launch& launch) : launch(launch) {
    await_earlier_kernels();
  }

  static KDX_DEVICE void prefetch(const Launch& launch, const ProductStages<I>&) {
    if (launch.table.maps) return;
    prefetch_tensor_map(launch.a_map);
    if constexpr (!I::B::kPacked) prefetch_tensor_map(launch.b_map);
  }
  static KDX_DEVICE Streaming streaming(const Launch&) { return {}; }
  static KDX_DEVICE bool splits_k_in_cluster(const Launch&) { return false; }

  KDX_DEVICE u32 items() const { return launch.table.first_items[launch.table.groups]; }
  KDX_DEVICE u32 seek(u32 item) {
    const GroupTable& table = launch.table;
    if (item >= table.first_items[group + 1]) group = table.group_of(item);
    return item - table.first_items[group];
  }
  KDX_DEVICE const Arguments& args() const { return launch.table.record(group).gemm; }
  // Lists have no map of C.
  KDX_DEVICE OutputMap c_map() const {
    return {launch.table.maps ? nullptr : &launch.c_map, launch.table.record(group).first_row,
            true};
  }
  KDX_DEVICE Sources sources(const Work& work) const {
    const Group& record = launch.table.record(group);
    const TensorMap* maps = launch.table.maps ? launch.table.maps + 2 * group : &launch.a_map;
    if (launch.table.maps && work.k_tiles > 0) {
      fence_tensor_map_acquire(maps[0]);
      if constexpr (!I::B::kPacked) fence_tensor_map_acquire(maps[1]);
    }
    return {TmaSource::without_edge(maps[0], record.first_row, 0),
            TmaSource::without_edge(maps[1], 0, record.b_batch)};
  }
};

template <class I>
using GroupedHopperKernel = HopperKernel<I, GroupedProblems<I>>;

}  // namespace kdx::gemm
