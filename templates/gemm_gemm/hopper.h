// The Hopper gemm_gemm kernel: persistent blocks, whose last warpgroup produces while the rest
// consume.
#pragma once

#include "gemm_gemm/hopper_chain.h"

namespace kdx::gemm_gemm {

// Each warp sends its 16 rows of C out by TMA, 64 columns at a time, through buffers of its own.
template <class I>
class ResultStore {
  static constexpr int kBoxBytes = 16 * 128, kBoxes = I::B1::kLines / 64;
  static constexpr int kBuffers = I::kStagingBytes / (I::kWarpgroups * 4 * kBoxBytes);

 public:
  KDX_DEVICE ResultStore(u32 staging, u32 warp) : buffers_(staging + warp * kBuffers * kBoxBytes) {}

  KDX_DEVICE void store(const TensorMap& map, const float* sums, int batch, int row, int column) {
    const u32 lane = thread_index() % 32;
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      const u32 buffer = buffers_ + next_ * kBoxBytes;
      next_ = next_ + 1 == kBuffers ? 0 : next_ + 1;
      tma_store_wait<kBuffers - 1>();
      __syncwarp();
#pragma unroll
      for (int x = 0; x < 64; x += 16) {
        stmatrix(buffer + swizzled<128>(lane % 16 * 128 + (x + lane / 16 * 8) * 2),
                 narrow_all<typename I::C, 8>(sums + (box * 64 + x) / 2).words);
      }
      fence_async_proxy();
      __syncwarp();
      if (lane == 0) tma_store(map, {column + box * 64, row, batch}, buffer);
    }
  }

 private:
  u32 buffers_, next_ = 0;
};

template <class I>
KDX_DEVICE void consume(const HopperArguments& hopper, const Rings<I>& rings, u32 warp) {
  const Arguments& args = hopper.plain;
  Chain<I> chain(args, rings, warp / 4);
  ResultStore<I> output(rings.base + Rings<I>::kStaging, warp);
  await_earlier_kernels();

  chain.start();
  for (Itinerary<I> itinerary{args}; itinerary.more(); itinerary.advance()) {
#pragma unroll 1
    for (int n = 0; n < args.n_tiles; ++n)
      chain.step(n, n + 1 < args.n_tiles || !itinerary.is_last());
    // TMA clips what lies past M or O.
    const Work work = itinerary.work();
    output.store(hopper.c_map, chain.result, work.batch, work.row + warp * 16, work.column);
  }
  // Shared memory must outlive the copies that read it.
  tma_store_wait<0>();
}

template <class I>
KDX_DEVICE void hopper(const HopperArguments& hopper, char* shared) {
  constexpr u32 kConsumerWarps = I::kWarpgroups * 4;
  constexpr bool kClustered = Itinerary<I>::kCluster > 1;
  const u32 warp = uniform(thread_index() / 32);
  const Rings<I> rings{uniform(shared_address(shared))};
  if (warp == 0) rings.initialize(thread_index());
  block_barrier();
  if constexpr (kClustered) cluster_barrier_relaxed();

  // In a cluster, no block may leave while another can still signal it. The consumers' barrier
  // orders memory, so that it does not overtake their signals.
  if (warp >= kConsumerWarps) {
    if constexpr (I::kWarpgroups == 2) setmaxnreg_dec<40>();
    if (warp == kConsumerWarps + 3) {
      if (hopper.plain.bias) produce_bias(hopper.plain, rings.bias);
    } else if (elect_one()) {
      produce_operand(hopper, rings, warp - kConsumerWarps);
    }
    __syncwarp();
    if constexpr (kClustered) cluster_barrier_relaxed();
  } else {
    if constexpr (I::kWarpgroups == 2) setmaxnreg_inc<232>();
    consume(hopper, rings, warp);
    if constexpr (kClustered) cluster_barrier();
  }
}

}  // namespace kdx::gemm_gemm
