// Which rows of an expert's weights a portable tile holds, and a loader for weights that are stored
// transposed, as [H, 2I] and [I, H].
#pragma once

#include "fused_moe/arguments.h"
#include "tile/operand_tile.h"

namespace kdx::moe {

// A tile's lines alternate between the kParts matrices of P: the gate and the up projection. With
// kPad, a line past the last column stands for that column.
template <class P, bool kPad>
struct WeightRows {
  const Product& product;
  int first_column;

  KDX_DEVICE int operator()(int line) const {
    const int column = first_column + line / P::kParts;
    return weight_row<P>(product, line % P::kParts, kPad ? least(column, product.n - 1) : column);
  }
};

// Takes the place of LineLoader where neighbouring rows of the weights are neighbours in memory.
// A TileLoader moves each of kParts runs of rows, and transposes it on the way to shared memory.
template <class P, int kThreads>
class TransposedLoader {
  struct Run : P::B {
    static constexpr int kLines = P::B::kLines / P::kParts;
    static constexpr bool kPadLines = true;
  };
  using Loader = TileLoader<Run, kThreads, false, typename Run::Stored>;

 public:
  static constexpr int kLoads = P::kParts * Loader::kLoads, kStores = P::kParts * Loader::kStores;

  template <class Rows>
  KDX_DEVICE TransposedLoader(const LineSource& source, u32 thread, const Rows& rows)
      : interleaved_(P::kAnyOrder && rows.product.column_rows == 2),
        runs_{{run_of(source, rows, 0), thread, Run::kDepth},
              {run_of(source, rows, 1), thread, Run::kDepth}} {}

  KDX_DEVICE void trim() {
#pragma unroll
    for (int i = 0; i < P::kParts; ++i) runs_[i].trim();
  }
  KDX_DEVICE void fetch() {
#pragma unroll
    for (int i = 0; i < P::kParts; ++i) runs_[i].fetch();
  }
  KDX_DEVICE void stash(char* tile) const {
#pragma unroll
    for (int i = 0; i < P::kParts; ++i) {
      runs_[i].template stash_within<typename P::B>(tile, [&](int line) {
        return interleaved_ ? i * Run::kLines + line : line * P::kParts + i;
      });
    }
  }

 private:
  // Run i is the gate's or the up projection's rows. Interleaved rows are in the tile's order
  // already, and it is then the first or the second half of those.
  template <class Rows>
  KDX_DEVICE TileSource run_of(const LineSource& source, const Rows& rows, int i) const {
    const int n = rows.product.n, end = interleaved_ ? 2 * n : (i + 1) * n;
    const int first =
        interleaved_ ? 2 * rows.first_column + i * Run::kLines : i * n + rows.first_column;
    return {static_cast<const typename Run::Stored*>(source.origin) + first * source.line_stride +
                source.first_k * source.k_stride,
            source.line_stride, source.k_stride, end - first, source.end_k - source.first_k};
  }

  bool interleaved_;
  // With one part, the second is never used.
  Loader runs_[2];
};

}  // namespace kdx::moe
