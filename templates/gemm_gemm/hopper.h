// C = activation(A B0 + bias) B1 on Hopper: a persistent, warp-specialised kernel on
// pipeline/hopper/warp_specialized.h. A work item is one tile of C. As in flash attention, the
// intermediate S = A B0 is made one tile of N at a time, and never leaves registers.
//
//   load     Each of the four producer warps fills one ring: A, B0 and B1 by TMA (hopper_rings.h),
//            and the bias (hopper_bias.h). The blocks of a cluster lie along M, and multicast B0
//            and B1.
//   compute  Each consumer warpgroup has 64 rows. For each tile of N it makes S by wgmma, activates
//            and narrows it, and adds S B1 to its tile of C, with S as wgmma's register operand.
//            Two warpgroups ping-pong, so one activates while the other multiplies
//            (hopper_chain.h).
//   finish   Each warp narrows its 16 rows of C, and stores them by TMA.
#pragma once

#include "gemm_gemm/hopper_chain.h"
#include "pipeline/hopper/loaders.h"
#include "pipeline/hopper/store_buffers.h"
#include "pipeline/hopper/tile_scheduler.h"

namespace kdx::gemm_gemm {

template <class I>
class HopperKernel {
 public:
  static constexpr int kConsumerWarps = I::kWarpgroups * 4, kCluster = I::B0::kSharers;

  KDX_DEVICE HopperKernel(const HopperArguments& launch, char* shared)
      : launch_(launch),
        args_(launch.plain),
        shared_(shared),
        rings_{uniform(shared_address(shared))} {}
  KDX_DEVICE void initialize(u32 lane) const { rings_.initialize(lane); }
  // Each producer prefetches its own map instead.
  KDX_DEVICE void prefetch() const {}

  KDX_DEVICE void produce(u32 warp) {
    if (warp == 3) {
      if (args_.bias) load_bias();
    } else if (elect_one()) {
      if (warp == 0) {
        load(rings_.a, args_.a, launch_.a_map, a_stays<I>(args_) ? 1 : args_.n_tiles, args_.k_tiles,
             [](const Work& work, int, int k) { return TilePlace{work.row, k}; });
      } else if (warp == 1) {
        load(rings_.b0, args_.b0, launch_.b0_map, args_.n_tiles, args_.k_tiles,
             [](const Work&, int n, int k) { return TilePlace{n * I::B0::kLines, k}; });
      } else {
        load(rings_.b1, args_.b1, launch_.b1_map, args_.n_tiles, 1,
             [](const Work& work, int n, int) { return TilePlace{work.column, n}; });
      }
    }
  }

  KDX_DEVICE void consume(u32 warp) {
    Chain<I> chain(args_, rings_, warp / 4);
    Buffers buffers(shared_ + Rings<I>::kStaging, warp);
    await_earlier_kernels();

    chain.start();
    for (Scheduler tiles(args_.items); tiles.more(); tiles.advance()) {
#pragma unroll 1
      for (int n = 0; n < args_.n_tiles; ++n)
        chain.step(n, /*followed=*/n + 1 < args_.n_tiles || !tiles.is_last());
      finish(chain.result, locate(tiles), warp, buffers);
    }
    buffers.drain();
  }

 private:
  using Scheduler = pipeline::TileScheduler<kCluster>;
  // A box is a warp's 16 rows by 64 columns.
  using Buffers = pipeline::StoreBuffers<typename I::C, 16, 128, kConsumerWarps, I::kStagingBytes>;

  // An operand's tile: its first line, and its number along the dimension that is summed over.
  struct TilePlace {
    int line, depth_tile;
  };

  KDX_DEVICE Work locate(const Scheduler& tiles) const {
    Work work = args_.work_at(tiles.item(), I::A::kLines * kCluster, I::B1::kLines);
    work.row += tiles.rank() * I::A::kLines;
    return work;
  }

  // One thread loads all of an operand: for each work item, the tiles place_of(work, n, k).
  template <class Operand, class PlaceOf>
  KDX_DEVICE void load(pipeline::OperandStages<Operand> ring, const Matrix& matrix,
                       const TensorMap& map, int n_tiles, int k_tiles, PlaceOf place_of) const {
    prefetch_tensor_map(map);
    await_earlier_kernels();
    for (Scheduler tiles(args_.items); tiles.more(); tiles.advance()) {
      const Work work = locate(tiles);
      // An operand shared by the whole batch has a map of one matrix.
      const int batch = matrix.batch_stride ? work.batch : 0;
#pragma unroll 1
      for (int n = 0; n < n_tiles; ++n) {
        pipeline::fill_stages(ring, k_tiles, [&](int k) {
          const TilePlace at = place_of(work, n, k);
          pipeline::tma_load_tile<Operand>(ring.tile(), map, at.line, at.depth_tile, batch,
                                           tiles.rank(), ring.full());
        });
      }
    }
    ring.producer_tail();
  }

  KDX_DEVICE void load_bias() {
    await_earlier_kernels();
    for (Scheduler tiles(args_.items); tiles.more(); tiles.advance()) {
#pragma unroll 1
      for (int n = 0; n < args_.n_tiles; ++n) rings_.bias.load(args_, n, thread_index() % 32);
    }
  }

  // TMA clips what lies past M or O.
  KDX_DEVICE void finish(const float* sums, const Work& work, u32 warp, Buffers& buffers) const {
    const u32 lane = thread_index() % 32;
#pragma unroll
    for (int column = 0; column < I::B1::kLines; column += 64) {
      buffers.put(narrow_all<typename I::C, 32>(sums + column / 2), lane);
      if (lane == 0) {
        tma_store(launch_.c_map, {work.column + column, int(work.row + warp * 16), work.batch},
                  shared_address(buffers.last()));
      }
    }
  }

  const HopperArguments& launch_;
  const Arguments& args_;
  char* shared_;
  Rings<I> rings_;
};

}  // namespace kdx::gemm_gemm
