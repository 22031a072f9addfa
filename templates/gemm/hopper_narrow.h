// What Hopper's GEMM gives pipeline/hopper/narrow_weights.h, for a B that is narrower than A.
#pragma once

#include "gemm/arguments.h"
#include "pipeline/hopper/narrow_weights.h"

namespace kdx::gemm {

template <class I>
KDX_DEVICE PackedRows<I::B::kLines, I::kParts> packed_rows(const Arguments& args) {
  return {args.epilogue.gated};
}

// Run by all four producer warps. The first also loads A, which a cluster shares.
template <class I>
KDX_DEVICE void load_packed(ProductStages<I>& ring, const Arguments& args, const TmaSource& a,
                            const Work& work, u32 rank, u32 warp, Eviction eviction) {
  const TmaLoader rows(ring.a, a, work.row, rank, (1 << I::A::kSharers) - 1);
  const PackedRowLoader<typename I::B> weights(
      static_cast<const int32*>(args.b.data) + work.batch * args.b.batch_stride, args.b.line_stride,
      args.k, args.b.packing.group_shift, warp, eviction, [&](int group) {
        return packed_rows<I>(args).in_memory(group, work.column / I::kParts, args.n / I::kParts);
      });
  fill_stages(ring, work.k_tiles, [&](int i) {
    if (!elect_one()) return;
    weights.load(ring.tile_b(), work.first_k_tile + i, i == 0, ring.full());
    if (warp == 0) rows.load(ring.tile_a(), work.first_k_tile + i, ring.full());
  });
}

template <class I, class Queued>
KDX_DEVICE void multiply_weights(WarpgroupTile<I>& tile, ProductStages<I>& ring,
                                 const Arguments& args, const Work& work, Queued queued) {
  const auto row_of = [&](u32 line) {
    return packed_rows<I>(args).in_stage(I::Turns::result(line), I::Turns::part(line));
  };
  multiply_narrow(tile, ring, work.first_k_tile, work.k_tiles, args.b.packing, row_of, queued);
}

}  // namespace kdx::gemm
