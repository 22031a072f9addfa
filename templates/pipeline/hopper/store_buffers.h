// Turns a warp's results from wgmma's register layout into a swizzled, row-major box in shared
// memory, from where TMA stores them while the warp goes on.
#pragma once

#include "tile/hopper.h"

namespace kdx::pipeline {

// Each of kWarps warps has its own part of the kBytes at `staging`, and cycles through the buffers
// there, so warps never wait for one another. A box has kRows rows of kRowBytes.
// With kByTma, each box must be followed by one tma_store or tma_store_commit, from the same lane.
template <class T, int kRows, int kRowBytes, int kWarps, int kBytes, bool kByTma = true>
class StoreBuffers {
  static constexpr int kBoxBytes = kRows * kRowBytes, kColumns = elements_in<T>(kRowBytes);
  static constexpr int kBuffers = kBytes / (kWarps * kBoxBytes);

 public:
  // A thread's part of one box.
  using Run = Pack<T, kRows * kColumns / 32>;

  KDX_DEVICE StoreBuffers(char* staging, u32 warp)
      : buffers_(staging + warp * kBuffers * kBoxBytes) {}

  // Writes a box to the next buffer, once the store that last used it has read it. The warp's 16
  // lines of wgmma's 64 are the box's rows or, if kTransposed, its columns.
  template <bool kTransposed = false>
  KDX_DEVICE void put(const Run& run, u32 lane) {
    last_ = last_ + 1 == kBuffers ? 0 : last_ + 1;
    if constexpr (kByTma) tma_store_wait<kBuffers - 1>();
    __syncwarp();
    write<kTransposed>(last(), run, lane);
    if constexpr (kByTma) fence_async_proxy();
    __syncwarp();
  }

  // The box that was put last.
  KDX_DEVICE char* last() const { return buffers_ + last_ * kBoxBytes; }

  // Called before the block exits: shared memory must outlive the stores that read it.
  KDX_DEVICE void drain() const {
    if constexpr (kByTma) tma_store_wait<0>();
  }

 private:
  template <bool kTransposed>
  static KDX_DEVICE void write(char* buffer, const Run& run, u32 lane) {
    if constexpr (kTransposed) {
#pragma unroll
      for (int row = 0; row < kRows; row += 16) {
        const u32 offset = (row + lane / 16 * 8 + lane % 8) * kRowBytes + lane / 8 % 2 * 16;
        stmatrix</*kTransposed=*/true>(shared_address(buffer) + swizzled<kRowBytes>(offset),
                                       run.template part<8>(row / 16).words);
      }
    } else if constexpr (kBitsOf<T> == 16) {
#pragma unroll
      for (int column = 0; column < kColumns; column += 16) {
        const u32 offset = lane % 16 * kRowBytes + (column + lane / 16 * 8) * 2;
        stmatrix(shared_address(buffer) + swizzled<kRowBytes>(offset),
                 run.template part<8>(column / 16).words);
      }
    } else {
#pragma unroll
      for (int e = 0; e < kColumns / 2; e += 2) {
        const u32 offset =
            (lane / 4 + e % 4 * 4) * kRowBytes + bytes_of<T>(e / 4 * 8 + lane % 4 * 2);
        run.template part<2>(e / 2).store(buffer + swizzled<kRowBytes>(offset));
      }
    }
  }

  char* buffers_;
  u32 last_ = kBuffers - 1;
};

}  // namespace kdx::pipeline
