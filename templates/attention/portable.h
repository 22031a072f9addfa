// Attention on MFMA, WMMA or mma.sync, in the manner of FlashAttention-2.
//
// A block takes one Item (schedule.h): a tile of rows, and a slice of their keys. Q and O stay in
// registers (products.h). Tiles of K and V stream through shared memory (kv_stream.h), and each is
// loaded while the one before it is multiplied. Between the two products comes an online softmax
// (softmax.h). The rows go to out, or to the workspace if their keys are split (results.h).
#pragma once

#include "attention/softmax.h"

namespace kdx::attention {

template <class I, bool kSharedKv>
KDX_DEVICE void attend(const Item<I>& item, Span keys, WaveShape<I> wave, OnlineSoftmax<I>& softmax,
                       ValueProduct<I>& values, char* shared) {
  using Stream = KvStream<I, kSharedKv>;
  constexpr int kRingBytes = I::kStages * Stream::kStageBytes;
  static_assert(kRingBytes + Stream::kOffsetBytes + ScoreProduct<I>::kExchangeBytes ==
                (kSharedKv ? I::kSharedKvBytes : I::kSharedBytes));
  char* exchange = shared + kRingBytes + Stream::kOffsetBytes;

  // Steps start at multiples of kKeys, so that a row's bits do not depend on the rows beside it.
  const int start = I::kWindow && item.slices == 1 ? keys.first & -I::kKeys : keys.first;
  Stream stream(item, keys, start, shared + kRingBytes);
  const ScoreProduct<I> queries(item, wave);
  block_barrier();
  stream.fetch();
  if constexpr (I::kStages == 2) {
    block_barrier();
    stream.stash(shared);
    stream.fetch();
  }
  int stage = 0;
#pragma unroll 1
  for (int first = start; first < keys.end; first += I::kKeys) {
    const int next = I::kStages == 2 ? Stream::kStageBytes - stage : 0;
    block_barrier();
    stream.stash(shared + next);
    softmax.fetch_mask(first);
    stream.fetch();
    if constexpr (I::kStages == 1) block_barrier();

    auto scores = queries.template multiply<typename Stream::KTile>(shared + stage, exchange);
    values.rescale(softmax.weigh(scores, first));
    values.template add<typename Stream::VTile>(scores, shared + stage + Stream::kVOffset);
    stage = next;
  }
}

template <class I, bool kSharedKv>
KDX_DEVICE void portable(const Arguments& args, char* shared) {
  const Item<I> item(args, block_index());
  if (item.slices == 0) return;
  const WaveShape<I> wave;
  OnlineSoftmax<I> softmax(item, wave);
  ValueProduct<I> values(wave);
  const Span keys = item.key_slice();
  if (keys.first < keys.end) attend<I, kSharedKv>(item, keys, wave, softmax, values, shared);

  constexpr int kLaneRows = WaveShape<I>::PerRow::kCount;
  Denominator denominators[kLaneRows];
  softmax.denominators(denominators);
  const bool leader = wave.share() == 0 && (wave.lane & WaveShape<I>::Mma::kRowLaneBits) == 0;
#pragma unroll
  for (int r = 0; r < kLaneRows; ++r) {
    const int in_tile = opaque(wave.row(r));
    const Row row = item.row(in_tile);
    if (!row.exists) continue;
    if (I::kSplitKeys && item.slices > 1) {
      const PartialRow<I> partial(item, item.slice, in_tile);
      if (leader) partial.denominator() = denominators[r];
      values.write_row(r, partial);
    } else {
      values.write_row(r, RowWriter<I>(item, row, denominators[r], leader));
    }
  }
}

}  // namespace kdx::attention
