// GEMM's block scales, for the promoting loop. Each thread loads its own from global memory, one
// tile of K ahead.
#pragma once

#include "gemm/gated_epilogue.h"
#include "pipeline/hopper/main_loop.h"

namespace kdx::gemm {

// NoScales says what the members are for. A "piece" is a thread's sums of one instruction, whose
// columns all lie in one block of B's scales; if gated, those of each part do.
template <class I>
class BlockScales {
  using Tile = WarpgroupTile<I>;
  static constexpr int kSlabs = Tile::TileX::kSlabs, kPiece = I::Mma::kWidth / 2;
  static constexpr int kPieces = Tile::kRepeatsX * Tile::kSums / kPiece;
  using AScale = typename I::A::Scale;
  using BScale = typename I::B::Scale;
  static_assert(AScale::kType == DataType::kF32 && BScale::kType == DataType::kF32);
  static_assert(AScale::kLines == 1 && AScale::kDepth == Tile::TileX::kSlabK &&
                BScale::kDepth == Tile::TileX::kSlabK);

  // The first of a piece's sums in the same row as sum `e`. Only those have a scale loaded.
  static KDX_DEVICE constexpr int first_in_row(int e) { return I::kSwapped ? e & ~2 : e & 2; }
  // The part that sum `e` belongs to, and the first sum of a part.
  using Turns = LineTurns<I::kParts, I::kSwapped ? 2 : 4>;

 public:
  static constexpr bool kInStage = false;

  struct Values {
    float a[kSlabs][kPieces][kPiece], b[kSlabs][kPieces][I::kParts];

    KDX_DEVICE float at(int slab, int i, int e) const {
      const int piece = (i * Tile::kSums + e) / kPiece;
      return a[slab][piece][first_in_row(e % kPiece)] * b[slab][piece][Turns::part(e)];
    }
  };

  KDX_DEVICE BlockScales(const Arguments& args, const Work& work, const Tile& tile)
      : a_step_(args.epilogue.a_scale.column_stride),
        b_step_(args.epilogue.b_scale.row_stride),
        first_block_(work.first_k_tile * kSlabs),
        last_block_((args.k - 1) / AScale::kDepth) {
    const auto address = [&](const Side& side, int row, int column) {
      const float* data = static_cast<const float*>(side.data);
      const float* found = data ? data + side.index(work.batch, row, column) : &kUnitScale;
      // Opaque, or the compiler would work it out again for each load.
      asm("" : "+l"(found));
      return found;
    };
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const int i = piece * kPiece / Tile::kSums, first = piece * kPiece % Tile::kSums;
#pragma unroll
      for (int part = 0; part < I::kParts; ++part) {
        const int line = work.column + tile.column(i, first + Turns::line(0, part));
        b_[piece][part] =
            address(args.epilogue.b_scale, 0, source_column<I>(args, line) / BScale::kLines);
      }
#pragma unroll
      for (int e = 0; e < kPiece; ++e) {
        if (first_in_row(e) == e)
          a_[piece][e] = address(args.epilogue.a_scale,
                                 least(work.row + tile.row(i, first + e), args.m - 1), 0);
      }
    }
  }

  KDX_DEVICE Values of_stage(u32) const { return next_; }

  // Past the end of K it loads the last block's again.
  KDX_DEVICE void prefetch(int k_tile) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const int block = least(first_block_ + k_tile * kSlabs + slab, last_block_);
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
#pragma unroll
        for (int part = 0; part < I::kParts; ++part)
          next_.b[slab][piece][part] = __ldca(b_[piece][part] + block * b_step_);
#pragma unroll
        for (int e = 0; e < kPiece; ++e) {
          if (first_in_row(e) == e)
            next_.a[slab][piece][e] = __ldca(a_[piece][e] + block * a_step_);
        }
      }
    }
  }

 private:
  const float *a_[kPieces][kPiece], *b_[kPieces][I::kParts];
  // An absent scale's strides are 0.
  i64 a_step_, b_step_;
  int first_block_, last_block_;
  Values next_;
};

template <class I>
KDX_DEVICE auto block_scales(const Arguments& args, const Work& work,
                             const WarpgroupTile<I>& tile) {
  if constexpr (I::kScales == Scales::kBlock) {
    return BlockScales<I>(args, work, tile);
  } else {
    return NoScales{};
  }
}

}  // namespace kdx::gemm
