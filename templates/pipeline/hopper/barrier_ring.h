// How producers and consumers take turns at shared memory, and consumers at the tensor cores.
#pragma once

#include "tile/hopper.h"

namespace kdx::pipeline {

// The mbarriers of a ring of stages, and one thread's position in it. A stage's full barrier
// completes when its loads have landed, and its empty barrier when all consumers have released it.
//
//   producer:  wait_empty();  start loads that arrive on full();  advance();
//   consumer:  wait_full();   read;  release(stage, lane);        advance();
//
// With multicast, kBlocks blocks of a cluster write into one another's stages. A stage is then
// empty only once the consumers of all those blocks have released it.
template <int kBlocks = 1>
struct BarrierRing {
  // In a cluster this large, an arrival from every warp in every block would hold up the loads.
  // A wgmma ends for its whole warpgroup, so the four warps divide the blocks among them instead.
  static constexpr bool kReleasesByWarpgroup = kBlocks > 2;
  static constexpr int kBytesAStage = 2 * 8, kMaxStages = 16;

  u32 barriers, stages;
  // The phase flips each time the position wraps around.
  u32 stage = 0, phase = 0;

  // Each stage is filled by `producer_arrivals` arrivals. It is emptied by a `release` from each of
  // `consumer_warps` warps, and a `release_by_thread` from each of `consumer_threads` threads.
  KDX_DEVICE void initialize(u32 lane, u32 producer_arrivals, u32 consumer_warps,
                             u32 consumer_threads = 0) const {
    // One lane does all, in straight code. The instruction takes a uniform address, so a lane for
    // each barrier would compile to a loop with a fence in it, at 70 cycles a barrier.
    if (lane > 0) return;
#pragma unroll
    for (u32 which = 0; which < kMaxStages; ++which) {
      if (which >= stages) continue;
      full(which).initialize(producer_arrivals);
      empty(which).initialize(consumer_warps * kBlocks / (kReleasesByWarpgroup ? 4 : 1) +
                              consumer_threads);
    }
  }

  KDX_DEVICE Barrier full() const { return full(stage); }
  KDX_DEVICE bool is_full() const { return full(stage).is_over(phase); }
  KDX_DEVICE void wait_full() const { full(stage).wait(phase); }
  KDX_DEVICE void wait_empty() const { empty(stage).wait(phase ^ 1); }

  KDX_DEVICE void advance() {
    if (++stage == stages) {
      stage = 0;
      phase ^= 1;
    }
  }
  KDX_DEVICE void skip(u32 count) {
    phase ^= (stage + count) / stages % 2;
    stage = (stage + count) % stages;
  }
  // The stage of `count` advances ago, for a count of at most `stages`.
  KDX_DEVICE u32 previous(u32 count) const {
    return stage >= count ? stage - count : stage + stages - count;
  }

  // Called by a whole warp, once its wgmmas have finished reading stage `which`.
  KDX_DEVICE void release(u32 which, u32 lane) const {
    if constexpr (kBlocks == 1) {
      if (lane == 0) empty(which).arrive();
    } else {
      const u32 block = kReleasesByWarpgroup ? lane * 4 + thread_index() / 32 % 4 : lane;
      if (block < kBlocks) empty(which).arrive_remote(block);
    }
  }
  // For a thread that read the current stage by ordinary loads. compute-sanitizer's racecheck does
  // not let one lane arrive for the others.
  KDX_DEVICE void release_by_thread() const { empty(stage).arrive(); }

  // The producer's last call. An arrival at a block that has exited is a fault, and a relaxed
  // cluster barrier can overtake one. So each block stays until all its stages have been released.
  KDX_DEVICE void producer_tail() {
#pragma unroll 1
    for (u32 i = 0; i < stages * (kBlocks > 1); ++i, advance()) wait_empty();
  }

 private:
  KDX_DEVICE Barrier full(u32 which) const { return {barriers + which * 8}; }
  KDX_DEVICE Barrier empty(u32 which) const { return full(stages + which); }
};

// Ping-pong: two groups of consumers alternate at the tensor cores, so that the epilogue of one
// runs under the multiplies of the other. Group 0 goes first. With one group this does nothing,
// and three go round in order.
template <int kGroups>
struct PingPong {
  static_assert(kGroups <= 3);
  static constexpr int kBarriers = most(kGroups, 2), kBytes = kBarriers * 8;

  u32 barriers;

  KDX_DEVICE void initialize(u32 lane, u32 warps_a_group) const {
    if (kGroups == 1 || lane > 0) return;
#pragma unroll
    for (u32 group = 0; group < kGroups; ++group) barrier(group).initialize(warps_a_group);
  }
  // `turns` is how many this group has had.
  KDX_DEVICE void wait_turn(u32 group, u32 turns) const {
    if constexpr (kGroups == 2) barrier(group).wait((turns + group + 1) % 2);
    if constexpr (kGroups == 3) barrier(group).wait((turns + (group == 0)) % 2);
  }
  // Called by each warp of the group, as soon as its multiplies are queued.
  KDX_DEVICE void pass_turn(u32 group, u32 lane) const {
    if (kGroups == 2 && lane == 0) barrier(group ^ 1).arrive();
    if (kGroups == 3 && lane == 0) barrier(group == 2 ? 0 : group + 1).arrive();
  }

 private:
  KDX_DEVICE Barrier barrier(u32 group) const { return {barriers + group * 8}; }
};

}  // namespace kdx::pipeline
