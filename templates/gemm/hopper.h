// The Hopper GEMM kernel: persistent blocks, whose last warpgroup produces while the rest consume.
#pragma once

#include "gemm/hopper_epilogue.h"

namespace kdx::gemm {

// A block's place in its cluster, and the work items that the cluster takes: every so-manyth.
template <class I>
struct Walk {
  static constexpr int kCluster = Ring<I>::kCluster;
  u32 item = block_index() / kCluster;
  u32 rank = kCluster > 1 ? cluster_rank() : 0;
  int rows = I::A::kLines, columns = I::B::kLines;

  KDX_DEVICE void advance() { item += gridDim.x / kCluster; }
  KDX_DEVICE Work work_of(const Schedule& schedule, u32 own_item) const {
    // Blocks that share a tile of B lie along M, and the other way round.
    Work work = work_at(schedule, own_item, rows * I::B::kSharers, columns * I::A::kSharers);
    if constexpr (I::B::kSharers > 1) work.row += rank % I::B::kSharers * rows;
    if constexpr (I::A::kSharers > 1) work.column += rank / I::B::kSharers * columns;
    return work;
  }
};

// The work of one GEMM. grouped_gemm has a class of the same shape, over its table of groups.
template <class I>
struct Itinerary : Walk<I> {
  using Launch = HopperArguments;
  const Launch& launch;

  KDX_DEVICE explicit Itinerary(const Launch& launch) : launch(launch) {
    if constexpr (I::kNarrows) (I::kSwapped ? this->rows : this->columns) = launch.width;
  }

  static KDX_DEVICE void prefetch_maps(const Launch& launch, const Ring<I>& ring) {
    if (launch.gemm.k > 0) {
      prefetch_tensor_map(launch.a_map);
      prefetch_tensor_map(launch.b_map);
      if (I::A::kAlongK && launch.gemm.m % ring.a.box_rows())
        prefetch_tensor_map(launch.a_edge_map);
      if (I::B::kAlongK && launch.gemm.n % ring.b.box_rows())
        prefetch_tensor_map(launch.b_edge_map);
    }
    if constexpr (I::kStoresByTma) prefetch_tensor_map(launch.c_map);
  }
  static KDX_DEVICE bool sums_in_cluster(const Launch& launch) {
    return I::kClusterSlices > 1 && launch.gemm.schedule.slices.value > 1 && !launch.gemm.partials;
  }

  KDX_DEVICE bool more() const { return this->item < args().schedule.items; }
  KDX_DEVICE const Arguments& args() const { return launch.gemm; }
  KDX_DEVICE Work work() const { return this->work_of(args().schedule, this->item); }
  KDX_DEVICE OutputMap c_map() const { return {&launch.c_map, 0, false}; }
  KDX_DEVICE Feeder<I> feeder(const Work& work) const {
    // An operand shared by the whole batch has a map of one matrix.
    return {
        {&launch.a_map, &launch.a_edge_map, 0, args().a.batch_stride ? work.batch : 0, args().m},
        {&launch.b_map, &launch.b_edge_map, 0, args().b.batch_stride ? work.batch : 0, args().n},
        this->rank};
  }
};

template <class I, class Route>
KDX_DEVICE void produce(Route route, Ring<I> ring, bool feeds_b) {
  while (route.more()) {
    const Work work = route.work();
    await_earlier_kernels();
    route.feeder(work).feed(ring, work, feeds_b);
    route.advance();
  }
  ring.await_releases();
}

// With two wave groups, each takes every other work item, and writes one out while the other
// group multiplies the next.
template <class I, class Route>
KDX_DEVICE void consume(Route route, Ring<I> ring, char* shared, u32 warp) {
  const u32 group = warp / Ring<I>::kGroupWarps;
  WarpgroupTile<I> tile(warp % Ring<I>::kGroupWarps);
  if constexpr (I::kNarrows) tile.width = route.launch.width;
  Choose<I::kStagingBytes == 0, DirectStore<I>, StagedStore<I>> output(shared + Ring<I>::kStaging,
                                                                       warp);
  await_earlier_kernels();

  for (u32 count = 0; route.more(); route.advance(), ++count) {
    const Arguments& args = route.args();
    const Work work = route.work();
    if (I::kWaveGroups == 2 && count % 2 != group) {
      ring.skip(work.k_tiles);
      continue;
    }
    const TileResults<I> results(args, work, tile);
    if constexpr (I::kWaveGroups == 2) ring.turn(group).wait((count / 2 + group + 1) % 2);
    tile.multiply(ring, args, work, [&] {
      if (I::kWaveGroups == 2 && tile.lane == 0) ring.turn(group ^ 1).arrive();
    });

    // A cluster at the edge can hold a block with no tile, which only helps to load.
    if (work.row >= args.m || work.column >= args.n) continue;
    if (args.partials) {
      store_sums(tile, partial_at<I>(args, work.slice, work.batch, work.row, work.column),
                 args.partials_pitch, tile.rows(args, work), tile.columns(args, work));
      continue;
    }
    if constexpr (I::kClusterSlices > 1) {
      if (Route::sums_in_cluster(route.launch) &&
          !sum_across_cluster(args, work, tile, warp, shared))
        continue;
    }
    output.store(args, route.c_map(), work, tile, results);
  }
  output.drain();
}

template <class I, class Route = Itinerary<I>>
KDX_DEVICE void hopper(const typename Route::Launch& launch, char* shared) {
  constexpr u32 kConsumerWarps = Ring<I>::kGroupWarps * I::kWaveGroups;
  const u32 warp = uniform(thread_index() / 32);
  Ring<I> ring{uniform(shared_address(shared))};
  if constexpr (I::kNarrows) {
    (I::kSwapped ? ring.a.lines : ring.b.lines) = launch.width;
    ring.stages = launch.stages;
  }
  if (warp == 0) ring.initialize(thread_index(), Feeder<I>::kWarps);
  if (thread_index() == kConsumerWarps * 32) Route::prefetch_maps(launch, ring);
  block_barrier();
  if constexpr (Ring<I>::kCluster > 1) cluster_barrier_relaxed();

  // No block may leave while another can still read its shared memory.
  const auto leave = [&] {
    if (Route::sums_in_cluster(launch)) cluster_barrier_relaxed();
  };
  if (warp >= kConsumerWarps) {
    if constexpr (kConsumerWarps > 4) setmaxnreg_dec<40>();
    if (warp < kConsumerWarps + Feeder<I>::kWarps)
      produce(Route(launch), ring, warp > kConsumerWarps);
    if (Route::sums_in_cluster(launch)) cluster_barrier();
    leave();
  } else {
    if constexpr (kConsumerWarps > 4) setmaxnreg_inc<232>();
    consume(Route(launch), ring, shared, warp);
    leave();
  }
}

}  // namespace kdx::gemm
