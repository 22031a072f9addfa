// Reduces a value over the threads that share a row: lanes, then waves, then a cluster's blocks.
// A step is compiled in only where the block's shape has more than one of its kind along the row.
#pragma once

#include "tile/pack.h"
#ifdef __CUDA_ARCH__
#include "tile/hopper.h"
#endif

namespace kdx {

// What can be reduced has a zero as its identity, `merge`, and `across<kLanes>`, which leaves the
// same bits in each of kLanes neighbouring lanes.
struct Total {
  float value;

  KDX_DEVICE void merge(Total other) { value += other.value; }
  template <int kLanes>
  KDX_DEVICE Total across() const {
    float sum = value;
#pragma unroll
    for (int mask = kLanes / 2; mask > 0; mask /= 2) sum += shuffle_xor(sum, mask);
    return {sum};
  }
};

// The largest magnitude. Compared as integers, a NaN is larger than any number and is not lost.
struct Largest {
  u32 bits;

  KDX_DEVICE void merge(Largest other) { bits = most(bits, other.bits); }
  template <int kLanes>
  KDX_DEVICE Largest across() const {
    Largest largest = *this;
#pragma unroll
    for (int mask = kLanes / 2; mask > 0; mask /= 2) {
      largest.merge({bit_cast<u32>(shuffle_xor(bit_cast<float>(largest.bits), mask))});
    }
    return largest;
  }
};

// A quick division, corrected once so that the mean of equal values is exactly that value.
KDX_DEVICE float average(float total, float count) {
  const float reciprocal = fast_reciprocal(most(count, 1.0f)), guess = total * reciprocal;
  return fused_multiply_add(fused_multiply_add(-guess, count, total), reciprocal, guess);
}

// Welford's state, merged as Chan, Golub and LeVeque do: the mean and the squared deviations from
// it come out of one reduction, without the cancellation of E[x^2] - E[x]^2.
struct Moments {
  float count, mean, squares;

  KDX_DEVICE void merge(Moments other) {
    const float total = count + other.count, gap = other.mean - mean;
    const float share = count ? other.count * fast_reciprocal(total) : 1.0f;
    *this = {total, mean + gap * share, squares + other.squares + gap * (gap * (count * share))};
  }
  template <int kLanes>
  KDX_DEVICE Moments across() const {
    if constexpr (kLanes == 1) return *this;
    const float total = Total{count}.across<kLanes>().value;
    const float whole_mean = average(Total{count * mean}.across<kLanes>().value, total);
    const float gap = mean - whole_mean;
    return {total, whole_mean, Total{squares + count * gap * gap}.across<kLanes>().value};
  }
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
    value = value.template across<Shape::kLanesN>();
    if constexpr (kSlots == 1) {
      return value;
    } else {
      const u32 lane = along % Shape::kLanesN;
      char* slots = shared_ + kRound * kRoundBytes + row * kSlots * kSlotBytes;
      Slot<Value> mine{value};
      publish<kRound>(slots + (rank_ * Shape::kWavesN + along / Shape::kLanesN) * kSlotBytes, mine,
                      lane);

      Value whole{};
#pragma unroll
      for (int first = 0; first < kSlots; first += kGatherers) {
        const u32 slot = first + lane % kGatherers;
        if (slot < Shape::kWavesN * blocks_)
          whole.merge(reinterpret_cast<Slot<Value>*>(slots)[slot].value);
      }
      return whole.template across<kGatherers>();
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
