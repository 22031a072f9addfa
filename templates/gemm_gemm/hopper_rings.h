// How operands reach the Hopper gemm_gemm kernel. A, B0 and B1 each have a ring of stages and a
// thread that fills it by TMA, so that no operand waits behind another's full ring.
#pragma once

#include "gemm/hopper_loop.h"
#include "gemm_gemm/hopper_bias.h"

namespace kdx::gemm_gemm {

// A ring, and a place in it.
template <class Operand>
struct OperandRing {
  using Tile = gemm::StageTile<Operand>;
  static constexpr int kStages = Operand::kStages, kSharers = Operand::kSharers;
  static constexpr int kBytes = kStages * Tile::kBytes, kBarrierBytes = 2 * kStages * 8;

  u32 tiles, barriers;
  u32 stage = 0, lap = 0;

  KDX_DEVICE Barrier full(u32 which) const { return {barriers + which * 8}; }
  KDX_DEVICE Barrier empty(u32 which) const { return full(kStages + which); }
  KDX_DEVICE void initialize(u32 lane, u32 consumer_warps) const {
    if (lane < kStages) {
      full(lane).initialize(1);
      empty(lane).initialize(consumer_warps * kSharers);
    }
  }
  KDX_DEVICE void advance() {
    if (++stage == kStages) {
      stage = 0;
      lap ^= 1;
    }
  }

  KDX_DEVICE void fill(const TensorMap& map, int line, int depth_tile, int batch, u32 rank) {
    empty(stage).wait(lap ^ 1);
    full(stage).arrive_expect_tx(Tile::kBytes);
    Tile{}.each_box(line, depth_tile, batch, rank, [&](u32 offset, BoxOrigin at) {
      tma_load<kSharers>(tiles + stage * Tile::kBytes + offset, map, at, full(stage));
    });
    advance();
  }

  // Waits for the next tile, and gives its descriptor from that line on.
  KDX_DEVICE u64 take(int line) {
    const u64 descriptor = Tile::descriptor(tiles + stage * Tile::kBytes, line);
    full(stage).wait(lap);
    advance();
    return descriptor;
  }
  // Hands back the tile taken kAgo takes ago, to every block that writes into it.
  template <int kAgo>
  KDX_DEVICE void release(u32 lane) const {
    const Barrier barrier = empty(stage >= kAgo ? stage - kAgo : stage + kStages - kAgo);
    if constexpr (kSharers == 1) {
      if (lane == 0) barrier.arrive();
    } else {
      if (lane < kSharers) barrier.arrive_remote(lane);
    }
  }
};

// Shared memory: the three rings, the buffers that C leaves through, the bias, then the barriers.
template <class I>
struct Rings {
  using A = OperandRing<typename I::A>;
  using B0 = OperandRing<typename I::B0>;
  using B1 = OperandRing<typename I::B1>;
  static constexpr int kStaging = A::kBytes + B0::kBytes + B1::kBytes;
  static constexpr int kBias = kStaging + I::kStagingBytes, kBarriers = kBias + BiasRing<I>::kBytes;
  static constexpr int kTurns =
      kBarriers + A::kBarrierBytes + B0::kBarrierBytes + B1::kBarrierBytes;
  static_assert(kTurns + 2 * 8 <= I::kSharedBytes);

  u32 base;
  A a{base, base + kBarriers};
  B0 b0{a.tiles + A::kBytes, a.barriers + A::kBarrierBytes};
  B1 b1{b0.tiles + B0::kBytes, b0.barriers + B0::kBarrierBytes};
  BiasRing<I> bias{base + kBias};

  // Whose turn it is at the tensor cores, between two warpgroups.
  KDX_DEVICE Barrier turn(u32 warpgroup) const { return {base + kTurns + warpgroup * 8}; }

  KDX_DEVICE void initialize(u32 lane) const {
    a.initialize(lane, I::kWarpgroups * 4);
    b0.initialize(lane, I::kWarpgroups * 4);
    b1.initialize(lane, I::kWarpgroups * 4);
    bias.initialize(lane);
    if (lane < 2) turn(lane).initialize(4);
    fence_barrier_init();
  }
};

// If all of K fits in its ring, A is loaded once for a tile of C, and not once for each tile of S.
template <class I>
KDX_DEVICE bool a_stays(const Arguments& args) {
  return args.k_tiles <= I::A::kStages;
}

// The work items of one block: every so-manyth of its cluster's. A cluster's blocks lie along M.
template <class I>
struct Itinerary {
  static constexpr int kCluster = I::B0::kSharers;
  const Arguments& args;
  u32 item = block_index() / kCluster;
  u32 rank = kCluster > 1 ? cluster_rank() : 0;

  KDX_DEVICE bool more() const { return item < args.items; }
  KDX_DEVICE bool is_last() const { return item + gridDim.x / kCluster >= args.items; }
  KDX_DEVICE void advance() { item += gridDim.x / kCluster; }
  KDX_DEVICE Work work() const {
    Work work = args.work_at(item, I::A::kLines * kCluster, I::B1::kLines);
    work.row += rank * I::A::kLines;
    return work;
  }
};

// Calls load(work, tile of N, tile of K, the batch in `matrix`'s map, rank) for each step.
template <class I, class Load>
KDX_DEVICE void feed(const Arguments& args, const Matrix& matrix, const TensorMap& map, int n_tiles,
                     int k_tiles, Load load) {
  prefetch_tensor_map(map);
  await_earlier_kernels();
  for (Itinerary<I> itinerary{args}; itinerary.more(); itinerary.advance()) {
    const Work work = itinerary.work();
    // An operand shared by the whole batch has a map of one matrix.
    const int batch = matrix.batch_stride ? work.batch : 0;
#pragma unroll 1
    for (int n = 0; n < n_tiles; ++n) {
#pragma unroll 1
      for (int k = 0; k < k_tiles; ++k) load(work, n, k, batch, itinerary.rank);
    }
  }
}

template <class I>
KDX_DEVICE void produce_bias(const Arguments& args, BiasRing<I> ring) {
  await_earlier_kernels();
  for (Itinerary<I> itinerary{args}; itinerary.more(); itinerary.advance()) {
#pragma unroll 1
    for (int n = 0; n < args.n_tiles; ++n) ring.fill(args, n, thread_index() % 32);
  }
}

template <class I>
KDX_DEVICE void produce_operand(const HopperArguments& hopper, Rings<I> rings, u32 producer) {
  const Arguments& args = hopper.plain;
  if (producer == 0) {
    feed<I>(args, args.a, hopper.a_map, a_stays<I>(args) ? 1 : args.n_tiles, args.k_tiles,
            [&](const Work& work, int, int k, int batch, u32 rank) {
              rings.a.fill(hopper.a_map, work.row, k, batch, rank);
            });
  } else if (producer == 1) {
    feed<I>(args, args.b0, hopper.b0_map, args.n_tiles, args.k_tiles,
            [&](const Work&, int n, int k, int batch, u32 rank) {
              rings.b0.fill(hopper.b0_map, n * I::B0::kLines, k, batch, rank);
            });
  } else {
    feed<I>(args, args.b1, hopper.b1_map, args.n_tiles, 1,
            [&](const Work& work, int n, int, int batch, u32 rank) {
              rings.b1.fill(hopper.b1_map, work.column, n, batch, rank);
            });
  }
}

}  // namespace kdx::gemm_gemm
