// Block scales for a warpgroup's sums, taken a piece at a time: one instruction over one slab.
#pragma once

#include "gemm/arguments.h"

namespace kdx::gemm {

// What an absent scale points to.
__device__ const float kUnitScale = 1.0f;

// Where a thread's scales are. `Tile` has kPieces pieces a slab, each of kPiece sums whose columns
// all lie in one block.
template <class I, class Tile>
class BlockScales {
  static constexpr bool kInUse = I::kScales == Scales::kBlock;
  static constexpr int kSlabs = Tile::TileX::kSlabs, kPieces = Tile::kPieces, kPiece = Tile::kPiece;

  // The first of a piece's sums that shares this one's row. Only those have a scale loaded.
  static KDX_DEVICE constexpr int leader(int e) { return I::kSwapped ? e & ~2 : e & 2; }

 public:
  struct OfTile {
    float a[kSlabs][kPieces][kPiece], b[kSlabs][kPieces];

    KDX_DEVICE float at(int slab, int piece, int e) const {
      return kInUse ? a[slab][piece][leader(e)] * b[slab][piece] : 1.0f;
    }
  };

  KDX_DEVICE BlockScales(const Arguments& args, const Work& work, const Tile& tile)
      : a_step_(args.epilogue.a_scale.column_stride),
        b_step_(args.epilogue.b_scale.row_stride),
        first_block_(work.first_k_tile * kSlabs),
        last_block_((args.k - 1) / kScaleBlock) {
    const auto address = [&](const Side& side, int row, int column) {
      const float* data = static_cast<const float*>(side.data);
      const float* found = data ? data + side.index(work.batch, row, column) : &kUnitScale;
      // Opaque, or the compiler would work it out again for each load.
      if constexpr (kInUse) asm("" : "+l"(found));
      return found;
    };
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const int i = piece * kPiece / Tile::kSums, first = piece * kPiece % Tile::kSums;
      b_[piece] = address(args.epilogue.b_scale, 0,
                          least(work.column + tile.column(i, first), args.n - 1) / kScaleBlock);
#pragma unroll
      for (int e = 0; e < kPiece; ++e) {
        if (leader(e) == e)
          a_[piece][e] = address(args.epilogue.a_scale,
                                 least(work.row + tile.row(i, first + e), args.m - 1), 0);
      }
    }
  }

  // Past the last tile of K it gives that one's again.
  KDX_DEVICE OfTile load(int k_tile) const {
    OfTile scales;
#pragma unroll
    for (int slab = 0; slab < kSlabs * kInUse; ++slab) {
      const int block = least(first_block_ + k_tile * kSlabs + slab, last_block_);
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        scales.b[slab][piece] = __ldca(b_[piece] + block * b_step_);
#pragma unroll
        for (int e = 0; e < kPiece; ++e) {
          if (leader(e) == e) scales.a[slab][piece][e] = __ldca(a_[piece][e] + block * a_step_);
        }
      }
    }
    return scales;
  }

 private:
  const float *a_[kPieces][kPiece], *b_[kPieces];
  // An absent scale's strides are 0.
  i64 a_step_, b_step_;
  int first_block_, last_block_;
};

}  // namespace kdx::gemm
