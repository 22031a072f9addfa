// The Hopper GEMM kernel: persistent blocks, whose last warpgroup produces while the rest consume.
#pragma once

#include "gemm/hopper_epilogue.h"

namespace kdx::gemm {

// The work items of one block: every so-manyth of its cluster's.
template <class I>
struct Itinerary {
  static constexpr int kCluster = Ring<I>::kCluster;
  const Schedule& schedule;
  u32 item = block_index() / kCluster;
  u32 rank = kCluster > 1 ? cluster_rank() : 0;

  KDX_DEVICE bool more() const { return item < schedule.items; }
  KDX_DEVICE void advance() { item += gridDim.x / kCluster; }
  KDX_DEVICE Work work() const {
    // Blocks that share a tile of B lie along M, and the other way round.
    Work work =
        work_at(schedule, item, I::A::kLines * I::B::kSharers, I::B::kLines * I::A::kSharers);
    if constexpr (I::B::kSharers > 1) work.row += rank * I::A::kLines;
    if constexpr (I::A::kSharers > 1) work.column += rank * I::B::kLines;
    return work;
  }
};

template <class I>
KDX_DEVICE bool sums_in_cluster(const Arguments& args) {
  return I::kClusterSlices > 1 && args.schedule.slices.value > 1 && !args.partials;
}

template <class I>
KDX_DEVICE void produce(const HopperArguments& hopper, Ring<I> ring) {
  const Arguments& args = hopper.gemm;
  Itinerary<I> itinerary{args.schedule};
  Work work = itinerary.work();
  await_earlier_kernels();
  for (; itinerary.more(); itinerary.advance(), work = itinerary.work()) {
    // An operand shared by the whole batch has a map of one matrix.
    const Feeder<I> feeder{hopper.a_map, hopper.b_map, args.a.batch_stride ? work.batch : 0,
                           args.b.batch_stride ? work.batch : 0, itinerary.rank};
    feeder.feed(ring, work);
  }
}

// With two wave groups, each takes every other work item, and writes one out while the other
// group multiplies the next.
template <class I>
KDX_DEVICE void consume(const HopperArguments& hopper, Ring<I> ring, char* shared, u32 warp) {
  const Arguments& args = hopper.gemm;
  const u32 group = warp / Ring<I>::kGroupWarps;
  WarpgroupTile<I> tile(warp % Ring<I>::kGroupWarps);
  Choose<I::kSwapped, DirectStore<I>, StagedStore<I>> output(shared + Ring<I>::kStaging, warp);
  await_earlier_kernels();

  u32 count = 0;
  for (Itinerary<I> itinerary{args.schedule}; itinerary.more(); itinerary.advance(), ++count) {
    const Work work = itinerary.work();
    if (I::kWaveGroups == 2 && count % 2 != group) {
      ring.skip(work.k_tiles);
      continue;
    }
    const TileBias<I> bias(args, work, tile);
    if constexpr (I::kWaveGroups == 2) ring.turn(group).wait((count / 2 + group + 1) % 2);
    tile.multiply(ring, work.k_tiles, [&] {
      if (I::kWaveGroups == 2 && tile.lane == 0) ring.turn(group ^ 1).arrive();
    });

    // A cluster at the edge can hold a block with no tile, which only helps to load.
    if (work.row >= args.m || work.column >= args.n) continue;
    if (args.partials) {
      store_sums(tile, partial_at<I>(args, work.slice, work.batch, work.row, work.column),
                 args.partials_pitch, args.m - work.row, args.n - work.column);
    } else if (sums_in_cluster<I>(args)) {
      if constexpr (I::kClusterSlices > 1) sum_across_cluster(args, work, tile, shared);
    } else {
      if (I::kEpilogue && args.epilogue.bias) bias.add_to(tile, args.epilogue.bias_type);
      output.store(args, hopper.c_map, work, tile);
    }
  }
  output.drain();
}

template <class I>
KDX_DEVICE void hopper(const HopperArguments& hopper, char* shared) {
  constexpr u32 kConsumerWarps = Ring<I>::kGroupWarps * I::kWaveGroups;
  constexpr bool kClustered = Ring<I>::kCluster > 1;
  const u32 warp = uniform(thread_index() / 32);
  const Ring<I> ring{uniform(shared_address(shared))};
  if (warp == 0) ring.initialize(thread_index());
  if (thread_index() == kConsumerWarps * 32 && hopper.gemm.k > 0) {
    prefetch_map(hopper.a_map);
    prefetch_map(hopper.b_map);
    if constexpr (I::kVectorC * sizeof(typename I::C) == 16) prefetch_map(hopper.c_map);
  }
  block_barrier();
  if constexpr (kClustered) cluster_rendezvous();

  // No block may leave while another can still signal it or read its shared memory.
  const auto leave = [&] {
    if (kClustered || sums_in_cluster<I>(hopper.gemm)) cluster_rendezvous();
  };
  if (warp >= kConsumerWarps) {
    if constexpr (kConsumerWarps > 4) release_registers<40>();
    if (warp == kConsumerWarps && elect_one()) produce(hopper, ring);
    __syncwarp();
    if (sums_in_cluster<I>(hopper.gemm)) cluster_barrier();
    leave();
  } else {
    if constexpr (kConsumerWarps > 4) claim_registers<232>();
    consume(hopper, ring, shared, warp);
    leave();
  }
}

}  // namespace kdx::gemm
