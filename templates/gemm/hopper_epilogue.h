// GEMM's epilogue on a warpgroup's accumulators: scales, the functor, the bias and the activation.
#pragma once

#include "gemm/gated_epilogue.h"
#include "pipeline/hopper/main_loop.h"

namespace kdx::gemm {

// How many of the block's rows and columns to store: those within C, and within a narrowed tile.
template <class I>
KDX_DEVICE int rows_inside(const Arguments& args, const Work& work, const WarpgroupTile<I>& tile) {
  const int left = args.m - work.row;
  return I::kNarrows && I::kSwapped ? least(left, tile.width) : left;
}
template <class I>
KDX_DEVICE int columns_inside(const Arguments& args, const Work& work,
                              const WarpgroupTile<I>& tile) {
  const int left = args.n - work.column;
  return I::kNarrows && !I::kSwapped ? least(left, tile.width) : left;
}

// A value for each of a warpgroup's rows, or for each of its columns. They are loaded before the
// main loop, which hides the latency. Along Y, each lane keeps every 32nd, and shuffles share them.
template <class I, bool kOfColumns>
class LineValues {
  using Tile = WarpgroupTile<I>;
  static constexpr bool kAlongY = kOfColumns != I::kSwapped;
  static constexpr int kCount = kAlongY ? ceil_div(Tile::kLinesY, 32) : Tile::kRepeatsX * 2;

 public:
  KDX_DEVICE void load(const Side& side, DataType type, const Arguments& args, const Work& work,
                       const Tile& tile) {
    if (!side.data) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int line = kAlongY ? tile.first_y + i * 32 + tile.lane : tile.line_x(i / 2, i % 2 * 2);
      const i64 index = kOfColumns
                            ? side.index(work.batch, 0, source_column<I>(args, work.column + line))
                            : side.index(work.batch, least(work.row + line, args.m - 1), 0);
      bits_[i] = load_bits(side.data, index, type);
    }
  }

  // `values` stand for tile.sums[i][first] onwards.
  template <int N, class Combine>
  KDX_DEVICE void combine(Real<I> (&values)[N], int i, int first, u32 lane, DataType type,
                          Combine with) const {
#pragma unroll
    for (int e = 0; e < N; ++e) {
      if constexpr (!kAlongY) {
        values[e] = with(values[e], widen_bits(bits_[i * 2 + e / 2 % 2], type));
      } else if (e % 4 < 2) {
        const int holder = (first + e) / 4 % 4 * 8 + lane % 4 * 2 + e % 2;
        const float value = __shfl_sync(~0u, widen_bits(bits_[(first + e) / 16], type), holder);
        values[e] = with(values[e], value);
        values[e + 2] = with(values[e + 2], value);
      }
    }
  }

 private:
  u32 bits_[kCount] = {};
};

// Does what RunEpilogue in epilogue.h does, but in wgmma's register layout. Constructed before the
// main loop, so that its loads run under that.
template <class I>
class TileEpilogue {
  using Tile = WarpgroupTile<I>;

 public:
  KDX_DEVICE TileEpilogue(const Arguments& args, const Work& work, const Tile& tile)
      : args_(args), work_(work), tile_(tile) {
    if constexpr (I::kEpilogue)
      bias_.load(args.epilogue.bias, args.epilogue.bias_type, args, work, tile);
    if constexpr (I::kScales == Scales::kRowColumn) {
      a_scale_.load(args.epilogue.a_scale, DataType::kF32, args, work, tile);
      b_scale_.load(args.epilogue.b_scale, DataType::kF32, args, work, tile);
    }
  }

  // N of the results of tile.sums[i], from number `first` on. Runs are short so that few extra
  // registers are live.
  template <int N>
  KDX_DEVICE Pack<typename I::C, N> run(int i, int first) const {
    if constexpr (I::kParts == 2) {
      // Eight lines further on is four sums further along Y, and two along X.
      constexpr int kTurn = I::kSwapped ? 2 : 4;
      float values[2 * N], results[N];
      before_activation(values, i, 2 * first);
      gate_turns<kTurn>(values, args_.epilogue.activation, results);
      return narrow_all<typename I::C, N>(results);
    } else if constexpr (kExact<I>) {
      if (stays_integer<I>(args_.epilogue))
        return integer_result<N>(args_.epilogue, tile_.sums[i] + first);
      // Doubles take twice the registers, so only four are live at a time.
      Pack<int32, N> pack;
#pragma unroll
      for (int at = 0; at < N; at += 4) {
        const auto part = computed<4>(i, first + at);
#pragma unroll
        for (int e = 0; e < 4; ++e) pack.set(at + e, part.get(e));
      }
      return pack;
    } else {
      return computed<N>(i, first);
    }
  }

 private:
  template <int N>
  KDX_DEVICE Pack<typename I::C, N> computed(int i, int first) const {
    Real<I> values[N];
    before_activation(values, i, first);
    if constexpr (I::kEpilogue) {
      // Unlikely, so that its long code lies apart and a plain GEMM never fetches it.
      if (__builtin_expect(args_.epilogue.activation != Activation::kNone, 0))
        activate(values, args_.epilogue.activation);
    }
    return narrow_result<I, N>(values);
  }

  template <int N>
  KDX_DEVICE void before_activation(Real<I> (&values)[N], int i, int first) const {
    const Epilogue& epilogue = args_.epilogue;
#pragma unroll
    for (int e = 0; e < N; ++e) values[e] = Real<I>(tile_.sums[i][first + e]);
    if constexpr (I::kScales == Scales::kRowColumn) {
      const auto times = [](Real<I> value, float scale) { return value * scale; };
      if (epilogue.a_scale.data)
        a_scale_.combine(values, i, first, tile_.lane, DataType::kF32, times);
      if (epilogue.b_scale.data)
        b_scale_.combine(values, i, first, tile_.lane, DataType::kF32, times);
    }
#pragma unroll
    for (int e = 0; e < N; ++e) {
      values[e] =
          apply_functor<I>(args_, values[e], work_.batch, work_.row + tile_.row(i, first + e),
                           work_.column + tile_.column(i, first + e));
    }
    if constexpr (I::kEpilogue) {
      if (epilogue.bias.data) {
        bias_.combine(values, i, first, tile_.lane, epilogue.bias_type,
                      [](Real<I> value, float bias) { return value + bias; });
      }
    }
  }

  const Arguments& args_;
  const Work& work_;
  const Tile& tile_;
  LineValues<I, true> bias_, b_scale_;
  LineValues<I, false> a_scale_;
};

}  // namespace kdx::gemm
