// Block-scaled products whose rows are wgmma's 64-line operand, as in a plain GEMM. An expert then
// pays for its rows 64 at a time. But a thread's sums lie in two rows, and so need two of their
// scales and not dozens, which makes this the faster way for experts with many rows.
#pragma once

#include "fused_moe/hopper_quantize.h"

namespace kdx::moe {

// Reads StageScales' layout. pipeline::NoScales says what the members are for.
template <class P>
struct UnswappedScales : StageScales<P> {
  using Layout = StageScales<P>;
  // An instruction's 128 lines are one block of the weights' scales, or a turn of each part.
  static constexpr int kPartSums = 64 / P::kParts;

  template <int>
  struct Factors {
    float values[P::kParts * 2];
    KDX_DEVICE float at(int e) const { return values[e / kPartSums * 2 + e / 2 % 2]; }
  };

  template <int kWidth>
  KDX_DEVICE Factors<kWidth> factors(const Stages<P>& ring, int slab, int, int first) const {
    static_assert(kWidth == 2 * kPanelLines);
    const auto* scales =
        reinterpret_cast<const float*>(this->shared + Layout::offset(ring.stage, slab));
    const float* rows = scales + place_of_row(this->tile.row(0, 0));
    Factors<kWidth> found;
#pragma unroll
    for (int i = 0; i < P::kParts * 2; ++i)
      found.values[i] = rows[place_of_row(i % 2 * 8)] * scales[Layout::kRows + first / 32 + i / 2];
    return found;
  }
};

// Gives the same bits as TileEpilogue. Four lanes hold all of a row, so they find its scale alone.
template <class I, class P>
class UnswappedEpilogue {
  using Tile = pipeline::WarpgroupTile<P>;
  static constexpr int kColumns = P::B::kLines / P::kParts, kResults = kColumns / 2;

 public:
  KDX_DEVICE UnswappedEpilogue(const Arguments& args, const Product& product, const Work& work,
                               const Tile& tile, u32 /*slice*/)
      : args_(args), product_(product), work_(work), tile_(tile) {
#pragma unroll
    for (int half = 0; half < 2 * !P::kGathers; ++half)
      row_factors_[half] = args.routing.y_factors[work.nearest(row(half))];
  }

  KDX_DEVICE void finish(char*) const {
    if (tile_.first_row() >= work_.rows) return;
    if constexpr (P::kGathers) {
      float u[kResults];
      gate(u);
#pragma unroll
      for (int half = 0; half < 2; ++half) quantize(u, half);
    } else {
#pragma unroll
      for (int half = 0; half < 2; ++half) write_woven(half);
    }
  }

 private:
  KDX_DEVICE int row(int half) const { return tile_.row(0, half * 2); }
  KDX_DEVICE int first_column() const { return work_.column_tile * kColumns; }
  // Whether the eight columns of result `e` exist.
  KDX_DEVICE bool has_columns(int e) const {
    return !(P::kGathers ? I::kPadI : I::kPadH) || e / 4 * 8 < product_.n - first_column();
  }

  KDX_DEVICE void gate(float (&u)[kResults]) const {
    const auto gate_sum = [](int e) { return e / 32 * 32 * P::kParts + e % 32; };
#pragma unroll
    for (int e = 0; e < kResults; ++e) u[e] = tile_.sums[0][gate_sum(e)];
    activate(u, activation_of<I>(args_));
#pragma unroll
    for (int e = 0; e < kResults * (P::kParts - 1); ++e) u[e] *= tile_.sums[0][gate_sum(e) + 32];
    if (__builtin_expect(!args_.smooth_scale.data, 1)) return;
#pragma unroll
    for (int e = 0; e < kResults; ++e) {
      if (e % 4 >= 2) continue;
      const int column = least(first_column() + tile_.column(0, e), product_.n - 1);
      const float by = factor<I::kSmoothScale>(args_.smooth_scale, work_.expert, column);
      u[e] *= by, u[e + 2] *= by;
    }
  }

  KDX_DEVICE void quantize(const float (&u)[kResults], int half) const {
    const u32 lane = tile_.lane;
    // As bits, a NaN is larger than any number, and so reaches the scale.
    u32 largest = 0;
#pragma unroll
    for (int e = half * 2; e < kResults; e += 4) {
      const u32 mask = has_columns(e) ? 0x7fffffff : 0;
      largest = most(largest, most(bit_cast<u32>(u[e]) & mask, bit_cast<u32>(u[e + 1]) & mask));
    }
#pragma unroll
    for (int bit = 1; bit < 4; bit *= 2)
      largest = most(largest, __shfl_xor_sync(~0u, largest, bit));
    const float scale = scale_for<I>(largest);
    const ScaleDivisor divisor(scale);

    const Strided &y = args_.down.rows, &y_scales = args_.down.row_scale;
    const bool is_inside = row(half) < work_.rows;
    const u32 sorted = work_.first_row + row(half);
    if (is_inside && lane % 4 == 0)
      ((float*)y_scales.data)[y_scales.index(sorted, work_.column_tile)] = scale;
    // Of every eight columns a lane has two. Swaps make that four of every 16, then eight of 32.
    const auto four = [&](int e) {
      const float quotients[] = {divisor.divide(u[e]), divisor.divide(u[e + 1]),
                                 divisor.divide(u[e + 4]), divisor.divide(u[e + 5])};
      const u32 mine = narrow_all<typename I::Y, 4>(quotients).words[0];
      return __byte_perm(mine, __shfl_xor_sync(~0u, mine, 1), lane % 2 ? 0x3276 : 0x5410);
    };
    // y's rows are padded to whole blocks.
    char* place = (char*)y.data + y.index(sorted) + first_column() + lane % 4 * 8;
#pragma unroll
    for (int e = half * 2; e < kResults; e += 16) {
      const u32 low = four(e), high = four(e + 8);
      const u32 other = __shfl_xor_sync(~0u, lane & 2 ? low : high, 2);
      const Pack<typename I::Y, 8> run{lane & 2 ? other : low, lane & 2 ? high : other};
      if (is_inside) store_whole(reinterpret_cast<typename I::Y*>(place + e / 16 * 32), run);
    }
  }

  // Stores a row in the order of wgmma's registers, 16 bytes a lane. combine.h undoes that.
  KDX_DEVICE void write_woven(int half) const {
    if (row(half) >= work_.rows) return;
    float* place = static_cast<float*>(product_.results) +
                   u64(work_.first_row + row(half)) * u32(product_.pitch) + first_column() +
                   tile_.lane % 4 * 4;
    const float* sums = tile_.sums[0] + half * 2;
    const float by = row_factors_[half];
#pragma unroll
    for (int e = 0; e < kResults; e += 8) {
      const float run[] = {sums[e] * by, sums[e + 1] * by, sums[e + 4] * by, sums[e + 5] * by};
      if (has_columns(e)) store_whole(place + e * 2, narrow_all<f32, 4>(run));
    }
  }

  const Arguments& args_;
  const Product& product_;
  const Work& work_;
  const Tile& tile_;
  float row_factors_[2];
};

}  // namespace kdx::moe
