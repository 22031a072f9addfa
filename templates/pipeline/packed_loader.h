// Reads weights that are narrower than the type in which they are multiplied, 32 of K at a time.
//
// kerndex/pipeline/packing.py has the layout of packed rows. `Operand` gives Type, Stored, kLines
// and kDepth. PackedLoader serves the portable main loop, and skinny_loop.h uses the rows directly.
#pragma once

#include "pipeline/packing.h"
#include "tile/dequantize.h"
#include "tile/operand_tile.h"

namespace kdx::pipeline {

// In place of a LineSource. The stride is in words, and `k` is the length of a whole row.
struct PackedSource {
  const void* origin;
  i64 line_stride;
  Packing packing;
  int k, first_k, end_k;
};

// A run of one line, as it was loaded. Its scale starts at bit `shift` of its word.
template <class Q>
struct NarrowRun {
  Pack<Q, kRunWeights> weights;
  u32 scale, shift;
};

// Loads the run at `k` of the line at `line`, which is from offset_of. Past the end it gives zeros.
template <class Operand, class Source>
class NarrowRows;

template <class Operand>
class NarrowRows<Operand, PackedSource> {
  using Q = typename Operand::Stored;
  static constexpr int kChunks = bytes_of<Q>(kRunWeights) / 16, kScaleBytes = kSame<Q, fp4> ? 1 : 4;
  // As in LineLoader, a vector of 1 gives up buffer loads, and so reaches any row.
  static constexpr bool kBuffered = Operand::kVector > 1;

 public:
  using Widener = Dequantizer<typename Operand::Type, Q>;
  using Line = Choose<kBuffered, u32, u64>;
  static constexpr int kLoads = kChunks + 1;

  KDX_DEVICE explicit NarrowRows(const PackedSource& source)
      : window_(source.origin, true),
        origin_(static_cast<const char*>(source.origin)),
        packing_(source.packing),
        row_bytes_(source.line_stride * 4),
        scales_(ceil_div<u32>(source.k, kRunWeights) * (kChunks * 16)),
        end_k_(source.end_k) {}

  KDX_DEVICE Line offset_of(u32 line) const {
    const u32 turn = line & (packing_.spread - 1);
    return (line - turn) * row_bytes_ + turn * 16;
  }

  template <Window::Reuse kReuse>
  KDX_DEVICE NarrowRun<Q> load(Line line, u32 k) const {
    const u32 chunk_step = 16 * packing_.spread;
    const u32 byte = scales_ + (k >> packing_.group_shift) * kScaleBytes;
    const u32 weights = k < end_k_ ? k / kRunWeights * kChunks * chunk_step : Window::kOutside;
    const u32 scale = k < end_k_ ? byte / 16 * chunk_step + (byte & 12) : Window::kOutside;
    NarrowRun<Q> run;
    run.scale = words<1>(line, scale).words[0];
    run.shift = kScaleBytes == 1 ? byte % 4 * 8 : 0;
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const auto chunk = words<4, kReuse>(line, weights + i * chunk_step);
#pragma unroll
      for (int w = 0; w < 4; ++w) run.weights.words[4 * i + w] = chunk.words[w];
    }
    return run;
  }

 private:
  template <int N, Window::Reuse kReuse = Window::Reuse::kOften>
  KDX_DEVICE Pack<u32, N> words(Line line, u32 offset) const {
    if constexpr (kBuffered) return window_.load<u32, N, kReuse>(line + offset);
    return offset < Window::kOutside ? Pack<u32, N>::load(origin_ + line + offset) : Pack<u32, N>{};
  }

  Window window_;
  const char* origin_;
  Packing packing_;
  Line row_bytes_;
  u32 scales_, end_k_;
};

// A plain K-major matrix of 8 bits, whose scales are applied to the sums.
template <class Operand>
class NarrowRows<Operand, LineSource> {
  using Q = typename Operand::Stored;
  using Order = LineOrder<Q, Operand::kShuffled>;
  static_assert(kBitsOf<Q> == 8);

 public:
  using Widener = Dequantizer<typename Operand::Type, Q, false>;

  KDX_DEVICE explicit NarrowRows(const LineSource& source)
      : window_(source.origin, true), stride_(source.line_stride), end_k_(source.end_k) {}

  KDX_DEVICE u32 offset_of(u32 line) const { return Order::of_line(line, stride_); }

  template <Window::Reuse kReuse>
  KDX_DEVICE NarrowRun<Q> load(u32 line, u32 k) const {
    NarrowRun<Q> run{};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const u32 own = k + 16 * i;
      const auto chunk =
          window_.load<u32, 4, kReuse>(line + (own < end_k_ ? Order::of_k(own) : Window::kOutside));
#pragma unroll
      for (int w = 0; w < 4; ++w) run.weights.words[4 * i + w] = chunk.words[w];
    }
    return run;
  }

 private:
  Window window_;
  u32 stride_, end_k_;
};

// Streams the runs of an operand's tiles into the registers of a block's threads, for a stage whose
// lines have kLineBytes.
template <class Operand, int kThreads, class Source, int kLineBytes>
class RunLoader {
  using Rows = NarrowRows<Operand, Source>;
  static constexpr int kAcross = Operand::kDepth / kRunWeights, kRuns = Operand::kLines * kAcross;
  // Neighbouring threads take neighbouring addresses: in shuffled rows, those of 16 lines.
  static constexpr int kTogether = kSame<Source, PackedSource> || Operand::kShuffled ? 16 : 1;
  static_assert(Operand::kDepth % kRunWeights == 0 && Operand::kLines % kTogether == 0);

 public:
  static constexpr int kPasses = ceil_div(kRuns, kThreads), kLoads = kPasses * Rows::kLoads;

  // `source_line` maps a line of the tile to one that exists, so that lines need no mask.
  template <class SourceLine>
  KDX_DEVICE RunLoader(const Source& source, u32 thread, SourceLine source_line)
      : rows_(source), k_(source.first_k), thread_(thread) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const Patch patch = patch_of(pass);
      lines_[pass] = rows_.offset_of(source_line(patch.exists ? patch.line : 0));
    }
  }

  // Every fetch masks its own end of K.
  KDX_DEVICE void trim() {}

  KDX_DEVICE void fetch() {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      staged_[pass] =
          rows_.template load<Window::Reuse::kOften>(lines_[pass], k_ + patch_of(pass).k);
    }
    k_ += Operand::kDepth;
  }

  // Calls visit(line, k, run) for this thread's runs of the tile fetched last.
  template <class Visit>
  KDX_DEVICE void each_run(Visit visit) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const Patch patch = patch_of(pass);
      if (patch.exists) visit(patch.line, patch.k, staged_[pass]);
    }
  }

 private:
  struct Patch {
    int line, k;
    bool exists;
  };

  KDX_DEVICE Patch patch_of(int pass) const {
    // Spelled apart, the thread's share is computed once and the pass's share is a constant.
    constexpr bool kSeparable = kThreads % (kTogether * kAcross) == 0;
    const u32 index = pass * kThreads + thread_, own = kSeparable ? thread_ : index;
    // Eight lanes store at once. In the swizzle for 64 banks, short lines that differ only in this
    // bit would meet in the same ones, so it is the last to change.
    constexpr u32 kLast = kSharedBanks == 32 ? 8 : kLineBytes == 128 ? 1 : kLineBytes == 64 ? 2 : 8;
    const u32 turn = own % kTogether;
    const int line = own / (kTogether * kAcross) * kTogether + turn % kLast +
                     turn % 8 / kLast * 2 * kLast + turn / 8 * kLast;
    return {line + (kSeparable ? pass * kThreads / kAcross : 0),
            int(own / kTogether % kAcross * kRunWeights),
            (pass + 1) * kThreads <= kRuns || index < kRuns};
  }

  Rows rows_;
  u32 k_, thread_;
  typename Rows::Line lines_[kPasses];
  NarrowRun<typename Operand::Stored> staged_[kPasses];
};

// Takes the place of LineLoader. Each run is widened once, by one thread, on its way to the stage.
template <class Operand, int kThreads>
struct PackedLoader : RunLoader<Operand, kThreads, PackedSource, SharedTile<Operand>::kLineBytes> {
  using Runs = RunLoader<Operand, kThreads, PackedSource, SharedTile<Operand>::kLineBytes>;
  using Runs::Runs;
  static constexpr int kParts = kRunWeights / kPartWeights, kStores = Runs::kPasses * kParts;

  KDX_DEVICE void stash(char* tile) const {
    this->each_run([&](int line, int k, const auto& run) {
      const typename NarrowRows<Operand, PackedSource>::Widener widener(run.scale >> run.shift);
#pragma unroll
      for (int p = 0; p < kParts; ++p) {
        widener.part(run.weights, p)
            .store(tile + SharedTile<Operand>::offset(line, k + p * kPartWeights));
      }
    });
  }
};

}  // namespace kdx::pipeline
