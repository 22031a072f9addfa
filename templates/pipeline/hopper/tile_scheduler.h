// The persistent tile scheduler. A launch has no more blocks than the GPU runs at once, and each
// loops over work items: with 132 blocks, block 5 takes items 5, 137, 269 and so on. The blocks of
// a cluster take the same items. An op maps an item to its tile, as pipeline/schedule.h does.
//
// The producer and the consumers each run a scheduler of their own, and so agree without talking.
#pragma once

#include "tile/hopper.h"

namespace kdx::pipeline {

template <int kCluster>
class TileScheduler {
 public:
  KDX_DEVICE explicit TileScheduler(u32 items) : items_(items) {}

  KDX_DEVICE bool more() const { return item_ < items_; }
  KDX_DEVICE bool is_last() const { return item_ + clusters_ >= items_; }
  KDX_DEVICE void advance() { item_ += clusters_; }
  KDX_DEVICE u32 item() const { return item_; }
  // This block's place in its cluster.
  KDX_DEVICE u32 rank() const { return rank_; }

  // For a count of items that the host does not know, and so could not size the grid by. A last
  // wave with few items cannot keep memory busy, so this retires up to a fifth of the clusters,
  // where that makes the waves more even and adds none.
  KDX_DEVICE void balance_waves() {
    const u32 waves = most(ceil_div(items_, clusters_), 1u);
    clusters_ = most(ceil_div(items_, waves), clusters_ * 4 / 5);
    if (item_ >= clusters_) items_ = 0;
  }

 private:
  u32 item_ = block_index() / kCluster;
  u32 rank_ = kCluster > 1 ? cluster_rank() : 0;
  u32 items_, clusters_ = gridDim.x / kCluster;
};

}  // namespace kdx::pipeline
