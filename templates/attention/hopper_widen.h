// The warpgroup that widens an fp8 cache, from the rings that TMA fills to those that wgmma reads.
#pragma once

#include "attention/hopper_rings.h"
#include "attention/widen.h"

namespace kdx::attention {

// A stored slab becomes two. Four threads take half of a stored line, and those of the next line
// take its other half, so that neither the loads nor the stores have bank conflicts.
template <class I, class Shared, class Stored, class Wide>
KDX_DEVICE void widen_tile(const Shared& rings, Stored& stored, Wide& wide) {
  constexpr int kSlabBytes = Stored::Tile::kSlabBytes, kPassBytes = 32 * 128;
  constexpr int kPasses = Stored::Tile::kBytes / kPassBytes;
  const u32 line = thread_index() % 128 / 4, quarter = thread_index() % 4;
  Pack<fp8, 16> runs[2][kPasses];
  stored.wait_full();
#pragma unroll
  for (int turn = 0; turn < 2; ++turn) {
    const u32 half = (line + turn) % 2;
    const char* from =
        rings.pointer(stored.tile()) + swizzled<128>(line * 128 + half * 64 + quarter * 16);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass)
      runs[turn][pass] = Pack<fp8, 16>::load(from + pass * kPassBytes);
  }
  stored.release_by_thread();
  stored.advance();

  wide.wait_empty();
#pragma unroll
  for (int turn = 0; turn < 2; ++turn) {
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      char* to = rings.pointer(wide.tile()) + (line + turn) % 2 * kSlabBytes +
                 swizzled<128>(line * 128 + quarter * 32 + part * 16);
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        const int slab = pass * kPassBytes / kSlabBytes;
        widen_operand<typename I::T>(runs[turn][pass].template part<8>(part))
            .store(to + slab * kSlabBytes + pass * kPassBytes);
      }
    }
  }
  fence_async_proxy();
  wide.full().arrive();
  wide.advance();
}

template <class I, class Shared>
KDX_DEVICE void widen_keys(const Shared& rings) {
  auto stored_k = rings.stored_k();
  auto stored_v = rings.stored_v();
  auto k = rings.k();
  auto v = rings.v();
  Assignments items = rings.assignments();
  while (int tiles = items.await()) {
    items.finish();
#pragma unroll 1
    for (; tiles > 0; --tiles) {
      widen_tile<I>(rings, stored_k, k);
      widen_tile<I>(rings, stored_v, v);
    }
  }
}

}  // namespace kdx::attention
