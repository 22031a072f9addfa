// A wave's two products on the portable pipeline: S = Q K^T, and O += P V.
//
// A wave has kRows rows of the block's tile, and one share of the head: kDepth columns of Q and K,
// and kColumns of V and O. MFMA and WMMA run with their operands swapped, so on every target a
// lane's sums lie along rows of S. As they stand they are then the second product's left operand:
// a sum over keys may take them in any order, so each lane just reads V at the keys that it has.
#pragma once

#include "attention/kv_stream.h"
#include "tile/tile_ops.h"

namespace kdx::attention {

template <class I>
struct WaveShape {
  using T = typename I::T;
  using Mma = NativeMma<T>;
  static constexpr int kRows = I::kRows / I::kWavesM;
  static constexpr int kDepth = I::kHeadDim / I::kWavesN, kColumns = I::kVDim / I::kWavesN;
  // The sums that a lane has in one row of a fragment.
  static constexpr int kEach = Mma::kSums / Mma::kLaneRows;
  using Scores = Accumulator<T, kRows, I::kKeys>;
  using PerRow = RowValues<T, kRows>;

  int lane = lane_index(), wave = I::kThreads == kWaveSize ? 0 : wave_index();

  KDX_DEVICE int share() const { return wave % I::kWavesN; }
  // The place in the block's tile of this lane's r-th row.
  KDX_DEVICE int row(int r) const { return wave / I::kWavesN * kRows + PerRow::row(lane, r); }
  // Which element of an accumulator of N columns is the t-th that a lane has of its r-th row.
  template <int N>
  static KDX_DEVICE int element(int r, int t) {
    return (r / Mma::kLaneRows * (N / Mma::kN) + t / kEach) * Mma::kSums +
           r % Mma::kLaneRows * kEach + t % kEach;
  }
};

// Holds the wave's share of Q in registers. If that is no whole number of steps, the last step
// starts early, and the lanes that would repeat columns hold zeros.
template <class I>
class ScoreProduct {
  using Shape = WaveShape<I>;
  using T = typename I::T;
  static constexpr int kStep = I::kDepthStep, kSteps = ceil_div(Shape::kDepth, kStep);
  using QTile = TileA<T, Shape::kRows, kStep>;
  using Mma = typename QTile::Mma;

 public:
  static constexpr int kExchangeBytes =
      I::kWavesN == 1 ? 0 : I::kThreads * Shape::Scores::kCount * sizeof(float);

  KDX_DEVICE ScoreProduct(const Item<I>& item, Shape wave) : wave_(wave) {
    if (I::kFp8Query && item.args.q_type != I::kType) {
      load_q<typename I::Kv>(item);
    } else {
      load_q<T>(item);
    }
  }

  // The whole block must call this together, and pass a barrier before it calls it again.
  template <class KTile>
  KDX_DEVICE typename Shape::Scores multiply(const char* k, char* exchange) const {
    typename Shape::Scores scores;
    const char* own = k + KTile::offset(Mma::line_b(wave_.lane), column(0));
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      TileB<T, kStep, I::kKeys> keys;
#pragma unroll
      for (int j = 0; j < keys.kRuns; ++j) {
        keys.runs[j] = Pack<T, QTile::kRun>::load(own + KTile::offset(j * Mma::kN, start_of(step)));
        clear_repeats(keys.runs[j], step);
      }
      mma(scores, q_[step], keys);
    }
    if constexpr (I::kWavesN > 1) add_other_shares(scores, exchange);
    return scores;
  }

 private:
  static KDX_DEVICE int start_of(int step) {
    return Shape::kDepth % kStep && step == kSteps - 1 ? Shape::kDepth - kStep : step * kStep;
  }
  KDX_DEVICE int column(int step) const {
    return wave_.share() * Shape::kDepth + start_of(step) + QTile::column(wave_.lane, 0);
  }

  // In both operands, since an infinity times 0 is a NaN.
  KDX_DEVICE void clear_repeats(Pack<T, QTile::kRun>& run, int step) const {
    if constexpr (Shape::kDepth % kStep != 0) {
      const bool repeats = step == kSteps - 1 && QTile::column(wave_.lane, 0) < kStep / 2;
#pragma unroll
      for (int w = 0; w < run.kWords; ++w) run.words[w] = repeats ? 0 : run.words[w];
    }
  }

  template <class Stored>
  KDX_DEVICE void load_q(const Item<I>& item) {
    constexpr int kPart = least(QTile::kRun, 8);
    const Arguments& args = item.args;
    const int columns = I::kPadHead ? args.head_dim : I::kHeadDim;
#pragma unroll
    for (int r = 0; r < QTile::kRuns; ++r) {
      const Row row = item.row(wave_.row(r));
      const Stored* head = args.q.at<Stored>(item.batch, item.first_query + row.token, row.head);
#pragma unroll
      for (int at = 0; at < kSteps * QTile::kRun; at += kPart) {
        const int step = at / QTile::kRun, first = column(step) + at % QTile::kRun;
        const auto part =
            widen_operand<T>(load_columns<I, kPart>(head, first, columns, args.q.column_stride));
#pragma unroll
        for (int w = 0; w < part.kWords; ++w) {
          const int left = columns - first - (I::kVectors ? 0 : 2 * w);
          const u32 kept = left <= 0 ? 0 : !I::kVectors && left == 1 ? 0xffff : ~0u;
          q_[step].runs[r].words[at % QTile::kRun / 2 + w] =
              part.words[w] & (I::kPadHead ? kept : ~0u);
        }
      }
      clear_repeats(q_[kSteps - 1].runs[r], kSteps - 1);
    }
  }

  // Every wave adds the shares in the same order, and so gets the same bits.
  KDX_DEVICE void add_other_shares(typename Shape::Scores& scores, char* exchange) const {
    using Four = Pack<f32, 4>;
    const auto place = [&](int wave, int i) {
      return exchange +
             ((wave * (Shape::Scores::kCount / 4) + i / 4) * kWaveSize + wave_.lane) * 16;
    };
#pragma unroll
    for (int i = 0; i < scores.kCount; i += 4) {
      const float own[] = {scores.get(i), scores.get(i + 1), scores.get(i + 2), scores.get(i + 3)};
      narrow_all<f32, 4>(own).store(place(wave_.wave, i));
    }
    block_barrier();
#pragma unroll
    for (int share = 0; share < I::kWavesN; ++share) {
#pragma unroll
      for (int i = 0; i < scores.kCount; i += 4) {
        const Four more = Four::load(place(wave_.wave - wave_.share() + share, i));
#pragma unroll
        for (int e = 0; e < 4; ++e)
          scores.set(i + e, share ? scores.get(i + e) + more.get(e) : more.get(e));
      }
    }
  }

  Shape wave_;
  QTile q_[kSteps];
};

// Holds the wave's share of O.
//
// The instruction wants several keys of one column in a lane, and V has the columns of one key
// together. So a lane reads kRun neighbouring columns of each of its keys, and transposes them into
// kRun fragments. Its sums then come out as runs of kRun columns too, ready to store.
template <class I>
class ValueProduct {
  using Shape = WaveShape<I>;
  using T = typename I::T;
  using Mma = NativeMma<T, I::kKeys>;
  static constexpr int kEach = Shape::kEach, kLaneK = Mma::kLaneK;
  // The weights of a row that a lane has for one instruction. RDNA 3 wants both half-waves' in
  // each.
  static constexpr int kOwn = kEach * Mma::kK / Mma::kN;
  static constexpr bool kTradesHalves = kOwn < kLaneK;
  // Its lanes also read all 16 keys, and so have registers only for shorter runs.
  static constexpr int kLongestRun = !kTradesHalves ? 8 : Shape::kDepth < 128 ? 4 : 2;

 public:
  static constexpr int kRun = least(power_of_two_in(Shape::kColumns / Mma::kN), kLongestRun);
  static constexpr int kWidth = kRun * Mma::kN, kGroups = Shape::kColumns / kWidth;

  KDX_DEVICE explicit ValueProduct(Shape wave) : wave_(wave) {}

  KDX_DEVICE void rescale(const typename Shape::PerRow& factors) {
#pragma unroll
    for (int g = 0; g < kGroups; ++g) sums_[g] *= factors;
  }

  template <class VTile>
  KDX_DEVICE void add(const typename Shape::Scores& weights, const char* v) {
    // A lane's keys are lane 0's, moved on by first_key.
    const int first_key = kTradesHalves ? 0 : Mma::column(wave_.lane, 0);
    const char* own = v + VTile::offset(first_key, column(0, Mma::line_b(wave_.lane)));
#pragma unroll
    for (int step = 0; step < I::kKeys / Mma::kK; ++step) {
      const auto p = narrowed(weights, step);
#pragma unroll
      for (int g = 0; g < kGroups; ++g) {
        Pack<T, kRun> runs[kLaneK];
#pragma unroll
        for (int e = 0; e < kLaneK; ++e)
          runs[e] =
              Pack<T, kRun>::load(own + VTile::offset(step * Mma::kK + key_of(e), g * kWidth));
        mma(sums_[g], p, transposed(runs));
      }
    }
  }

  // Gives writer.write(column, sums) each run that this lane has of its r-th row.
  template <class Writer>
  KDX_DEVICE void write_row(int r, const Writer& writer) const {
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
#pragma unroll
      for (int e = 0; e < kEach; ++e) {
        float run[kRun];
#pragma unroll
        for (int j = 0; j < kRun; ++j)
          run[j] = sums_[g].get(Shape::template element<kWidth>(r, j * kEach + e));
        writer.write(column(g, Mma::column(wave_.lane, e)), run);
      }
    }
  }

 private:
  KDX_DEVICE int column(int group, int line) const {
    // Of 64 banks, lines 0 to 3 and 12 to 15 then read the same ones from any half of a row on. So
    // they never meet the other lines' keys, even in a tile that is padded for K.
    if constexpr (kSharedBanks == 64 && kWaveSize == 64 && kRun == 8) line ^= line >> 1 & 4;
    return wave_.share() * Shape::kColumns + group * kWidth + line * kRun;
  }

  // The key, within an instruction's, of element e of lane 0's operands.
  static KDX_DEVICE int key_of(int e) {
    const int holder = e / kOwn * (kWaveSize / 2);
    return e % kOwn / kEach * Mma::kN + Mma::column(holder, e % kEach);
  }

  KDX_DEVICE auto narrowed(const typename Shape::Scores& weights, int step) const {
    TileA<T, Shape::kRows, Mma::kK, Mma> p;
#pragma unroll
    for (int r = 0; r < p.kRuns; ++r) {
      float wide[kOwn];
#pragma unroll
      for (int e = 0; e < kOwn; ++e)
        wide[e] = weights.get(Shape::template element<I::kKeys>(r, step * kOwn + e));
      Pack<T, kOwn> own;
      // A NaN may be lost here. It reaches the result through the row's total.
      if constexpr (kSame<T, bf16>) {
        own = narrow_from_bf16<kOwn>(wide);
      } else {
        own = narrow_all<T, kOwn>(wide);
      }
#pragma unroll
      for (int w = 0; w < own.kWords; ++w) {
        p.runs[r].words[w] = own.words[w];
        if constexpr (kTradesHalves) {
          const u32 other =
              bit_cast<u32>(shuffle_xor(bit_cast<float>(own.words[w]), kWaveSize / 2));
          const bool is_first = wave_.lane < kWaveSize / 2;
          p.runs[r].words[w] = is_first ? own.words[w] : other;
          p.runs[r].words[own.kWords + w] = is_first ? other : own.words[w];
        }
      }
    }
    return p;
  }

  static KDX_DEVICE auto transposed(const Pack<T, kRun> (&runs)[kLaneK]) {
    TileB<T, Mma::kK, kWidth, Mma> values;
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
#pragma unroll
      for (int w = 0; w < kLaneK / 2; ++w) {
        const u32 low = runs[2 * w].words[j / 2], high = runs[2 * w + 1].words[j / 2];
        values.runs[j].words[w] =
            j % 2 ? pick_bytes<2, 3, 6, 7>(low, high) : pick_bytes<0, 1, 4, 5>(low, high);
      }
    }
    return values;
  }

  Shape wave_;
  Accumulator<T, Shape::kRows, kWidth> sums_[kGroups];
};

}  // namespace kdx::attention
