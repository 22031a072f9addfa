// Reduces a value over the threads that share a row: lanes, then waves, then a cluster's blocks.
// A step is compiled in only where the block's shape has more than one of its kind along the row.
#pragma once

#include "tile/lanes.h"
#include "tile/pack.h"
#ifdef __CUDA_ARCH__
#include "tile/hopper.h"
#endif

namespace kdx {

// Each type below can be reduced. All zeros is its empty value, and `combine<kLanes>(parts...)`
// combines one or more parts from each of kLanes neighbouring lanes, giving each the same bits.

struct Total {
  float value;

  template <int kLanes, class... Parts>
  static KDX_DEVICE Total combine(Parts... parts) {
    return {sum_lanes<kLanes>((... + parts.value))};
  }
  KDX_DEVICE void merge(Total other) { value += other.value; }
};

// The largest magnitude. Compared as integers, a NaN is larger than any number and is not lost.
struct Largest {
  u32 bits;

  template <int kLanes, class... Parts>
  static KDX_DEVICE Largest combine(Largest first, Parts... rest) {
    (first.merge(rest), ...);
    return {reduce_lanes<kLanes>(first.bits, [](u32 a, u32 b) { return most(a, b); })};
  }
  KDX_DEVICE void merge(Largest other) { bits = most(bits, other.bits); }
};

// The mean of `count` values, as pivot + offset. Only differences from the pivot, which lies among
// the values, are ever summed. So the rounding error scales with the values' spread and not with
// their size, and the mean of equal values is exact.
struct Mean {
  float count, pivot, offset;

  // From the sum of the values' differences from `pivot`.
  static KDX_DEVICE Mean of(float count, float pivot, float differences) {
    return {count, pivot, differences * fast_reciprocal(most(count, 1.0f))};
  }
  KDX_DEVICE float rounded() const { return pivot + offset; }
  KDX_DEVICE float minus(float value) const { return (pivot - value) + offset; }
  // Turns the values' squared deviations from `center` into those from their mean.
  KDX_DEVICE float recenter(float squares, float center) const {
    return squares - count * minus(center) * minus(center);
  }

  // The first lane's first part gives the pivot, so it must have values if any part has.
  template <int kLanes, class... Parts>
  static KDX_DEVICE Mean combine(Mean first, Parts... rest) {
    if constexpr (kLanes == 1 && sizeof...(Parts) == 0) return first;
    const float pivot = first_lane<kLanes>(first.rounded());
    const auto differences = [&](Mean part) { return part.count * part.minus(pivot); };
    return of(sum_lanes<kLanes>((first.count + ... + rest.count)), pivot,
              sum_lanes<kLanes>((differences(first) + ... + differences(rest))));
  }
  KDX_DEVICE void merge(Mean other) { *this = count ? combine<1>(*this, other) : other; }
};

// Welford's state, combined as Chan, Golub and LeVeque do: the mean and the squared deviations
// from it come out of one reduction, without the cancellation of E[x^2] - E[x]^2.
struct Moments {
  Mean mean;
  float squares;

  template <int kLanes, class... Parts>
  static KDX_DEVICE Moments combine(Parts... parts) {
    if constexpr (kLanes == 1 && sizeof...(Parts) == 1) return (parts, ...);
    const Mean whole = Mean::combine<kLanes>(parts.mean...);
    const auto about_whole = [&](Moments part) {
      const float gap = part.mean.minus(whole.pivot) - whole.offset;
      return part.squares + part.mean.count * gap * gap;
    };
    return {whole, sum_lanes<kLanes>((... + about_whole(parts)))};
  }
  KDX_DEVICE void merge(Moments other) { *this = mean.count ? combine<1>(*this, other) : other; }
};

// `Shape` gives kLanesM, kLanesN, kWavesM, kWavesN and kCluster, the most blocks that share a row.
// Each of a row's reductions has a round of its own, and so its own slots in shared memory.
template <class Shape>
class RowReduction {
  static constexpr int kRounds = 3, kSlotBytes = 16;
  static constexpr int kRows = Shape::kWavesM * Shape::kLanesM,
                       kSlots = Shape::kWavesN * Shape::kCluster;
  static constexpr int kRoundBytes = kRows * kSlots * kSlotBytes;

 public:
  static constexpr int kSharedBytes = kSlots == 1 ? 0 : kRounds * (kRoundBytes + 8);

  // This thread's row of the block, and its place along that row.
  u32 row, along;

  KDX_DEVICE RowReduction(char* shared, u32 rank, u32 blocks)
      : shared_(shared), rank_(rank), blocks_(blocks) {
    const u32 wave = thread_index() / kWaveSize, lane = thread_index() % kWaveSize;
    row = wave / Shape::kWavesN * Shape::kLanesM + lane / Shape::kLanesN;
#ifndef __CUDA_ARCH__
    // The row's addresses are then computed once for the wave, in scalar registers.
    if constexpr (Shape::kLanesM == 1) row = Shape::kWavesM == 1 ? 0 : uniform(row);
#endif
    along = wave % Shape::kWavesN * Shape::kLanesN + lane % Shape::kLanesN;
#ifdef __CUDA_ARCH__
    if (Shape::kCluster > 1 && blocks > 1) {
      if (thread_index() < kRounds) arrivals(thread_index()).initialize(1);
      // racecheck sees a hazard without it.
      __syncwarp();
      if (thread_index() < kRounds) {
        arrivals(thread_index()).arrive_expect_tx(kRows * Shape::kWavesN * blocks * kSlotBytes);
        fence_barrier_init();
      }
      __syncwarp();
      asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
    }
#endif
  }

  template <int kRound, class Value>
  KDX_DEVICE Value reduce(Value value) const {
    value = Value::template combine<Shape::kLanesN>(value);
    if constexpr (kSlots == 1) {
      return value;
    } else {
      const u32 lane = along % Shape::kLanesN;
      char* slots = shared_ + kRound * kRoundBytes + row * kSlots * kSlotBytes;
      Slot<Value> mine{value};
      publish<kRound>(slots + (rank_ * Shape::kWavesN + along / Shape::kLanesN) * kSlotBytes, mine,
                      lane);
      return gather(reinterpret_cast<const Slot<Value>*>(slots), lane % kGatherers);
    }
  }

  // Called between one row and the next, whose reductions reuse the slots.
  KDX_DEVICE void recycle() const {
    if constexpr (kSlots > 1) block_barrier();
  }

 private:
  // Each run of this many lanes reads all the slots between them.
  static constexpr int kGatherers = least(Shape::kLanesN, kSlots <= 2    ? 2
                                                          : kSlots <= 4  ? 4
                                                          : kSlots <= 8  ? 8
                                                          : kSlots <= 16 ? 16
                                                                         : 32);

  template <class Value>
  struct alignas(kSlotBytes) Slot {
    Value value;
  };

  // Reads this lane's slots, one in every kGatherers from `first`, and combines all lanes'.
  template <class Value, class... Parts>
  KDX_DEVICE Value gather(const Slot<Value>* slots, u32 first, Parts... parts) const {
    constexpr int kRead = sizeof...(Parts) * kGatherers;
    if constexpr (kRead >= kSlots) {
      return Value::template combine<kGatherers>(parts...);
    } else {
      const u32 slot = first + kRead;
      Value part{};
      if (slot < Shape::kWavesN * blocks_) part = slots[slot].value;
      return gather(slots, first, parts..., part);
    }
  }

  template <int kRound, class Value>
  KDX_DEVICE void publish(char* slot, const Slot<Value>& mine, u32 lane) const {
    // A lone block is not launched as a cluster, and st.async would be illegal in it.
    if (Shape::kCluster == 1 || blocks_ == 1) {
      if (lane == 0) *reinterpret_cast<Slot<Value>*>(slot) = mine;
      block_barrier();
    } else {
#ifdef __CUDA_ARCH__
      // Each block is sent every value, and counts the bytes. No block can end before all that is
      // sent to it has come, so the cluster needs no barrier but the one that began it.
      if constexpr (kRound == 0) asm volatile("barrier.cluster.wait;" ::: "memory");
      Pack<u32, 4> bits{};
      memcpy(&bits, &mine.value, sizeof(Value));
      for (u32 block = lane; block < blocks_; block += Shape::kLanesN) {
        asm volatile(
            "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1,%2,%3,%4}, "
            "[%5];" ::"r"(map_shared_rank(shared_address(slot), block)),
            "r"(bits.words[0]), "r"(bits.words[1]), "r"(bits.words[2]), "r"(bits.words[3]),
            "r"(map_shared_rank(arrivals(kRound).address, block))
            : "memory");
      }
      arrivals(kRound).wait(0);
#endif
    }
  }

#ifdef __CUDA_ARCH__
  KDX_DEVICE Barrier arrivals(u32 round) const {
    return {shared_address(shared_) + kRounds * kRoundBytes + round * 8};
  }
#endif

  char* shared_;
  u32 rank_, blocks_;
};

}  // namespace kdx
