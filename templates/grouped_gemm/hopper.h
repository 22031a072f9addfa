// The route of a Hopper block through the tiles of all groups.
#pragma once

#include "gemm/hopper.h"
#include "grouped_gemm/arguments.h"

namespace kdx::gemm {

template <class I>
struct GroupItinerary : Walk<I> {
  using Launch = GroupedHopperArguments;
  const Launch& launch;
  u32 group = 0;

  // The kernel before this one writes the table.
  KDX_DEVICE explicit GroupItinerary(const Launch& launch) : launch(launch) {
    await_earlier_kernels();
  }

  static KDX_DEVICE void prefetch_maps(const Launch& launch, const Ring<I>&) {
    if (launch.table.maps) return;
    prefetch_tensor_map(launch.a_map);
    prefetch_tensor_map(launch.b_map);
  }
  static KDX_DEVICE bool sums_in_cluster(const Launch&) { return false; }

  // Also finds the item's group, for the calls below.
  KDX_DEVICE bool more() {
    const GroupTable& table = launch.table;
    if (this->item >= table.first_items[table.groups]) return false;
    if (this->item >= table.first_items[group + 1]) group = table.group_of(this->item);
    return true;
  }
  KDX_DEVICE const Arguments& args() const { return launch.table.record(group).gemm; }
  KDX_DEVICE Work work() const {
    return this->work_of(args().schedule, this->item - launch.table.first_items[group]);
  }
  // Lists have no map of C.
  KDX_DEVICE OutputMap c_map() const {
    return {launch.table.maps ? nullptr : &launch.c_map, launch.table.record(group).first_row,
            true};
  }
  KDX_DEVICE Feeder<I> feeder(const Work& work) const {
    const Group& record = launch.table.record(group);
    const TensorMap* maps = launch.table.maps ? launch.table.maps + 2 * group : &launch.a_map;
    if (launch.table.maps && work.k_tiles > 0) {
      fence_tensor_map_acquire(maps[0]);
      fence_tensor_map_acquire(maps[1]);
    }
    return {Source::whole_boxes(maps[0], record.first_row, 0),
            Source::whole_boxes(maps[1], 0, record.b_batch), this->rank};
  }
};

}  // namespace kdx::gemm
