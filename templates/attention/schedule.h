// Which rows and keys each block takes. Nothing here depends on the main loop.
//
// In the packed and paged forms only the device knows the lengths, so a first kernel of one block
// reads them and writes a table of Work. It cuts the keys into slices of one size for the whole
// batch, k_batch of them for the mean row tile. A long sequence among short ones thus gets many.
#pragma once

#include "attention/arguments.h"
#include "tile/scan.h"

namespace kdx::attention {

template <class T>
KDX_DEVICE T clamp(T value, T low, T high) {
  return least(most(value, low), high);
}

struct Span {
  int first, end;
};

// The keys that `causal` and `window` leave to a sequence's query.
template <class I>
KDX_DEVICE Span kept_keys(const Arguments& args, const Work& work, int token) {
  const i64 position = i64(token) + work.keys - work.queries;
  return {I::kWindow ? int(clamp<i64>(position - args.left, 0, work.keys)) : 0,
          I::kWindow || I::kCausal ? int(clamp<i64>(position + args.right + 1, 0, work.keys))
                                   : work.keys};
}

// What the device's tables hold for a sequence: where it starts and ends in q, and in k.
struct Bounds {
  Span q, k;
};

// They are read as Entry, which may be volatile.
template <class Entry = int>
KDX_DEVICE Bounds bounds_at(const Arguments& args, int sequence) {
  const Entry *q = args.cu_seqlens_q, *k = args.cu_seqlens_k, *used = args.seqused_k;
  Bounds bounds{{q[sequence], q[sequence + 1]}};
  if (used) {
    bounds.k.end = used[sequence];
  } else {
    bounds.k = {k[sequence], k[sequence + 1]};
  }
  return bounds;
}

// A sequence's place and lengths, forced into its tensors whatever its bounds are.
KDX_DEVICE Work sequence_within(const Arguments& args, int sequence, Bounds bounds) {
  const auto span = [&](Span given, int tokens, int longest) {
    const int first = clamp(given.first, 0, tokens);
    return Span{first, first + least(clamp(given.end, first, tokens) - first, longest)};
  };
  const Span q = span(bounds.q, args.q_tokens, args.max_seqlen_q);
  const Span k = args.seqused_k ? Span{0, clamp(bounds.k.end, 0, args.max_seqlen_k)}
                                : span(bounds.k, args.k_tokens, args.max_seqlen_k);
  return {sequence, q.first, q.end - q.first, k.first, k.end - k.first, 0, 0, 0};
}

KDX_DEVICE Work sequence_at(const Arguments& args, int sequence) {
  return sequence_within(args, sequence, bounds_at(args, sequence));
}
KDX_DEVICE Work dense_sequence(const Arguments& args, int sequence) {
  return {sequence, 0, args.max_seqlen_q, 0, args.max_seqlen_k};
}

template <class I>
KDX_DEVICE u32 row_tiles_of(const Arguments& args, const Work& work) {
  return ceil_div<u32>(work.queries * args.packed_heads.value, I::kRows);
}

template <class I>
KDX_DEVICE u32 key_tiles_of(const Arguments& args, const Work& work) {
  return ceil_div<u32>(work.keys - kept_keys<I>(args, work, 0).first, I::kKeys);
}

// Under a causal mask the last rows have the most keys, so they go first.
KDX_DEVICE Work item_of_sequence(Work work, u32 row_tiles, u32 place, u32 slice) {
  work.row_tile = row_tiles - 1 - place;
  work.slice = slice;
  return work;
}

// Without a table, each sequence has the longest one's row tiles, and each of those k_batch slices.
template <class Find>
KDX_DEVICE Work regular_work(const Arguments& args, u32 number, Find sequence_of) {
  const u32 slice = args.k_batch.split(number), place = args.row_tiles.split(number);
  Work work = item_of_sequence(sequence_of(number), args.row_tiles.value, place, slice);
  work.slices = args.k_batch.value;
  return work;
}

class Scheduler {
 public:
  KDX_DEVICE Scheduler(const Arguments& args, char* shared)
      : args_(args),
        sequences_(reinterpret_cast<Work*>(shared)),
        starts_(reinterpret_cast<u64*>(sequences_ + kScheduleThreads)),
        totals_(starts_ + kScheduleThreads) {}

  // Fills all of the table. Sequences that overlap may want more; what does not fit is left out.
  template <class I>
  KDX_DEVICE void run() {
    const u32 thread = thread_index(), slice_tiles = key_tiles_per_slice<I>();
    u64 done = 0;
    for (int first = 0; first < args_.batch; first += kScheduleThreads) {
      Work own = first + int(thread) < args_.batch ? sequence_at(args_, first + thread) : Work{};
      own.slices = most(ceil_div(key_tiles_of<I>(args_, own), slice_tiles), 1u);
      const u64 start = done + sum_before(u64(row_tiles_of<I>(args_, own)) * own.slices);
      sequences_[thread] = own;
      starts_[thread] = start;
      block_barrier();
      const u64 end = least<u64>(done + total(), args_.items);
      for (u64 item = done + thread; item < end; item += kScheduleThreads)
        args_.work[item] = find<I>(item);
      done = end;
    }
    for (u64 item = done + thread; item < args_.items; item += kScheduleThreads)
      args_.work[item] = Work{};
  }

 private:
  KDX_DEVICE u64 sum_before(u64 value) {
    return scan_before(value, kScheduleThreads, totals_, [](u64 a, u64 b) { return a + b; });
  }
  // Of the last sum_before.
  KDX_DEVICE u64 total() const { return totals_[kScheduleThreads - 1]; }

  // Rounding up costs a row tile less than one more slice, which the table has room for.
  template <class I>
  KDX_DEVICE u32 key_tiles_per_slice() {
    constexpr u32 kAll = 1u << 30;
    if (!I::kSplitKeys || args_.k_batch.value == 1) return kAll;
    u64 row_tiles = 0, steps = 0;
    for (int sequence = thread_index(); sequence < args_.batch; sequence += kScheduleThreads) {
      const Work own = sequence_at(args_, sequence);
      row_tiles += row_tiles_of<I>(args_, own);
      steps += u64(row_tiles_of<I>(args_, own)) * key_tiles_of<I>(args_, own);
    }
    sum_before(row_tiles);
    const u64 slices = most<u64>(total() * args_.k_batch.value, 1);
    sum_before(steps);
    return clamp<u64>(ceil_div(total(), slices), 1, kAll);
  }

  template <class I>
  KDX_DEVICE Work find(u64 item) const {
    // The last sequence that starts at or before the item. Empty ones share the next one's start.
    u32 at = 0;
    for (u32 step = kScheduleThreads / 2; step; step /= 2)
      at += starts_[at + step] <= item ? step : 0;
    const Work own = sequences_[at];
    const u32 place = u32(item - starts_[at]) / own.slices;
    const u32 slice = u32(item - starts_[at]) % own.slices;
    if (item - slice + own.slices > args_.items) return {};
    return item_of_sequence(own, row_tiles_of<I>(args_, own), place, slice);
  }

  const Arguments& args_;
  Work* sequences_;
  u64 *starts_, *totals_;
};

// A row of a block's tile. Rows past the sequence's end stand in for its last, and store nothing.
struct Row {
  int token, head;
  bool exists;
};

// A block's work. Head tiles vary fastest, so with 8 KV heads each XCD's L2 holds one of them.
template <class I>
struct Item : Work {
  const Arguments& args;
  u32 number, head_tile;
  int kv_head, rows;
  // The sequence's index along the first axis of q, out and lse.
  int batch;

  KDX_DEVICE Item(const Arguments& args, u32 block) : Work{}, args(args) {
    head_tile = args.head_tiles.split(block);
    number = args.first_item + block;
    static_cast<Work&>(*this) = args.work ? listed() : dense();
    kv_head = args.group.quotient(head_tile * args.packed_heads.value);
    rows = least<int>(queries * args.packed_heads.value - row_tile * I::kRows, I::kRows);
    batch = args.work ? 0 : sequence;
  }
  // From a Work that is already at hand.
  KDX_DEVICE Item(const Arguments& args, const Work& work, u32 number, u32 head_tile)
      : Work(work),
        args(args),
        number(number),
        head_tile(head_tile),
        kv_head(args.group.quotient(head_tile * args.packed_heads.value)),
        rows(least<int>(queries * args.packed_heads.value - row_tile * I::kRows, I::kRows)),
        batch(args.cu_seqlens_q ? 0 : sequence) {}

  KDX_DEVICE Row row(int in_tile) const {
    u32 token = row_tile * I::kRows + (I::kPadSeqlen ? least(in_tile, rows - 1) : in_tile);
    const int head = head_tile * args.packed_heads.value + args.packed_heads.split(token);
    return {int(token), head, !I::kPadSeqlen || in_tile < rows};
  }

  KDX_DEVICE Span keys_of(int in_tile) const {
    return kept_keys<I>(args, *this, row(in_tile).token);
  }

  // This slice's share, in whole tiles, of the keys that any of the rows keeps. It may be empty.
  // It starts at a multiple of kAlignment.
  template <int kAlignment = 1>
  KDX_DEVICE Span key_slice() const {
    const Span all{keys_of(0).first / kAlignment * kAlignment, keys_of(I::kRows - 1).end};
    if (!I::kSplitKeys || slices == 1) return all;
    const u32 tiles = ceil_div(all.end - all.first, I::kKeys), each = tiles / slices;
    const auto start = [&](u32 i) { return (i * each + least(i, tiles % slices)) * I::kKeys; };
    return {int(all.first + start(slice)), least<int>(all.first + start(slice + 1), all.end)};
  }

 private:
  KDX_DEVICE Work listed() const {
    const Work own = args.work[number];
    const auto same = [](int value) { return int(uniform(value)); };
    return {same(own.sequence), same(own.first_query), same(own.queries), same(own.first_key),
            same(own.keys),     same(own.row_tile),    same(own.slice),   same(own.slices)};
  }

  KDX_DEVICE Work dense() const {
    return regular_work(args, number, [&](int own) { return dense_sequence(args, own); });
  }
};

}  // namespace kdx::attention
