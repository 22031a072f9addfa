// GEMM on Hopper: a persistent, warp-specialised kernel on pipeline/hopper/warp_specialized.h.
// A work item is one tile of C for each block of the cluster, over one split-K slice.
//
//   load     Two producer warps, one for A and one for B, fill a ring of stages by TMA. In a
//            cluster, blocks that need the same tile each load a part and multicast it. Two more
//            warps bring any block scales. Until the kernels before it end, B's warp prefetches
//            (hopper_prefetch.h).
//   compute  One or two consumer warpgroups multiply by wgmma. They divide the tile between them
//            or, with wave_groups: 2, take alternate tiles (ping-pong). fp8 and block scales use
//            the promoting loop (hopper_scales.h).
//   finish   The epilogue runs in registers (hopper_epilogue.h), and C leaves by TMA where it can
//            (hopper_store.h). With split-K, the slices are first added across the cluster, or else
//            go to the workspace for the kernel of reduce.h (hopper_split_k.h).
//
// An instance with min_width narrows its tile at launch, so that the tiles fill whole waves.
// If gated, B's tensor map deals the gate's and the up projection's lines into the tile in turns.
// Weights narrower than A have a loader and a main loop of their own, in hopper_narrow.h.
// Grouped GEMM is this kernel, with a table of groups in place of OneProblem.
#pragma once

#include "gemm/gated_epilogue.h"
#include "gemm/hopper_narrow.h"
#include "gemm/hopper_prefetch.h"
#include "gemm/hopper_scales.h"
#include "gemm/hopper_split_k.h"
#include "gemm/hopper_store.h"
#include "pipeline/hopper/loaders.h"
#include "pipeline/hopper/tile_scheduler.h"

namespace kdx::gemm {

struct Sources {
  TmaSource a, b;
};

// Tells the kernel which GEMM a work item belongs to, and where that GEMM's matrices are.
template <class I>
struct OneProblem {
  using Launch = HopperArguments;
  const Launch& launch;

  KDX_DEVICE explicit OneProblem(const Launch& launch) : launch(launch) {}

  static KDX_DEVICE void prefetch(const Launch& launch, const ProductStages<I>& ring) {
    if (launch.gemm.k > 0) {
      prefetch_tensor_map(launch.a_map);
      if constexpr (!I::B::kPacked) prefetch_tensor_map(launch.b_map);
      if (I::A::kKMajor && launch.gemm.m % ring.a.box_rows())
        prefetch_tensor_map(launch.a_edge_map);
      if constexpr (!I::B::kPacked && I::B::kKMajor) {
        if (launch.gemm.n % ring.b.box_rows()) prefetch_tensor_map(launch.b_edge_map);
      }
    }
    if constexpr (I::kStoresByTma) prefetch_tensor_map(launch.c_map);
  }
  static KDX_DEVICE Streaming streaming(const Launch& launch) { return launch.streaming; }
  // Whether the launch has a cluster for each tile, with a block for each split-K slice.
  static KDX_DEVICE bool splits_k_in_cluster(const Launch& launch) {
    return I::kClusterSlices > 1 && launch.gemm.schedule.slices.value > 1 && !launch.gemm.partials;
  }

  KDX_DEVICE u32 items() const { return launch.gemm.schedule.items; }
  // Moves to the item's GEMM, which the members below describe. Returns its number within that.
  KDX_DEVICE u32 seek(u32 item) { return item; }
  KDX_DEVICE const Arguments& args() const { return launch.gemm; }
  KDX_DEVICE OutputMap c_map() const { return {&launch.c_map, 0, false}; }
  KDX_DEVICE Sources sources(const Work& work) const {
    // An operand shared by the whole batch has a map of one matrix.
    return {
        {&launch.a_map, &launch.a_edge_map, 0, args().a.batch_stride ? work.batch : 0, args().m},
        {&launch.b_map, &launch.b_edge_map, 0, args().b.batch_stride ? work.batch : 0, args().n}};
  }
};

template <class I, class Problems = OneProblem<I>>
class HopperKernel {
  using Launch = typename Problems::Launch;
  using Stages = ProductStages<I>;
  using Tile = WarpgroupTile<I>;
  using Store = Choose<I::kStagingBytes == 0, DirectStore<I>, StagedStore<I>>;
  // Issuing a load takes about as long as a small tile's wgmmas, so A and B have a warp each.
  static constexpr u32 kLoadingWarps = I::B::kPacked ? 4 : 2;
  static constexpr bool kByBlock = I::kScales == Scales::kBlock;
  static constexpr u32 kArrivals = kLoadingWarps + I::B::kPacked + kByBlock * kScaleThreads;
  static_assert(!(I::kWidensB && kByBlock));
  static constexpr bool kPrefetches = I::kWaveGroups == 1;

 public:
  static constexpr int kConsumerWarps = Stages::kGroupWarps * I::kWaveGroups;
  static constexpr int kCluster = Stages::kCluster;

  KDX_DEVICE HopperKernel(const Launch& launch, char* shared)
      : launch_(launch), shared_(shared), ring_(uniform(shared_address(shared))) {
    if constexpr (I::kNarrows) {
      (I::kSwapped ? ring_.a.lines : ring_.b.lines) = launch.width;
      ring_.stages = launch.stages;
    }
  }
  KDX_DEVICE void initialize(u32 lane) const {
    ring_.initialize(lane, kArrivals,
                     /*consumer_threads=*/kByBlock * Stages::kGroupWarps * 32);
    if (kPrefetches && lane == 0) unblocked().initialize(1);
  }
  KDX_DEVICE void prefetch() const { Problems::prefetch(launch_, ring_); }

  KDX_DEVICE void produce(u32 warp) {
    if (warp < kLoadingWarps) {
      Problems problems(launch_);
      for (TileScheduler<kCluster> tiles(problems.items()); tiles.more(); tiles.advance()) {
        const Work work = locate(problems, tiles);
        if constexpr (I::B::kPacked) {
          await_earlier_kernels();
          load_packed<I>(ring_, problems.args(), problems.sources(work).a, work, tiles.rank(), warp,
                         eviction_of_b());
        } else {
          load(problems.sources(work), work, tiles.rank(), /*is_b=*/warp > 0);
        }
      }
      ring_.producer_tail();
    } else if constexpr (kByBlock) {
      Problems problems(launch_);
      for (TileScheduler<kCluster> tiles(problems.items()); tiles.more(); tiles.advance()) {
        const Work work = locate(problems, tiles);
        await_earlier_kernels();
        load_scales(ring_, problems.args(), work, thread_index() % kScaleThreads);
      }
      cp_async_wait_all();
    }
    // Every thread of the cluster takes part in the barrier of sum_across_cluster.
    if (Problems::splits_k_in_cluster(launch_)) cluster_barrier();
    leave();
  }

  KDX_DEVICE void consume(u32 warp) {
    Problems problems(launch_);
    TileScheduler<kCluster> tiles(problems.items());
    const u32 group = warp / Stages::kGroupWarps;
    Tile tile(warp % Stages::kGroupWarps);
    if constexpr (I::kNarrows) tile.width = launch_.width;
    Store store(shared_ + Stages::kStaging, warp);
    await_earlier_kernels();

    for (u32 count = 0; tiles.more(); tiles.advance(), ++count) {
      const Work work = locate(problems, tiles);
      const Arguments& args = problems.args();
      if (I::kWaveGroups == 2 && count % 2 != group) {
        ring_.skip(work.k_tiles);
        continue;
      }
      const TileEpilogue<I> epilogue(args, work, tile);
      ring_.ping_pong().wait_turn(group, count / 2);
      compute(tile, args, work, [&] { ring_.ping_pong().pass_turn(group, tile.lane); });
      finish(tile, args, work, warp,
             [&] { store.store(args, problems.c_map(), work, tile, epilogue); });
    }
    store.drain();
    leave();
  }

 private:
  // By this, A's warp tells B's that the kernels before have ended. It takes ping-pong's place.
  KDX_DEVICE Barrier unblocked() const { return {ring_.ping_pong().barriers}; }

  KDX_DEVICE Eviction eviction_of_b() const {
    return Problems::streaming(launch_).evicts_first ? Eviction::kFirst : Eviction::kNormal;
  }

  // This block's tile of the current item. Ranks go down the cluster's columns: blocks that share a
  // tile of B lie along M, and those that share a tile of A along N.
  KDX_DEVICE Work locate(Problems& problems, const TileScheduler<kCluster>& tiles) const {
    const int rows = ring_.a.lines, columns = ring_.b.lines;
    const u32 item = problems.seek(tiles.item());
    Work work =
        work_at(problems.args().schedule, item, rows * I::B::kSharers, columns * I::A::kSharers);
    if constexpr (I::B::kSharers > 1) work.row += tiles.rank() % I::B::kSharers * rows;
    if constexpr (I::A::kSharers > 1) work.column += tiles.rank() / I::B::kSharers * columns;
    return work;
  }

  KDX_DEVICE void load(const Sources& sources, const Work& work, u32 rank, bool is_b) {
    // The whole warp runs the loop, which lets its values stay in the uniform registers that TMA
    // reads.
    const auto fill = [&](const auto& loader, u32 offset, Eviction eviction) {
      fill_stages(ring_, work.k_tiles, [&](int i) {
        // Ahead of the loop, ptxas would move the wait above the loader's arithmetic.
        if (!has_waited_) {
          await_earlier_kernels();
          if (kPrefetches && !is_b && elect_one()) unblocked().arrive();
          has_waited_ = true;
        }
        if (elect_one())
          loader.load(ring_.tile_a() + offset, work.first_k_tile + i, ring_.full(), eviction);
      });
    };
    // Multicast masks of the cluster's first column and first row.
    constexpr u32 kDown = I::B::kSharers, kColumn = (1 << kDown) - 1;
    constexpr u32 kRow = ((1 << kCluster) - 1) / kColumn;
    const u32 row = rank % kDown, column = rank / kDown;
    if (is_b) {
      using Loader =
          Choose<I::kParts == 2, GatedTmaLoader<typename I::B>, TmaLoader<typename I::B>>;
      const Loader loader(ring_.b, sources.b, work.column, row, kColumn << column * kDown);
      if (kPrefetches && !has_waited_)
        prefetch_weights<typename I::B>(loader, work, Problems::streaming(launch_), unblocked());
      fill(loader, ring_.a.bytes(), eviction_of_b());
    } else {
      fill(TmaLoader(ring_.a, sources.a, work.row, column, kRow << row), 0, Eviction::kNormal);
    }
  }

  KDX_DEVICE auto block_scales(const Tile& tile) const {
    if constexpr (kByBlock) {
      return BlockScales<I>{shared_, tile};
    } else {
      return NoScales{};
    }
  }

  template <class Queued>
  KDX_DEVICE void compute(Tile& tile, const Arguments& args, const Work& work, Queued queued) {
    tile.clear();
    if (work.row + tile.first_row() >= args.m) {
      // All this warpgroup's rows lie past M, so it leaves the tensor cores to the other.
      tile.discard(ring_, work.k_tiles, block_scales(tile));
      queued();
    } else if constexpr (I::kWidensB) {
      multiply_weights(tile, ring_, args, work, queued);
    } else {
      with_instruction<I, /*kBisect=*/true>(tile.width, [&](auto mma) {
        using Mma = decltype(mma);
        constexpr int kLines = I::kNarrows ? Mma::kWidth : Tile::kLinesY;
        if constexpr (I::kPromotes) {
          tile.template multiply_promoting<Mma, kLines>(ring_, work.k_tiles, block_scales(tile));
          queued();
        } else {
          tile.template multiply<Mma, kLines>(ring_, work.k_tiles, queued);
        }
      });
    }
  }

  // Calls `store` if this warp holds whole sums, or once it has added the other slices to its own.
  template <class StoreTile>
  KDX_DEVICE void finish(Tile& tile, const Arguments& args, const Work& work, u32 warp,
                         StoreTile store) const {
    // A cluster at the edge of C can hold a block with no tile, which only helps to load.
    if (work.row >= args.m || work.column >= args.n) return;
    if (args.partials) return store_partial_sums(args, work, tile);
    if constexpr (I::kClusterSlices > 1) {
      if (Problems::splits_k_in_cluster(launch_) &&
          !sum_across_cluster(args, work, tile, warp, shared_))
        return;
    }
    store();
  }

  // No block may exit while another can still read its shared memory.
  KDX_DEVICE void leave() const {
    if (Problems::splits_k_in_cluster(launch_)) cluster_barrier_relaxed();
  }

  const Launch& launch_;
  char* shared_;
  Stages ring_;
  bool has_waited_ = false;
};

}  // namespace kdx::gemm
