// Attention on Hopper, in the manner of FlashAttention-3: a persistent, warp-specialised kernel on
// pipeline/hopper/warp_specialized.h. An item (schedule.h) is a tile of rows and a slice of keys.
//
//   assign   One producer warp claims the block's items, and tells the others (hopper_items.h).
//   load     The other three each fill a ring: K and V by TMA, and Q by cp.async (hopper_load.h).
//   widen    With an fp8 cache, one more warpgroup copies K and V to 16 bits (hopper_widen.h).
//   compute  Each consumer warpgroup has 64 rows. It queues one tile's scores together with the
//            product of the tile before and V, and does the softmax while that product runs. The
//            warpgroups take turns to queue (hopper_loop.h, hopper_softmax.h). Two that divide
//            the columns of V have the same rows, and take turns to score (hopper_relay.h).
//   finish   Each warp stores its 16 rows (hopper_results.h).
#pragma once

#include "attention/hopper_items.h"
#include "attention/hopper_load.h"
#include "attention/hopper_loop.h"
#include "attention/hopper_widen.h"
#include "pipeline/hopper/warp_specialized.h"

namespace kdx::attention {

template <class I, bool kSharedKv>
class HopperKernel {
  using Shared = Rings<I, kSharedKv>;

 public:
  static constexpr int kConsumerWarps = Shared::kMultiplyingWarps + Shared::kWidens * 4,
                       kCluster = 1;

  KDX_DEVICE HopperKernel(const HopperArguments& launch, char* shared)
      : launch_(launch), rings_{shared} {}
  KDX_DEVICE void initialize(u32 lane) const { rings_.initialize(lane); }
  KDX_DEVICE void prefetch() const {
    if (launch_.plain.max_seqlen_k == 0) return;
    prefetch_tensor_map(launch_.k_map);
    if constexpr (!kSharedKv) prefetch_tensor_map(launch_.v_map);
  }

  KDX_DEVICE void produce(u32 warp) {
    await_earlier_kernels();
    if (warp == 0) {
      load_keys<I, /*kAsksForItems=*/true>(launch_, launch_.k_map, rings_, rings_.stored_k());
    } else if (warp == 1) {
      if constexpr (!kSharedKv)
        load_keys<I, false>(launch_, launch_.v_map, rings_, rings_.stored_v());
    } else if (warp == 2) {
      load_queries<I>(launch_.plain, rings_);
    } else {
      assign_items<I>(launch_, rings_);
    }
  }

  KDX_DEVICE void consume(u32 warp) {
    await_earlier_kernels();
    if constexpr (Shared::kWidens) {
      if (warp >= Shared::kMultiplyingWarps) return widen_keys<I>(rings_);
    }
    HopperLoop<I, kSharedKv> loop(launch_.plain, rings_, warp);
    if constexpr (I::kWavesN > 1) {
      loop.alternate();
    } else {
      loop.run();
    }
  }

 private:
  const HopperArguments& launch_;
  Shared rings_;
};

}  // namespace kdx::attention
