// A counting sort of the pairs by expert. An expert's rows come in no fixed order, which changes no
// result: a row's sums do not depend on its place in a tile.
#pragma once

#include "fused_moe/tensors.h"
#include "tile/atomic.h"
#include "tile/scan.h"

namespace kdx::moe {

// Where the counter of an expert that is not here starts. No number of pairs makes that positive.
constexpr u32 kNoRow = 0x80000000;

// An instance, for a call whose ids have that type.
template <class I, DataType kType>
struct WithIndex : I {
  static constexpr DataType kIndex = kType;
};

// Calls visit(pair, token, expert, weight) for this block's pairs. A bad id is given as `experts`.
template <class I, class Visit>
KDX_DEVICE void each_pair(const SortArguments& args, Visit visit) {
  constexpr u32 kTogether = 4;
  const u32 first = block_index() * args.pairs_a_block;
  const u32 end = least(first + args.pairs_a_block, args.pairs);
#pragma unroll 1
  for (u32 at = first + thread_index(); at < end; at += kTogether * kHelperThreads) {
    u32 tokens[kTogether];
    u64 ids[kTogether];
    Factor<I::kTopkWeight> weights[kTogether];
#pragma unroll
    for (u32 i = 0; i < kTogether; ++i) {
      tokens[i] = least(at + i * kHelperThreads, end - 1);
      const u32 slot = args.topk.split(tokens[i]);
      ids[i] = integer<I::kIndex>(args.ids, tokens[i], slot);
      weights[i] = Factor<I::kTopkWeight>::load(args.weights, tokens[i], slot);
    }
    if (args.map.data) {
#pragma unroll
      for (u64& id : ids) id = id < args.mapped ? integer(args.map, id) : -1;
    }
#pragma unroll
    for (u32 i = 0; i < kTogether; ++i) {
      const u32 pair = at + i * kHelperThreads, expert = least<u64>(ids[i], args.experts);
      if (pair < end) visit(pair, tokens[i], expert, weights[i].value(args.weights));
    }
  }
}

template <class I>
KDX_DEVICE void count_own_pairs(const SortArguments& args, u32* counters) {
  for (u32 e = thread_index(); e < args.experts; e += kHelperThreads) counters[e] = 0;
  block_barrier();
  each_pair<I>(args, [&](u32, u32, u32 expert, float) {
    if (expert < args.experts) add_in_shared(counters + expert, 1);
  });
  block_barrier();
}

template <class I>
KDX_DEVICE void count(const SortArguments& args, SortShared& shared) {
  await_earlier_kernels();
  count_own_pairs<I>(args, shared.counters);
  for (u32 e = thread_index(); e < args.experts; e += kHelperThreads)
    args.counts[block_index() * args.experts + e] = shared.counters[e];
}

// Cuts an expert's rows into bands of nearly equal height.
template <u32 kTileRows>
KDX_DEVICE void write_bands(Band* bands, const Band& whole) {
  const u32 tiles = ceil_div(whole.rows, kTileRows);
  for (u32 done = 0, left = ceil_div(tiles, kBandTiles); left > 0; --left) {
    const u32 own = ceil_div(tiles - done, left), before = done * kTileRows;
    const Band band{whole.expert, whole.first_row + before,
                    least(own * kTileRows, whole.rows - before), whole.first_tile + done};
    for (u32 i = 0; i < own; ++i) bands[band.first_tile + i] = band;
    done += own;
  }
}

// Turns each expert's counter into this block's first row for it. Each thread takes a run of them.
template <class I>
KDX_DEVICE void place_experts(const SortArguments& args, SortShared& shared) {
  constexpr u32 kTileRows = I::Up::A::kLines * I::Up::B::kSharers,
                kMostShare = kMaxExperts / kHelperThreads;
  const u32 share = ceil_div<u32>(args.experts, kHelperThreads), first = thread_index() * share;
  const u32 busy = ceil_div(args.experts, share);
  const auto is_own = [&](u32 i) { return i < share && first + i < args.experts; };
  const auto add = [](u64 a, u64 b) { return a + b; };

  bool kept[kMostShare];
  // The kept experts in the low half, and in the high one the values that no mask has.
  u64 counted = 0;
#pragma unroll
  for (u32 i = 0; i < kMostShare; ++i) {
    const u64 value = is_own(i) && args.mask.data ? integer(args.mask, first + i) : is_own(i);
    kept[i] = value;
    counted += u64(value > 1) << 32 | kept[i];
  }
  const u64 before = args.mask.data ? scan_before(counted, busy, shared.scan, add) : first;
  const float sum_start = (before + counted) >> 32 ? __builtin_bit_cast(float, 0x7fc00000) : 0;
  u32 local = before;

  u32 rows[kMostShare] = {}, earlier[kMostShare] = {}, experts[kMostShare];
  // Tiles in the high half and rows in the low one, so that one scan serves both.
  const auto extent = [&](u32 i) { return u64(ceil_div(rows[i], kTileRows)) << 32 | rows[i]; };
  u64 start = 0;
#pragma unroll
  for (u32 i = 0; i < kMostShare; ++i) {
    experts[i] = local;
    kept[i] = kept[i] && local++ < args.local_experts;
    if (kept[i] && args.blocks == 1) {
      rows[i] = shared.counters[first + i];
    } else if (kept[i]) {
#pragma unroll 8
      for (u32 block = 0; block < args.blocks; ++block) {
        const u32 found = args.counts[block * args.experts + first + i];
        rows[i] += found;
        earlier[i] += block < block_index() ? found : 0;
      }
    }
    start += extent(i);
  }
  start = scan_before(start, busy, shared.scan, add);

#pragma unroll
  for (u32 i = 0; i < kMostShare; ++i) {
    if (is_own(i)) shared.counters[first + i] = kept[i] ? u32(start) + earlier[i] : kNoRow;
    if (I::kGptOss && is_own(i)) shared.places[first + i] = experts[i];
    if (block_index() == 0)
      write_bands<kTileRows>(args.routing.bands,
                             {experts[i], u32(start), rows[i], u32(start >> 32)});
    start += extent(i);
  }
  if (block_index() == 0 && thread_index() == busy - 1)
    *args.routing.totals = {u32(start), u32(start >> 32), sum_start};
  block_barrier();
}

// Records the `row` that a pair has, which is negative if it has none.
template <class I, class XScale>
KDX_DEVICE void write_pair(const SortArguments& args, const SortShared& shared, u32 pair, u32 token,
                           u32 expert, float weight, int row, XScale x_scale) {
  const Routing& routing = args.routing;
  const float before = args.weights_input ? weight : 1, after = args.weights_input ? 1 : weight;
  routing.rows[pair] = row;
  if constexpr (I::kGptOss) routing.routes[pair] = {row < 0 ? -1 : shared.places[expert], after};
  if (row < 0) return;
  routing.tokens[row] = token;
  if constexpr (!(I::kWgmma && I::Up::kRowBlocks))
    routing.x_factors[row] = I::Up::kRowBlocks ? before : before * x_scale();
  routing.y_factors[row] = after;
}

// For decoding, where the sort's latency counts. Each thread keeps up to kEach pairs, and there is
// no mask. Experts claim their rows and tiles in any order, so nothing needs a scan.
template <class I, u32 kEach>
KDX_DEVICE void sort_few(const SortArguments& args, SortShared& shared) {
  constexpr u32 kTileRows = I::Up::A::kLines * I::Up::B::kSharers;
  const u32 thread = thread_index(), experts = least(args.experts, args.local_experts);
  // Tiles in the high half, and rows in the low one.
  u32* claimed = reinterpret_cast<u32*>(shared.scan);
  for (u32 e = thread; e < experts; e += kHelperThreads) shared.counters[e] = 0;
  if (thread == 0) *claimed = 0;
  block_barrier();

  await_earlier_kernels();
  u32 tokens[kEach], ranks[kEach];
  u64 ids[kEach];
  Factor<I::kTopkWeight> weights[kEach];
  Factor<I::Up::A::Scale::kType> x_scales[kEach];
#pragma unroll
  for (u32 i = 0; i < kEach; ++i) {
    tokens[i] = least(thread + i * kHelperThreads, args.pairs - 1);
    const u32 slot = args.topk.split(tokens[i]);
    ids[i] = integer<I::kIndex>(args.ids, tokens[i], slot);
    weights[i] = weights[i].load(args.weights, tokens[i], slot);
    if constexpr (!I::Up::kRowBlocks) x_scales[i] = x_scales[i].load(args.x_scale, tokens[i]);
  }
  if (args.map.data) {
#pragma unroll
    for (u64& id : ids) id = id < args.mapped ? integer(args.map, id) : -1;
  }
#pragma unroll
  for (u32 i = 0; i < kEach; ++i) {
    const bool is_here = thread + i * kHelperThreads < args.pairs && ids[i] < experts;
    ranks[i] = is_here ? add_in_shared(shared.counters + ids[i], 1) : kNoRow;
  }
  block_barrier();

#pragma unroll 1
  for (u32 e = thread; e < experts; e += kHelperThreads) {
    const u32 rows = shared.counters[e];
    if (rows == 0) continue;
    const u32 start = add_in_shared(claimed, ceil_div(rows, kTileRows) << 16 | rows);
    shared.counters[e] = u16(start);
    if constexpr (I::kGptOss) shared.places[e] = e;
    write_bands<kTileRows>(args.routing.bands, {e, u16(start), rows, start >> 16});
  }
  block_barrier();

  if (thread == 0) *args.routing.totals = {u16(*claimed), *claimed >> 16, 0};
#pragma unroll
  for (u32 i = 0; i < kEach; ++i) {
    const u32 pair = thread + i * kHelperThreads;
    if (pair >= args.pairs) break;
    write_pair<I>(args, shared, pair, tokens[i], ids[i], weights[i].value(args.weights),
                  ranks[i] == kNoRow ? kNoRow : shared.counters[ids[i]] + ranks[i],
                  [&] { return x_scales[i].value(args.x_scale); });
  }
}

template <class I>
KDX_DEVICE void sort(const SortArguments& args, SortShared& shared) {
  if constexpr (I::kWgmma) {
    if (args.pairs <= kHelperThreads && !args.mask.data) return sort_few<I, 1>(args, shared);
    if (args.pairs <= kFewPairs && !args.mask.data)
      return sort_few<I, kFewPairs / kHelperThreads>(args, shared);
  }
  await_earlier_kernels();
  if (args.blocks == 1) count_own_pairs<I>(args, shared.counters);
  place_experts<I>(args, shared);
  each_pair<I>(args, [&](u32 pair, u32 token, u32 expert, float weight) {
    const int row = expert < args.experts ? add_in_shared(shared.counters + expert, 1) : kNoRow;
    write_pair<I>(args, shared, pair, token, expert, weight, row,
                  [&] { return factor<I::Up::A::Scale::kType>(args.x_scale, token); });
  });
}

}  // namespace kdx::moe
