// The epilogue of the Hopper kernels: finishes a warpgroup's sums in its registers, and stores
// them. A thread holds two lines of each panel of weights, for two of every eight rows.
#pragma once

#include "fused_moe/hopper_quantize.h"
#include "fused_moe/tensors.h"
#include "pipeline/hopper/main_loop.h"
#include "tile/atomic.h"
#include "tile/global_access.h"

namespace kdx::moe {

template <class I, class P>
class TileEpilogue {
  using Tile = pipeline::WarpgroupTile<P>;
  using Result = Choose<P::kGathers, typename I::U, f32>;
  static constexpr int kRows = P::A::kLines, kPanels = Tile::kRepeatsX, kParts = P::kParts;
  // The rows that are finished at once.
  static constexpr int kChunk = least(power_of_two_in(kRows), 32), kValues = kChunk / 2;
  static constexpr bool kAtomic = I::kAtomic && !P::kGathers, kBiases = I::kGptOss && P::kGathers;
  static constexpr bool kQuantizes = I::kFusesQuantize && P::kGathers;
  static constexpr bool kWoven = I::kWovenTerms && !P::kGathers;

 public:
  // Loads what the rows and lines are multiplied by. The main loop hides the latency.
  // With split-K, `slice` is the set of terms that it writes.
  KDX_DEVICE TileEpilogue(const Arguments& args, const Product& product, const Work& work,
                          const Tile& tile, u32 slice)
      : args_(args), product_(product), work_(work), tile_(tile), slice_(slice) {
    const float* factors = P::kGathers ? args.routing.x_factors : args.routing.y_factors;
#pragma unroll
    for (int i = 0; i < ceil_div(kRows, 32); ++i)
      row_factors_[i] = factors[work.nearest(i * 32 + tile.lane)];
#pragma unroll
    for (int i = 0; i < kPanels * 2; ++i) {
      const int line = tile.line_x(i / 2, i % 2 * 2);
      const int column = least(column_of<P>(work, line), product.n - 1);
      if constexpr (!P::kWeightBlocks)
        line_scales_[i] =
            LineScale::load(product.weight_scale, work.expert, column, part_of<P>(line));
      if constexpr (kBiases)
        biases_[i] = Bias::load(args.up_bias, work.expert, column, part_of<P>(line));
      if (P::kGathers && i / 2 % kParts == 0)
        smooth_scales_[i] = Factor<I::kSmoothScale>::load(args.smooth_scale, work.expert, column);
    }
  }

  KDX_DEVICE void finish(char* shared) const {
    if constexpr (kQuantizes) {
      quantize(TileQuantizer<I>(shared, tile_.lane));
    } else {
      each_chunk([&](const float (&values)[kPanels][kValues], int first_row) {
#pragma unroll
        for (int panel = 0; panel < kPanels; panel += kWoven ? 2 : kParts) {
          if constexpr (kWoven) {
            write_woven(values[panel], values[panel + 1], first_row, panel);
          } else if constexpr (kSharesPanel<P>) {
            write_first_line(values[panel], first_row);
          } else {
            write(values[panel], first_row, panel);
          }
        }
      });
    }
  }

 private:
  using LineScale = Factor<P::B::Scale::kType>;
  using Bias = Factor<DataType::kNone>;

  KDX_DEVICE void quantize(const TileQuantizer<I>& quantizer) const {
    const auto column = [&](int panel) { return first_column(panel) + tile_.warp * 16; };
    float u[kPanels][kRows / 2] = {};
    each_chunk([&](const float (&values)[kPanels][kValues], int first_row) {
#pragma unroll
      for (int panel = 0; panel < kPanels; panel += kParts) {
#pragma unroll
        for (int e = 0; e < kValues; ++e) u[panel][first_row / 2 + e] = values[panel][e];
#pragma unroll
        for (int row = 0; row < kChunk; row += 16)
          quantizer.note(values[panel] + row / 2, first_row + row, product_.n - column(panel));
      }
    });
    quantizer.agree(args_.down.row_scale, work_);
#pragma unroll
    for (int row = 0; row < kRows; row += 16) {
      if (row >= work_.rows) break;
#pragma unroll
      for (int panel = 0; panel < kPanels; panel += kParts)
        quantizer.store(u[panel] + row / 2, row, column(panel), args_.down.rows, work_);
    }
  }

  // Calls visit(values, first row) with each chunk's results. Those of a gate and its up
  // projection are in the gate's panel.
  template <class Visit>
  KDX_DEVICE void each_chunk(Visit visit) const {
    float line_scales[kPanels * 2], smooth_scales[kPanels * 2];
#pragma unroll
    for (int i = 0; i < kPanels * 2; ++i) {
      line_scales[i] = P::kWeightBlocks ? 1.0f : line_scales_[i].value(product_.weight_scale);
      if (P::kGathers && i / 2 % kParts == 0)
        smooth_scales[i] = smooth_scales_[i].value(args_.smooth_scale);
    }
    const bool scales_lines = !P::kWeightBlocks && product_.weight_scale.data;
    const bool scales_rows = !P::kGathers || (!P::kRowBlocks && product_.row_scale.data);

#pragma unroll
    for (int first = 0; first < kRows; first += kChunk) {
      if (first >= work_.rows) break;
      float values[kPanels][kValues];
#pragma unroll
      for (int at = 0; at < kPanels * kValues; ++at)
        values[at / kValues][at % kValues] =
            float(tile_.sums[at / kValues][first / 2 + at % kValues]);
      if (expect_if_quantized(scales_rows, !P::kGathers)) scale_rows(values, first);
      if (expect_if_quantized(scales_lines)) {
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel)
          scale_lines(values[panel], line_scales + panel * 2);
      }
      if constexpr (kBiases) {
        if (args_.up_bias.data) add_biases(values);
      }

      if constexpr (P::kGathers) {
#pragma unroll
        for (int panel = 0; panel < kPanels; panel += kParts) {
          if constexpr (kSharesPanel<P>) {
            // The results are those of the thread's first line.
            float up[kValues];
#pragma unroll
            for (int e = 0; e < kValues; ++e) up[e] = values[panel][e | 2];
            gate(values[panel], up);
          } else {
            gate(values[panel], values[panel + kParts - 1]);
          }
          if (expect_if_quantized(args_.smooth_scale.data))
            scale_lines(values[panel], smooth_scales + panel * 2);
        }
      }
      visit(values, first);
    }
  }

  KDX_DEVICE void gate(float (&values)[kValues], float (&up)[kValues]) const {
    if constexpr (I::kGptOss && kParts == 2) {
      gate_product(values, up, activation_of<I>(args_));
    } else {
      activate(values, activation_of<I>(args_));
#pragma unroll
      for (int e = 0; e < kValues * (kParts - 1); ++e) values[e] *= up[e];
    }
  }

  // 16-bit calls seldom have scales, so that code is marked unlikely for them.
  static KDX_DEVICE bool expect_if_quantized(bool has_scale, bool or_always = false) {
    return I::kQmax || or_always ? has_scale : __builtin_expect(has_scale, 0);
  }

  KDX_DEVICE void scale_rows(float (&values)[kPanels][kValues], int first_row) const {
#pragma unroll
    for (int e = 0; e < kValues; ++e) {
      if (e % 4 >= 2) continue;
      const float by = __shfl_sync(~0u, row_factors_[first_row / 32], first_row % 32 + row_of(e));
#pragma unroll
      for (int i = 0; i < kPanels * 2; ++i) values[i / 2][e + i % 2 * 2] *= by;
    }
  }
  static KDX_DEVICE void scale_lines(float (&values)[kValues], const float* scales) {
#pragma unroll
    for (int e = 0; e < kValues; ++e) values[e] *= scales[e / 2 % 2];
  }
  KDX_DEVICE void add_biases(float (&values)[kPanels][kValues]) const {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
#pragma unroll
      for (int e = 0; e < kValues; ++e)
        values[panel][e] += widen_bits(biases_[panel * 2 + e / 2 % 2].bits, args_.up_bias.type);
    }
  }

  KDX_DEVICE int row_of(int e) const { return e / 4 * 8 + tile_.lane % 4 * 2 + e % 2; }
  KDX_DEVICE int first_column(int panel) const {
    return column_of<P>(work_, tile_.first_x + panel * kPanelLines);
  }
  // Rows of results are padded, so a run of columns fits if its first does.
  KDX_DEVICE bool has_column(int column) const {
    return !(P::kGathers ? I::kPadI : I::kPadH) || column < product_.n;
  }
  KDX_DEVICE Result* result_at(u32 row, int column) const {
    const i64 first = P::kSplitsK ? slice_ * args_.slice_stride : 0;
    return static_cast<Result*>(product_.results) + first + u64(row) * u32(product_.pitch) + column;
  }

  // Stores two panels in the order of wgmma's registers, 16 bytes a lane. combine.h undoes that.
  KDX_DEVICE void write_woven(const float (&left)[kValues], const float (&right)[kValues],
                              int first_row, int panel) const {
    if (!has_column(first_column(panel))) return;
    const int place = first_column(panel) + tile_.warp * 32 + tile_.lane / 4 * 4;
#pragma unroll
    for (int e = 0; e < kValues; ++e) {
      const int row = first_row + row_of(e);
      if (e % 4 >= 2 || row >= work_.rows) continue;
      const float run[] = {left[e], left[e + 2], right[e], right[e + 2]};
      store_whole(result_at(work_.first_row + row, place), narrow_all<f32, 4>(run));
    }
  }

  KDX_DEVICE void write_first_line(const float (&values)[kValues], int first_row) const {
    const int column = column_of<P>(work_, tile_.line_x(0, 0));
#pragma unroll
    for (int e = 0; e < kValues; ++e) {
      const int row = first_row + row_of(e);
      if (e % 4 < 2 && row < work_.rows && has_column(column))
        *result_at(work_.first_row + row, column) = narrow<Result>(values[e]);
    }
  }

  KDX_DEVICE void write(const float (&values)[kValues], int first_row, int panel) const {
    const int column = first_column(panel) + tile_.warp * 16;
    const u32 lane = tile_.lane;
    if (!has_column(column)) return;
    if constexpr (sizeof(Result) == 2) {
      // Transposed, and swapped between neighbours, a lane's values are four columns of one row.
#pragma unroll
      for (int e = 0; e < kValues; e += 4) {
        const u32 low = movmatrix_transpose(narrow_word(Result{}, values + e));
        const u32 high = movmatrix_transpose(narrow_word(Result{}, values + e + 2));
        const u32 other = __shfl_xor_sync(~0u, lane % 2 ? low : high, 1);
        const Pack<Result, 4> run{lane % 2 ? other : low, lane % 2 ? high : other};
        const int row = first_row + e * 2 + lane / 4;
        if (row < work_.rows)
          run.store(result_at(work_.first_row + row, column + lane % 2 * 8 + lane % 4 / 2 * 4));
      }
    } else {
#pragma unroll
      for (int e = 0; e < kValues; ++e) {
        const int row = first_row + row_of(e), own_column = column + lane / 4 + e / 2 % 2 * 8;
        if (row >= work_.rows) continue;
        if constexpr (kAtomic) {
          add_in_global(result_at(args_.routing.tokens[work_.first_row + row], own_column),
                        values[e]);
        } else {
          *result_at(work_.first_row + row, own_column) = values[e];
        }
      }
    }
  }

  const Arguments& args_;
  const Product& product_;
  const Work& work_;
  const Tile& tile_;
  u32 slice_;
  // Each lane keeps every 32nd row's, and shuffles share them.
  float row_factors_[ceil_div(kRows, 32)];
  LineScale line_scales_[kPanels * 2];
  Bias biases_[kPanels * 2];
  Factor<I::kSmoothScale> smooth_scales_[kPanels * 2];
};

}  // namespace kdx::moe
