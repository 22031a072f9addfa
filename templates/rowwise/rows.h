// The kernels of act_and_mul and quantize. A Source loads a run of a row and computes its values,
// and these store them, quantised if Y has 8 bits or 4.
//
// A row is cut into pieces. A team of neighbouring threads takes one, with kRuns runs each:
//
//   no scale, a static one, or by block   teams of at most a wave, each with a piece of its own
//   a scale for the tensor                the same, after a first kernel has found the maxima
//   a scale for each row                  a team of up to the block takes the whole row. If that is
//                                         several pieces, it reads all but the last twice. A tensor
//                                         of one short row goes this way too, to save a launch.
#pragma once

#include "pipeline/runs.h"
#include "tile/quantize.h"

namespace kdx::rowwise {

using namespace pipeline;

// As in ops/rowwise/base.py.
constexpr int kLeastTeam = 16, kMostMaxima = 512;

template <class I, class Source, class Arguments>
class Rows {
  using Y = typename I::Y;
  using Span = typename Arguments::Span;
  static constexpr int kVector = I::kVector, kRuns = I::kRuns, kLength = kRunLength<kVector>;
  static constexpr int kWaves = I::kThreads / kWaveSize;

 public:
  KDX_DEVICE Rows(const Arguments& args, char* shared)
      : args_(args), shared_(reinterpret_cast<u32*>(shared)), team_(args.team.value) {}

  KDX_DEVICE void store_all() {
    if constexpr (kBitsOf<Y> > 8) {
      load(piece_of(block_index()));
      each_run([&](int run, auto& values) { store(run, values); });
    } else if constexpr (kSame<Y, fp4>) {
      load(piece_of(block_index()));
      each_run([&](int run, auto& values) { store_mxfp4(run, values); });
    } else if (args_.n == 0 || args_.m == 0) {
      await_earlier_kernels();
      const u32 index = block_index() * I::kThreads + thread_index();
      if (index < (args_.span == Span::kRow ? args_.m : 1)) args_.y_scale_out(index) = 1;
    } else if (args_.by_row) {
      by_row();
    } else {
      by_piece();
    }
  }

  // Each block of this kernel leaves one maximum in the workspace.
  KDX_DEVICE void find_maxima() {
    Largest largest{};
#pragma unroll 1
    for (u32 block = block_index(); block < args_.blocks; block += args_.maxima) {
      load(piece_of(block));
      each_run([&](int, auto& values) { largest.merge(largest_in(values)); });
    }
    largest = reduce(largest, I::kThreads);
    if (thread_index() == 0) reinterpret_cast<Largest*>(args_.workspace)[block_index()] = largest;
  }

 private:
  KDX_DEVICE void by_piece() {
    const auto& given = args_.scale;
    const u16* halves = static_cast<const u16*>(given.data);
    // Backwards, the first blocks find in the cache what the first kernel read last.
    load(piece_of(args_.maxima ? args_.blocks - 1 - block_index() : block_index()));
    // As two halves, or one half twice, so that no load is behind a test of the type.
    u32 low = 0, high = 0;
    if (halves) low = halves[0], high = halves[given.type == DataType::kF32];
    float scale = args_.maxima ? tensor_scale() : 1;
    if (halves) scale = widen_bits(opaque(low) | opaque(high) << 16, given.type);
    each_run([&](int run, auto& values) {
      if (args_.span == Span::k128) scale = block_scale<128>(run, values);
      if (args_.span == Span::k32) scale = block_scale<32>(run, values);
      divide(values, scale, !halves);
      store(run, values);
    });
  }

  // Values that gave a finite scale are finite too, which saves a test of each quotient.
  static KDX_DEVICE void divide(float (&values)[kLength], float scale, bool is_theirs) {
    if (!(is_theirs && scale < 0x1p127f)) return keep_branch(), divide_all(values, scale);
    const Quotient quotient = Quotient::of(scale);
#pragma unroll
    for (float& value : values) value = quotient.of_finite(value);
  }

  KDX_DEVICE float tensor_scale() const {
    Largest largest{};
#pragma unroll
    for (u32 first = 0; first < kMostMaxima; first += I::kThreads) {
      const u32 index = least<u32>(first + thread_index(), args_.maxima - 1);
      largest.merge(reinterpret_cast<const Largest*>(args_.workspace)[index]);
    }
    const float scale = quant_scale<Y>(reduce(largest, I::kThreads));
    if (block_index() == 0 && thread_index() == 0) *args_.y_scale_out.data = scale;
    return scale;
  }

  // The runs past the end of a row repeat its last, which lies in the same partial span.
  template <int kSpan>
  KDX_DEVICE float block_scale(int run, const float (&values)[kLength]) const {
    const float scale = span_scale<Y, kSpan>(values);
    const Columns<kVector> own = columns(run);
    if (own.first % kSpan == 0 && own.holds(0) && row_ < args_.m)
      args_.y_scale_out(row_, own.first / kSpan) = scale;
    return scale;
  }

  KDX_DEVICE void store_mxfp4(int run, const float (&values)[kLength]) const {
    const e8m0 scale = mxfp4_scale(Largest::combine<32 / kLength>(largest_in(values)));
    const Columns<kVector> own = columns(run);
    if (!own.holds(0) || row_ >= args_.m) return;
    if (own.first % 32 == 0) args_.y_scale_out(row_, own.first / 32) = scale;
    constexpr int kTogether = most(kVector, 2);
#pragma unroll
    for (int at = 0; at < kLength; at += kTogether) {
      Pack<fp4, kTogether> codes;
#pragma unroll
      for (int i = 0; i < kTogether; ++i) codes.set(i, {u8(encode_fp4(values[at + i], scale))});
      if (own.holds(at / kVector)) codes.store(&args_.out(row_, (own.first + at) / 2));
    }
  }

  // The steps go up through the pieces for the maximum, and from the last back down to store.
  KDX_DEVICE void by_row() {
    row_ = args_.team.quotient(block_index() * I::kThreads + thread_index());
    const u32 last = args_.pieces.value - 1;
    Largest largest{};
    float scale = 1;
#pragma unroll 1
    for (u32 step = 0; step <= 2 * last; ++step) {
      // At one token most teams have no row. They only join the reduction.
      float values[kRuns][kLength];
      if (row_ < args_.m) {
        load(step <= last ? step : 2 * last - step);
#pragma unroll
        for (int run = 0; run < kRuns; ++run) {
          sources_[run].compute(args_, values[run]);
          largest.merge(largest_in(values[run]));
        }
      }
      if (step == last) scale = quant_scale<Y>(reduce(largest, team_));
      if (step < last || row_ >= args_.m) continue;
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        divide(values[run], scale, true);
        store(run, values[run]);
      }
    }
    if ((thread_index() & (team_ - 1)) == 0 && row_ < args_.m) args_.y_scale_out(row_) = scale;
  }

  // At most once in a kernel, as nothing guards shared memory against a second use.
  KDX_DEVICE Largest reduce(Largest largest, u32 team) const {
    const auto larger = [](u32 a, u32 b) { return most(a, b); };
    largest.bits = reduce_team<kLeastTeam>(largest.bits, least<u32>(team, kWaveSize), larger);
    if (kWaves == 1 || team <= kWaveSize) return largest;
    const u32 wave = thread_index() / kWaveSize, others = team / kWaveSize - 1;
    if (thread_index() % kWaveSize == 0) shared_[wave] = largest.bits;
    block_barrier();
    return Largest::combine<kWaves>(Largest{shared_[wave ^ (thread_index() & others)]});
  }

  // Also sets the row. A team is a power of two, so its Divisor is exact for every thread.
  KDX_DEVICE u32 piece_of(u32 block) {
    row_ = args_.team.quotient(block * I::kThreads + thread_index());
    return args_.pieces.split(row_);
  }

  KDX_DEVICE void load(u32 piece) {
    first_ = (piece * kRuns * team_ + (thread_index() & (team_ - 1))) * kLength;
    const Line<const typename I::X> line{&args_.x(least<u32>(row_, args_.m - 1)),
                                         args_.x.strides[1]};
#pragma unroll
    for (int run = 0; run < kRuns; ++run) sources_[run].prefetch(args_, line, columns(run));
    await_earlier_kernels();
#pragma unroll
    for (int run = 0; run < kRuns; ++run) sources_[run].load(args_, line, columns(run));
    schedule_boundary();
  }

  template <class Use>
  KDX_DEVICE void each_run(Use use) const {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      float values[kLength];
      sources_[run].compute(args_, values);
      use(run, values);
    }
  }

  KDX_DEVICE void store(int run, const float (&values)[kLength]) const {
    const auto result = Run<Y, kVector>::narrowed(values);
    const u32 end = row_ < args_.m ? args_.n : 0;
    const Line<Y> line{args_.out.data + row_ * args_.out.strides[0], args_.out.strides[1]};
    result.store(line, Columns<kVector>{columns(run).first, end});
  }

  KDX_DEVICE Columns<kVector> columns(int run) const {
    return {first_ + run * team_ * kLength, u32(args_.n)};
  }

  const Arguments& args_;
  u32* shared_;
  // The team's size, its row, and this thread's first column.
  u32 team_, row_, first_;
  Source sources_[kRuns];
};

}  // namespace kdx::rowwise
