// The skinny main loop, for a few rows of A against weights that are read once: decoding.
//
// Such a product is bound by memory, so what counts is the bytes in flight. No operand passes
// through shared memory, and the loop has no barrier. Each lane loads its own fragments straight
// into registers, the weights with non-temporal loads, and keeps kStages tiles in flight. The wave
// groups split K: each takes every kWaveGroups-th tile, and ResultWriter adds their sums in order.
// So split-K needs no workspace and no second launch. Weights that are narrower than A stay so in
// their stages, and each lane widens its own just before it multiplies them.
#pragma once

#include "pipeline/packed_loader.h"
#include "pipeline/portable_loop.h"

#ifdef __CUDA_ARCH__
#include "pipeline/swapped_mma.h"
#endif

namespace kdx::pipeline {

// Loads a wave's fragments of one K-major operand, whose lines it takes to be `Tile`'s runs.
template <class I, class Operand, class Tile, Window::Reuse kReuse>
class FragmentLoader {
  using Wave = WaveTile<I>;
  using T = typename Operand::Type;
  using Order = LineOrder<T, Operand::kShuffled>;
  static constexpr int kChunk = elements_in<T>(16), kHop = I::kWaveGroups * Operand::kDepth;
  static_assert(Tile::kRun % kChunk == 0);

 public:
  // line_of(run) is that run's line of the source, which must exist.
  template <class LineOf>
  KDX_DEVICE FragmentLoader(const LineSource& source, const Wave& wave, int group, LineOf line_of)
      : origin_(static_cast<const T*>(source.origin) +
                i64(source.first_k + group * Operand::kDepth) * Order::kGroup),
        depth_(source.end_k - source.first_k - group * Operand::kDepth),
        lane_k_(wave.lane_k()) {
#pragma unroll
    for (int run = 0; run < Tile::kRuns; ++run) {
      offsets_[run] =
          (Order::of_line(u32(line_of(run)), u32(source.line_stride)) + Order::of_k(lane_k_)) *
          u32(sizeof(T));
    }
  }

  // Starts loading the next tile into tile_of(step). Past the end of K it gives zeros.
  template <class TileOf>
  KDX_DEVICE void fetch(TileOf tile_of) {
    const Window window(origin_, depth_ > 0);
#pragma unroll
    for (int run = 0; run < Tile::kRuns; ++run) {
#pragma unroll
      for (int at = 0; at < Wave::kSteps * Tile::kRun; at += kChunk) {
        const int step = at / Tile::kRun, within = at % Tile::kRun, k = Wave::step_k(step) + within;
        const bool inside = !Operand::kPadK || lane_k_ < depth_ - k;
        const auto chunk = window.template load<T, kChunk, kReuse>(
            (inside ? offsets_[run] : Window::kOutside) + Order::of_k(k) * u32(sizeof(T)));
#pragma unroll
        for (int w = 0; w < 4; ++w)
          tile_of(step).runs[run].words[within / kChunk * 4 + w] = chunk.words[w];
      }
    }
    origin_ += kHop * Order::kGroup;
    depth_ -= kHop;
  }

 private:
  const T* origin_;
  int depth_, lane_k_;
  u32 offsets_[Tile::kRuns];
};

// Holds a wave's stages of narrow weights. A lane has one run of each line in each wave tile.
template <class I, class Source>
class NarrowFragments {
  using Wave = WaveTile<I>;
  using Rows = NarrowRows<typename I::B, Source>;
  using Tile = decltype(Wave::Fragments::b);
  static constexpr int kRuns = I::B::kDepth / I::kWaveTileK, kParts = Wave::kLaneK / kPartWeights;
  static_assert(Wave::kRunK == kRunWeights);

 public:
  template <class LineOf>
  KDX_DEVICE NarrowFragments(const Source& source, const Wave& wave, int group, LineOf line_of)
      : rows_(source), k_(source.first_k + group * I::B::kDepth + wave.lane_k()) {
#pragma unroll
    for (int j = 0; j < Tile::kRuns; ++j) lines_[j] = rows_.offset_of(line_of(j));
  }

  KDX_DEVICE void fetch(int stage) {
#pragma unroll
    for (int j = 0; j < Tile::kRuns; ++j) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        stages_[stage][run][j] =
            rows_.template load<Window::Reuse::kNever>(lines_[j], k_ + run * I::kWaveTileK);
      }
    }
    k_ += I::kWaveGroups * I::B::kDepth;
  }

  // Keeps the compiler from working on a stage's scales, and so waiting for them, any earlier.
  KDX_DEVICE void pin(int stage) {
    if constexpr (kSame<Source, PackedSource>) {
#pragma unroll
      for (int i = 0; i < kRuns * Tile::kRuns; ++i) {
        u32& scale = stages_[stage][i / Tile::kRuns][i % Tile::kRuns].scale;
        scale = opaque(scale);
      }
    }
  }

  KDX_DEVICE Tile widened(int stage, int step) const {
    Tile tile;
#pragma unroll
    for (int j = 0; j < Tile::kRuns; ++j) {
      const auto& run = stages_[stage][step / Wave::kHalves][j];
      const typename Rows::Widener widener(run.scale >> run.shift);
#pragma unroll
      for (int p = 0; p < kParts; ++p) {
        const auto part = widener.part(run.weights, step % Wave::kHalves * kParts + p);
#pragma unroll
        for (int w = 0; w < 4; ++w) tile.runs[j].words[4 * p + w] = part.words[w];
      }
    }
    return tile;
  }

 private:
  Rows rows_;
  u32 k_;
  u32 lines_[Tile::kRuns];
  NarrowRun<typename I::B::Stored> stages_[I::kStages][kRuns][Tile::kRuns];
};

// `a_line` and `b_line` map the tile's lines to those of the sources. `started` is called once the
// first loads are on their way, for others that can wait behind them.
template <class I, class Source, class LineA, class LineB, class Scaling, class Started>
KDX_DEVICE void multiply_skinny(WaveTile<I>& wave, const LineSource& a, const Source& b,
                                LineA a_line, LineB b_line, int group, Scaling& scaling,
                                Started started) {
  using Wave = WaveTile<I>;
  using Mma = typename I::Mma;
  using Fragments = typename Wave::Fragments;
  FragmentLoader<I, typename I::A, decltype(Fragments::a), Window::Reuse::kOften> rows(
      a, wave, group, [&](int i) {
        constexpr int kLines = Mma::kLinesA;
        return a_line(wave.fragment_row(i / kLines) + Mma::line_a(wave.lane, i % kLines));
      });
  constexpr bool kNarrow = !kSame<typename I::B::Type, typename I::B::Stored>;
  using Wide = FragmentLoader<I, typename I::B, decltype(Fragments::b), Window::Reuse::kNever>;
  Choose<kNarrow, NarrowFragments<I, Source>, Wide> weights(b, wave, group, [&](int j) {
    return b_line(wave.fragment_column(j) + Mma::line_b(wave.lane));
  });
#ifdef __CUDA_ARCH__
  // Block scales look at the sums within the loop, and so need them in their usual order.
  constexpr bool kSwaps = kSame<Scaling, NoScaling> && Wave::kRepeatsN % 2 == 0;
#else
  constexpr bool kSwaps = false;
#endif
  Fragments stages[I::kStages][Wave::kSteps];
  // Loads arrive in order, so the stages must be requested in the order of their use.
  const auto fetch = [&](int stage) __attribute__((always_inline)) {
    schedule_boundary();
    scaling.fetch(stage);
    if constexpr (kNarrow) {
      weights.fetch(stage);
    } else {
      weights.fetch([&](int step) -> auto& { return stages[stage][step].b; });
    }
    rows.fetch([&](int step) -> auto& { return stages[stage][step].a; });
    schedule_boundary();
  };

#pragma unroll
  for (int stage = 0; stage < I::kStages; ++stage) fetch(stage);
  started();
#pragma unroll 1
  for (int k = b.first_k + group * I::B::kDepth; k < b.end_k;
       k += I::kStages * I::kWaveGroups * I::B::kDepth) {
#pragma unroll
    for (int stage = 0; stage < I::kStages; ++stage) {
#ifdef __CUDA_ARCH__
      // ptxas has no scheduling boundary but a branch. Without one it mixes the stages, and spills.
      if (stage > 0 && k + stage * I::kWaveGroups * I::B::kDepth >= b.end_k) break;
#endif
      scaling.prepare(stage);
      if constexpr (kNarrow) weights.pin(stage);
#pragma unroll
      for (int step = 0; step < Wave::kSteps; ++step) {
        if constexpr (kNarrow) stages[stage][step].b = weights.widened(stage, step);
        if constexpr (kSwaps) {
          multiply_swapped(wave, stages[stage][step]);
        } else {
          wave.multiply(stages[stage][step]);
        }
      }
      scaling.promote(wave);
      fetch(stage);
    }
  }
  if constexpr (kSwaps) unswap_sums(wave);
}

}  // namespace kdx::pipeline
