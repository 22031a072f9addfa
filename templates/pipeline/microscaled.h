// MXFP4 and MXFP8 on both sides, on gfx950's scaled matrix instructions. Nothing is widened.
//
// This is the portable main loop with another stream and another wave tile. A stage holds, for A
// and then for B, a tile of values as they are stored, and an e8m0 for each 32 of them.
#pragma once

#include "pipeline/packed_loader.h"
#include "pipeline/portable_loop.h"
#include "tile/global_access.h"

namespace kdx::pipeline {

// A K-major operand whose scales are a tensor of their own. All strides are in bytes.
struct ScaledSource {
  const void* origin;
  i64 line_stride;
  const u8* scales;
  i64 scale_line_stride, scale_k_stride;
  int first_k, end_k;
};

// Which of a run's chunks a thread moves i-th. Threads that lie along a row of fp8 would all store
// to the even chunks at once, and so to half of the banks.
template <class Operand>
KDX_DEVICE u32 chunk_in_turn(int i) {
  const bool alternates = kBitsOf<typename Operand::Stored> == 8 && !Operand::kShuffled;
  return alternates ? i ^ thread_index() / 4 % 2 : i;
}

template <class Operand>
class NarrowRows<Operand, ScaledSource> {
  using Q = typename Operand::Stored;
  using Order = LineOrder<u8, Operand::kShuffled>;
  static constexpr int kChunks = bytes_of<Q>(kRunWeights) / 16;
  // As for packed rows, a vector of 1 gives up buffer loads.
  static constexpr bool kBuffered = Operand::kVector > 1;
  using Offset = Choose<kBuffered, u32, i64>;

 public:
  static constexpr int kLoads = kChunks + 1;
  struct Line {
    Offset offset;
    const u8* scales;
  };

  KDX_DEVICE explicit NarrowRows(const ScaledSource& source)
      : window_(source.origin, true), source_(source) {}

  KDX_DEVICE Line offset_of(u32 line) const {
    // With no K there are no scales, and the loop's first loads need an address all the same.
    static const u8 kUnused = 0;
    return {Order::of_line(Offset(line), Offset(source_.line_stride)),
            source_.end_k ? source_.scales + line * source_.scale_line_stride : &kUnused};
  }

  // Past the end, zeros take the last scale.
  template <Window::Reuse kReuse>
  KDX_DEVICE NarrowRun<Q> load(const Line& line, u32 k) const {
    const u32 end_k = source_.end_k, block = least(k, most(end_k, 1u) - 1) / kRunWeights;
    const Offset along = Offset(k / kRunWeights) * Order::of_k(kChunks * 16);
    NarrowRun<Q> run{{}, load_global<u8>(line.scales + block * source_.scale_k_stride), 0};
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const Offset first = line.offset + Order::of_k(16 * chunk_in_turn<Operand>(i));
      Pack<u32, 4> chunk{};
      if constexpr (kBuffered) {
        chunk = window_.load<u32, 4, kReuse>(first + (k < end_k ? along : Window::kOutside));
      } else if (k < end_k) {
        chunk = chunk.load(static_cast<const char*>(source_.origin) + first + along);
      }
#pragma unroll
      for (int w = 0; w < 4; ++w) run.weights.words[4 * i + w] = chunk.words[w];
    }
    return run;
  }

 private:
  Window window_;
  ScaledSource source_;
};

// One operand's part of a stage.
template <class Operand>
struct ScaledTile {
  using Q = typename Operand::Stored;
  struct AsStored : Operand {
    using Type = Q;
  };
  using Values = SharedTile<AsStored>;
  static constexpr int kChunk = elements_in<Q>(16), kChunks = kRunWeights / kChunk;
  // A word has a line's scales for 128 of K. Rows of words are padded, against bank conflicts.
  static constexpr int kScalePitch = (Operand::kLines + 4) * 4;
  static constexpr int kBytes = Values::kBytes + ceil_div(Operand::kDepth, 128) * kScalePitch;

  static KDX_DEVICE u32 scale_offset(u32 line, u32 k) {
    return Values::kBytes + k / 128 * kScalePitch + line * 4 + k / kRunWeights % 4;
  }

  static KDX_DEVICE void write(char* tile, u32 line, u32 k, const NarrowRun<Q>& run) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i)
      run.weights.template part<kChunk>(i).store(
          tile + Values::offset(line, k + chunk_in_turn<Operand>(i) * kChunk));
    Pack<u8, 1>{{run.scale >> run.shift}}.store(tile + scale_offset(line, k));
  }

  // A lane's operand for the instruction of depth kK at `k`. It has the scale of the group-th 32,
  // and with fp4 those values. With fp8 it has the group-th 16 of each half of kK.
  template <int kK>
  static KDX_DEVICE Microscaled<Q> read(const char* tile, u32 line, u32 k, u32 group) {
    Microscaled<Q> operand;
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const auto chunk = Values::template read<kChunk>(tile, line, k + i * kK / 2 + group * kChunk);
#pragma unroll
      for (int w = 0; w < 4; ++w) operand.values.words[4 * i + w] = chunk.words[w];
    }
    operand.scale = Pack<u8, 1>::load(tile + scale_offset(line, k + group * kRunWeights)).words[0];
    return operand;
  }
};

template <class I>
struct MicroscaledWave : WaveTile<I> {
  using Plain = WaveTile<I>;
  using Mma = typename I::Mma;
  using TileA = ScaledTile<typename I::A>;
  using TileB = ScaledTile<typename I::B>;
  using Plain::Plain, Plain::kRepeatsM, Plain::kRepeatsN, Plain::lane;
  static constexpr int kReads = kRepeatsM * (TileA::kChunks + 1) + kRepeatsN * (TileB::kChunks + 1);
  static_assert(I::kWaveTileK == Mma::kK && Mma::kLaneK == kRunWeights);

  struct Fragments {
    Microscaled<typename I::A::Stored> a[kRepeatsM];
    Microscaled<typename I::B::Stored> b[kRepeatsN];
  };

  KDX_DEVICE Fragments read(const char* stage, int step) const {
    const u32 k = step * Mma::kK, group = Mma::k_group(lane);
    Fragments fragments;
#pragma unroll
    for (int i = 0; i < kRepeatsM; ++i) {
      const int line = this->fragment_row(i) + Mma::line_a(lane, 0);
      fragments.a[i] = TileA::template read<Mma::kK>(stage, line, k, group);
    }
#pragma unroll
    for (int j = 0; j < kRepeatsN; ++j) {
      const int line = this->fragment_column(j) + Mma::line_b(lane);
      fragments.b[j] = TileB::template read<Mma::kK>(stage + TileA::kBytes, line, k, group);
    }
    return fragments;
  }

  // B goes first, as in SwapAB, so that a lane's sums lie along rows.
  KDX_DEVICE void multiply(const Fragments& fragments) {
#pragma unroll
    for (int i = 0; i < kRepeatsM; ++i) {
#pragma unroll
      for (int j = 0; j < kRepeatsN; ++j)
        multiply_microscaled<Mma::kM>(fragments.b[j], fragments.a[i], this->sums.fragments[i][j]);
    }
  }
};

// In OperandStream's place. B's source is a ScaledSource, or packed rows.
template <class I, class SourceB>
struct MicroscaledStream {
  using TileA = ScaledTile<typename I::A>;
  using TileB = ScaledTile<typename I::B>;
  using LoaderA =
      RunLoader<typename I::A, WaveTile<I>::kThreads, ScaledSource, TileA::Values::kLineBytes>;
  using LoaderB =
      RunLoader<typename I::B, WaveTile<I>::kThreads, SourceB, TileB::Values::kLineBytes>;
  static constexpr int kStageBytes = TileA::kBytes + TileB::kBytes;
  static constexpr int kLoads = LoaderA::kLoads + LoaderB::kLoads, kStores = kLoads;
  static_assert(I::kStages * kStageBytes <= I::kSharedBytes);

  LoaderA a;
  LoaderB b;

  KDX_DEVICE void fetch() {
    a.fetch();
    b.fetch();
  }
  KDX_DEVICE void trim() {}
  KDX_DEVICE void advance(char* stage) {
    a.each_run([&](int line, int k, const auto& run) { TileA::write(stage, line, k, run); });
    b.each_run([&](int line, int k, const auto& run) {
      TileB::write(stage + TileA::kBytes, line, k, run);
    });
    fetch();
  }
};

}  // namespace kdx::pipeline
