// The keys and values of one warp of the skinny kernel, on their way through shared memory.
//
// They come in chunks of 16, each within a page. Unless there is a window, a warp's chunks do not
// depend on the length, so the block table is read together with the lengths and not after them.
#pragma once

#include "attention/schedule.h"
#include "tile/hopper.h"

namespace kdx::attention {

constexpr int kChunkKeys = 16, kChunkSlabBytes = kChunkKeys * 128;

// Where a chunk has a key's run of 16 bytes. It has a slab for each 128 bytes of a head.
KDX_DEVICE u32 chunk_offset(u32 key, u32 run) {
  return run / 8 * kChunkSlabBytes + key * 128 + (run % 8 ^ key % 8) * 16;
}

// All that a warp reads from the tables before it starts.
struct Entries {
  Bounds bounds;
  int page;

  KDX_DEVICE bool equals(const Entries& other) const {
    const auto same = [](Span a, Span b) { return a.first == b.first && a.end == b.end; };
    return __all_sync(~0u, page == other.page && same(bounds.q, other.bounds.q) &&
                               same(bounds.k, other.bounds.k));
  }
};

// Where a warp starts. The tables are read past L1, so that a look at them before they are final
// leaves nothing stale there.
template <class I>
struct WarpStart {
  Work work;
  int first_key;
  const volatile int* page_entry;
  Entries entries;

  KDX_DEVICE WarpStart(const Arguments& args, u32 number, u32 warp)
      : work(regular_work(args, number, [&](int own) { return dense_sequence(args, own); })),
        first_key(work.slice * I::kKeys + warp * kChunkKeys),
        page_entry(page_entries(args, work.sequence, first_key)),
        entries(read(args)) {
    if (args.cu_seqlens_q) {
      work = regular_work(args, number,
                          [&](int own) { return sequence_within(args, own, entries.bounds); });
    }
    if (I::kWindow && args.left < args.max_seqlen_k) {
      const int token = args.packed_heads.quotient(work.row_tile * I::kRows);
      first_key += kept_keys<I>(args, work, token).first / I::kKeys * I::kKeys;
      page_entry = page_entries(args, work.sequence, first_key);
      entries.page = page_entry ? *page_entry : 0;
    }
  }

  KDX_DEVICE Entries read(const Arguments& args) const {
    const int page = page_entry ? *page_entry : 0;
    return {args.cu_seqlens_q ? bounds_at<volatile int>(args, work.sequence) : Bounds{}, page};
  }

  // From one of a warp's chunks to its next.
  static KDX_DEVICE u32 step(const Arguments& args) { return args.k_batch.value * I::kKeys; }

  // Each lane has the entry of one of the warp's 32 chunks from that key on, or null.
  static KDX_DEVICE const int* page_entries(const Arguments& args, int sequence, u32 first) {
    const u32 key = first + thread_index() % 32 * step(args);
    const int* entry = args.block_table.at<int>(sequence, 0, 0) +
                       args.page_size.quotient(key) * args.block_table.column_stride;
    return I::kPaged && args.seqused_k && key < args.max_seqlen_k ? entry : nullptr;
  }
};

template <class I>
class SkinnyStream {
  using T = typename I::Kv;
  static constexpr int kRun = elements_in<T>(16), kSlab = elements_in<T>(128);
  static constexpr int kKeyBytes = bytes_of<T>(kChunkKeys * I::kHeadDim);
  static constexpr int kStageBytes = kKeyBytes + bytes_of<T>(kChunkKeys * I::kVDim);

 public:
  static constexpr int kBytes = I::kStages * kStageBytes;

  KDX_DEVICE SkinnyStream(const Item<I>& item, const WarpStart<I>& start, u32 ring)
      : args_(item.args),
        k_(args_.k.at<T>(item.batch, item.first_key + line(), item.kv_head) + run() * kRun),
        v_(args_.v.at<T>(item.batch, item.first_key + line(), item.kv_head) + run() * kRun),
        ring_(ring),
        next_(start.first_key),
        sequence_(item.sequence),
        pages_(start.entries.page),
        valid_{item.keys_of(0).first, item.rows > 0 ? item.keys_of(I::kRows - 1).end : 0} {}

  KDX_DEVICE u32 end() const { return valid_.end; }

  // These take turns. Each starts the next chunk's copies, into the stage that was read last.
  KDX_DEVICE void load_keys() {
    page_ = 0, token_ = next_;
    if (I::kPaged && args_.seqused_k) {
      page_ = clamp(__shfl_sync(~0u, pages_, chunks_), 0, args_.pages - 1);
      u32 column = next_;
      token_ = args_.page_size.split(column);
    }
    copy<I::kHeadDim>(k_, args_.k, args_.head_dim, ring_ + stage_);
  }
  KDX_DEVICE void load_values() {
    copy<I::kVDim>(v_, args_.v, args_.v_dim, ring_ + stage_ + kKeyBytes);
    next_ += WarpStart<I>::step(args_), ++chunks_;
    stage_ = stage_ + kStageBytes == kBytes ? 0 : stage_ + kStageBytes;
  }
  KDX_DEVICE void look_ahead() {
    if (chunks_ % 32) return;
    if (const int* entry = WarpStart<I>::page_entries(args_, sequence_, next_)) pages_ = *entry;
  }

  KDX_DEVICE u32 await_keys() const {
    cp_async_wait<2 * I::kStages - 1>();
    __syncwarp();
    return ring_ + stage_;
  }
  KDX_DEVICE u32 await_values() const { return await_keys() + kKeyBytes; }

 private:
  // Eight lanes copy the 128 bytes that a key has in a slab.
  static KDX_DEVICE int line() { return thread_index() % 32 / 8; }
  static KDX_DEVICE int run() { return thread_index() % 8; }

  // Keys that no row keeps may hold NaN, and become zeros. So do columns past the head's end.
  template <int kColumns>
  KDX_DEVICE void copy(const T* from, const Strided& tensor, int columns, u32 to) const {
    __syncwarp();
    if (next_ < end()) {
      from += page_ * u64(tensor.batch_stride) + token_ * u64(tensor.token_stride);
      const int first = valid_.first - int(next_) - line(), end = valid_.end - int(next_) - line();
#pragma unroll
      for (int key = 0; key < kChunkKeys; key += 4, from += 4 * tensor.token_stride) {
#pragma unroll
        for (int slab = 0; slab < kColumns / kSlab; ++slab) {
          const bool exists = !I::kPadHead || slab * kSlab + run() * kRun < columns;
          const u32 offset = chunk_offset(key % 8 + line(), run()) + key / 8 * 1024;
          cp_async_or_zeros(to + offset + slab * kChunkSlabBytes, from + slab * kSlab,
                            exists & key >= first & key < end);
        }
      }
    }
    cp_async_commit();
  }

  const Arguments& args_;
  const T *k_, *v_;
  // `next_` is the first key of the chunk that is loaded next, and lies at `token_` in `page_`.
  u32 ring_, stage_ = 0, chunks_ = 0, next_, page_, token_;
  int sequence_, pages_;
  Span valid_;
};

}  // namespace kdx::attention
