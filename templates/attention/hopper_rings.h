// The shared memory of the Hopper attention kernel: rings of Q, of K, of V and of items.
#pragma once

#include "attention/hopper_relay.h"
#include "pipeline/hopper/stages.h"

namespace kdx::attention {

constexpr int kStagingBytesAWarp = 1024;

// An item, as the block's warps hand it to one another.
struct alignas(16) Assignment {
  Work work;
  u32 number, head_tile;
  // An item without keys has one tile too, so that the loops have no such case. 0 ends the block.
  int first_key, tiles;
  // The keys whose values may be multiplied. Others may hold NaN, or are not loaded at all.
  Span valid;
  // For the softmax, which has no time to work them out: the keys that the first row would keep if
  // the sequence went on a tile's rows to each side, and the product of the scales.
  Span reach;
  float scale;

  template <class I>
  KDX_DEVICE Item<I> item(const Arguments& args) const {
    return {args, work, number, head_tile};
  }
};

struct Assignments : pipeline::BarrierRing<> {
  // The consumers hold two at an item's end, while the producers run ahead.
  static constexpr int kStages = 4;

  Assignment* slots;

  KDX_DEVICE Assignment& current() const { return slots[stage]; }
  // Waits for the next item, and returns its tiles.
  KDX_DEVICE int await() const {
    wait_full();
    return uniform(current().tiles);
  }
  KDX_DEVICE void finish() {
    release_by_thread();
    advance();
  }
};

// Q, K and V all lie alike: a slab for each 128 bytes of a head, with a line for each row or key.
template <class Element, int kTileLines, int kColumns, int kRingStages>
struct HeadOperand {
  using Type = Element;
  static constexpr int kLines = kTileLines, kDepth = kColumns, kStages = kRingStages, kSharers = 1;
  static constexpr bool kKMajor = true;
};
template <class Element, int kLines, int kColumns, int kStages>
using HeadStages = pipeline::OperandStages<HeadOperand<Element, kLines, kColumns, kStages>>;

// With kSharedKv, v is the first columns of k, and its ring is K's. TMA fills the rings of the
// `stored` K and V. Those are the rings that wgmma reads, unless an fp8 cache must be widened.
template <class I, bool kSharedKv>
struct Rings {
  using T = typename I::T;
  static constexpr bool kWidens = !kSame<T, typename I::Kv>;
  static_assert(!kWidens || !kSharedKv);
  static constexpr int kScoringWarps = I::kWavesM * 4,
                       kMultiplyingWarps = kScoringWarps * I::kWavesN;
  static constexpr int kStages = kWidens ? 2 : kSharedKv ? I::kSharedKvStages : I::kStages;
  // Each 64 rows have a ring of Q.
  using Q = HeadStages<T, 64, I::kHeadDim, I::kQStages>;
  using K = HeadStages<T, I::kKeys, I::kHeadDim, kStages>;
  using V = Choose<kSharedKv, K, HeadStages<T, I::kKeys, I::kVDim, kStages>>;
  using StoredK = Choose<kWidens, HeadStages<fp8, I::kKeys, I::kHeadDim, I::kStages>, K>;
  using StoredV = Choose<kWidens, HeadStages<fp8, I::kKeys, I::kVDim, I::kStages>, V>;
  using Turns = pipeline::PingPong<I::kWavesM>;

  char* shared;
  u32 base = uniform(shared_address(shared));

  KDX_DEVICE char* pointer(u32 address) const { return shared + (address - base); }
  KDX_DEVICE Q q(u32 group) const {
    return {base + group * Q::kBytes, base + kQBarriers + group * Q::kBarrierBytes};
  }
  KDX_DEVICE K k() const { return {base + kK, base + kKBarriers}; }
  KDX_DEVICE V v() const {
    return {base + (kSharedKv ? kK : kV), base + (kSharedKv ? kKBarriers : kVBarriers)};
  }
  KDX_DEVICE StoredK stored_k() const {
    return {base + (kWidens ? kStored : kK), base + (kWidens ? kStoredBarriers : kKBarriers)};
  }
  KDX_DEVICE StoredV stored_v() const {
    return {base + (kWidens ? kStored + StoredK::kBytes : kV),
            base + (kWidens ? kStoredBarriers + StoredK::kBarrierBytes : kVBarriers)};
  }
  KDX_DEVICE char* staging() const { return shared + kStaging; }
  // Its buffer is also where the second warpgroup stages its results.
  KDX_DEVICE Relay<I> relay() const { return {{base + kRelayBarriers, 2}, shared + kRelay}; }
  KDX_DEVICE Assignments assignments() const {
    return {{base + kItemBarriers, Assignments::kStages},
            reinterpret_cast<Assignment*>(shared + kItems)};
  }
  // Completes once for each item, when it is time to claim the next.
  KDX_DEVICE Barrier item_wanted() const { return {base + kWanted}; }
  KDX_DEVICE Turns turns() const { return {base + kTurns}; }

  KDX_DEVICE void initialize(u32 lane) const {
    constexpr int kFillers = kWidens ? 128 : 1;
    constexpr int kItemWarps = kMultiplyingWarps + (kSharedKv ? 2 : 3) + (kWidens ? 4 : 0);
    for (int group = 0; group < I::kWavesM; ++group) {
      q(group).initialize(lane, /*producer_arrivals=*/32, I::kQInRegisters ? 0 : 4 * I::kWavesN,
                          I::kQInRegisters ? 128 * I::kWavesN : 0);
    }
    k().initialize(lane, kFillers, kSharedKv ? kMultiplyingWarps : kScoringWarps);
    if constexpr (!kSharedKv && !kWidens) v().initialize(lane, kFillers, kMultiplyingWarps);
    if constexpr (kWidens) {
      v().initialize(lane, kFillers, 0, /*consumer_threads=*/kMultiplyingWarps * 32);
      stored_k().initialize(lane, /*producer_arrivals=*/1, 0, /*consumer_threads=*/128);
      stored_v().initialize(lane, /*producer_arrivals=*/1, 0, /*consumer_threads=*/128);
    }
    assignments().initialize(lane, /*producer_arrivals=*/1, 0, kItemWarps * 32);
    if constexpr (I::kWavesN > 1) relay().initialize(lane, 128, 0, 128);
    if (lane == 0) item_wanted().initialize(1);
    turns().initialize(lane, /*warps_a_group=*/4);
  }

 private:
  static constexpr int kK = I::kWavesM * Q::kBytes, kV = kK + K::kBytes;
  static constexpr int kStored = kV + (kSharedKv ? 0 : V::kBytes);
  static constexpr int kStaging = kStored + (kWidens ? StoredK::kBytes + StoredV::kBytes : 0);
  static constexpr int kRelay = kStaging + kScoringWarps * kStagingBytesAWarp;
  static constexpr int kItems = kRelay + (I::kWavesN > 1 ? Relay<I>::kBytes : 0);
  static_assert(kItems >= kStaging + kMultiplyingWarps * kStagingBytesAWarp);
  static constexpr int kItemBarriers = kItems + Assignments::kStages * sizeof(Assignment);
  static constexpr int kQBarriers = kItemBarriers + Assignments::kStages * Q::kBytesAStage;
  static constexpr int kKBarriers = kQBarriers + I::kWavesM * Q::kBarrierBytes;
  static constexpr int kVBarriers = kKBarriers + K::kBarrierBytes;
  static constexpr int kStoredBarriers = kVBarriers + V::kBarrierBytes;
  static constexpr int kWanted = kStoredBarriers + (kWidens ? 2 * StoredK::kBarrierBytes : 0);
  static constexpr int kRelayBarriers = kWanted + 8, kTurns = kRelayBarriers + 2 * Q::kBytesAStage;
  static_assert(kTurns + Turns::kBytes <= (kSharedKv ? I::kSharedKvBytes : I::kSharedBytes));
};

}  // namespace kdx::attention
