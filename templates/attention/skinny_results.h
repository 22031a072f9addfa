// How the skinny kernel adds up its warps' sums, and then those of its cluster's blocks.
#pragma once

#include "attention/results.h"
#include "tile/hopper.h"

namespace kdx::attention {

// Shared memory has kWarpBytes for each warp, which leaves its rows there as a PartialRow has them.
// Then comes the inbox, where the cluster's blocks send their sums of the rows that this one
// writes.
template <class I, int kWarpBytes>
class ClusterSum {
  static constexpr int kRun = RunOfSums::kColumns, kRuns = I::kVDim / kRun;
  static constexpr int kPitch = kPartialPitch<I>, kMostBlocks = 8, kSlots = 2 * I::kRows;
  static constexpr int kInbox = I::kWavesN * kWarpBytes, kBarrier = kInbox + kSlots * kPitch * 4;
  static_assert(I::kRows * kPitch * 4 <= kWarpBytes && kBarrier + 8 == I::kSharedBytes);

 public:
  KDX_DEVICE ClusterSum(const Arguments& args, char* shared)
      : shared_(shared), blocks_(I::kSplitKeys ? args.k_batch.value : 1) {
    if (blocks_ == 1) return;
    if (thread_index() == 0) {
      arrived().initialize(1);
      fence_barrier_init();
    }
    cluster_arrive_relaxed();
  }

  KDX_DEVICE void write(const Item<I>& item) const {
    block_barrier();
    const int own_rows = item.args.k_batch.quotient(most(item.rows, 0) + blocks_ - 1 - item.slice);
    if (blocks_ > 1) {
      cluster_wait();
      if (thread_index() == 0) arrived().arrive_expect_tx(own_rows * blocks_ * kPitch * 4);
    }
    // Both rounds run the same code, which the second then finds in the cache.
#pragma unroll 1
    for (bool is_second = false;; is_second = true) {
      const bool is_last = is_second || blocks_ == 1;
#pragma unroll 1
      for (int at = thread_index(); at < (is_second ? own_rows : item.rows) * kRuns;
           at += I::kThreads) {
        const int row = u32(at) / kRuns, column = u32(at) % kRuns * kRun;
        const float* first = is_second ? slot(row * blocks_) : floats_at(row * kPitch * 4);
        RunOfSums own = add_up(first, is_second ? kPitch : kWarpBytes / 4,
                               is_second ? blocks_ : I::kWavesN, column);
        if (is_last) {
          const Row place = item.row(row * blocks_ + item.slice);
          RowWriter<I>(item, place, own.keys, column == 0).write(column, own.sums);
        } else {
          send(item, row, column, own);
        }
      }
      if (is_last) return;
      arrived().wait(0);
    }
  }

 private:
  KDX_DEVICE float* floats_at(int offset) const {
    return reinterpret_cast<float*>(shared_ + offset);
  }
  KDX_DEVICE float* slot(int number) const { return floats_at(kInbox) + number * kPitch; }
  KDX_DEVICE Barrier arrived() const { return {shared_address(shared_ + kBarrier)}; }

  static KDX_DEVICE RunOfSums add_up(const float* row, int stride, int count, int column) {
    constexpr int kParts = most(I::kWavesN, I::kSplitKeys ? kMostBlocks : 1);
    RunOfSums parts[kParts];
#pragma unroll
    for (int i = 0; i < kParts; ++i, row += stride) {
      if (i < count) {
        parts[i] = RunOfSums::of(*reinterpret_cast<const Denominator*>(row + I::kVDim),
                                 Pack<f32, kRun>::load(row + column));
      }
    }
    return sum_of(parts);
  }

  // The rows are dealt out to the blocks.
  KDX_DEVICE void send(const Item<I>& item, u32 row, int column, const RunOfSums& own) const {
    const u32 rank = item.args.k_batch.split(row);
    const u32 to = shared_address(slot(row * blocks_ + item.slice));
    store_to_cluster(to + column * 4, narrow_all<f32, kRun>(own.sums), arrived(), rank);
    const float keys[kRun] = {own.keys.top, own.keys.total};
    if (column == 0)
      store_to_cluster(to + I::kVDim * 4, narrow_all<f32, kRun>(keys), arrived(), rank);
  }

  char* shared_;
  int blocks_;
};

}  // namespace kdx::attention
