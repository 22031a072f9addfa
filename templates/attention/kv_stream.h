// The portable pipeline's way for K and V: from any of the three forms, through registers, into
// shared memory. An fp8 cache is widened as it is stored there.
//
// Each key has its own 64-bit address, so pages may be of any size and anywhere. One thread for
// each key of a tile looks it up, two tiles ahead of the products, and leaves it in shared memory.
//
// No load is masked. Past the slice's last key that key is read again, and past a head's last
// column that column, so nothing beyond a length is ever touched. Such keys get a weight of 0, and
// such columns meet zeros in Q or are not stored.
#pragma once

#include "attention/schedule.h"
#include "attention/widen.h"

namespace kdx::attention {

// The same tensor. With a mask, AMD's scalar registers run out, so its strides move to vector ones.
template <class I>
KDX_DEVICE Strided for_the_loop(Strided tensor) {
#ifndef __CUDA_ARCH__
  const auto moved = [](i64 x) { return i64(u64(opaque(x >> 32)) << 32 | opaque(x)); };
  if constexpr (I::kMask) {
    return {tensor.data, moved(tensor.batch_stride), moved(tensor.token_stride),
            moved(tensor.head_stride), moved(tensor.column_stride)};
  }
#endif
  return tensor;
}

// N elements of a head from `column` on. Those past `columns` are copies of earlier ones.
template <class I, int N, class Stored>
KDX_DEVICE Pack<Stored, N> load_columns(const Stored* head, int column, int columns, i64 stride) {
  if constexpr (I::kVectors) {
    return Pack<Stored, N>::load(head + u32(least(column, columns - N)));
  } else {
    Pack<Stored, N> run;
#pragma unroll
    for (int i = 0; i < N; ++i) run.set(i, head[least(column + i, columns - 1) * stride]);
    return run;
  }
}

// A tile of K or V in shared memory: a line for each key, padded against bank conflicts. With no
// swizzle, all of a lane's addresses are constants apart and share one register. Lines must start
// at multiples of 16 bytes, so what kPitch has beyond one is left after every eighth line.
template <class I, int kPitch>
struct PaddedTile {
  static constexpr int kBytes = I::kKeys * kPitch;

  static KDX_DEVICE constexpr int offset(int key, int column) {
    constexpr int kOdd = kPitch % 16;
    return key * (kPitch - kOdd) + (key & -8) * kOdd + bytes_of<typename I::T>(column);
  }
};

// A thread's share of a tile of K or V: some runs of each of some keys.
template <class I, int kColumns, class Layout>
class KvLoader {
  using T = typename I::T;
  using Stored = typename I::Kv;
  static constexpr int kRun = I::kVectors ? elements_in<Stored>(16) : 8, kRuns = kColumns / kRun;
  // The neighbouring threads that share a key are served together, or are more if keys are few.
  static constexpr int kAcross =
      most(least(power_of_two_in(kRuns), kStoreLanes), I::kThreads / I::kKeys);
  static constexpr int kDown = I::kThreads / kAcross;
  static constexpr int kKeyPasses = I::kKeys / kDown, kRunPasses = ceil_div(kRuns, kAcross);

 public:
  KDX_DEVICE KvLoader(const Strided& tensor, int columns)
      : tensor_(for_the_loop<I>(tensor)), columns_(I::kPadHead ? columns : kColumns) {}

  KDX_DEVICE i64 offset_of(int page, int token, int head) const {
    return tensor_.index(page, token, head);
  }

  // Starts loading the tile whose keys have those offsets. Single elements would take a register
  // each, so they are left for stash to load.
  KDX_DEVICE void fetch(const i64* offsets) {
#pragma unroll
    for (int i = 0; i < kKeyPasses; ++i) {
      offsets_[i] = offsets[key(i)];
      if constexpr (I::kVectors) {
#pragma unroll
        for (int j = 0; j < kRunPasses; ++j) staged_[i][j] = load(i, j);
      }
    }
  }

  KDX_DEVICE void stash(char* tile) const {
#pragma unroll
    for (int i = 0; i < kKeyPasses; ++i) {
      if constexpr (I::kVectors) {
#pragma unroll
        for (int j = 0; j < kRunPasses; ++j) store(tile, i, j, staged_[i][j]);
      } else {
#pragma unroll 1
        for (int j = 0; j < kRunPasses; ++j) store(tile, i, j, load(i, j));
      }
    }
  }

 private:
  // If 16 lanes are served together and a key's cover only 128 bytes, the next lanes must take a
  // key that starts in the other half of the banks. So a key's number has two of its bits
  // exchanged.
  static KDX_DEVICE int in_turn(int n) {
    if constexpr (kStoreLanes == 16 && bytes_of<T>(kAcross * kRun) == 128) {
      constexpr int kApart = Layout::offset(1, 0) % 256 == 128 ? 1 : 8;
      return n % 2 == n / kApart % 2 ? n : n ^ 1 ^ kApart;
    }
    return n;
  }
  static KDX_DEVICE int key(int pass) { return in_turn(pass * kDown + thread_index() / kAcross); }
  static KDX_DEVICE int column(int pass) {
    return (pass * kAcross + thread_index() % kAcross) * kRun;
  }

  KDX_DEVICE Pack<Stored, kRun> load(int i, int j) const {
    const Stored* head = static_cast<const Stored*>(tensor_.data) + offsets_[i];
    return load_columns<I, kRun>(head, column(j), columns_, tensor_.column_stride);
  }

  static KDX_DEVICE void store(char* tile, int i, int j, Pack<Stored, kRun> run) {
    if ((j + 1) * kAcross > kRuns) {
      // Awaits the load outside the branch. Else the compiler awaits it again later, and with it
      // the next page's number.
      run.words[0] = opaque(run.words[0]);
      if (column(j) >= kColumns) return;
    }
    char* own = tile + Layout::offset(key(0), column(0));
    // A widened run is two stores. If a phase's lanes all began with the same one, they would use
    // only half of the banks.
    const int turn =
        kRun > 8 ? (thread_index() / (kStoreLanes / 2) + Layout::offset(key(0), 0) / 16) % 2 : 0;
#pragma unroll
    for (int part = 0; part < kRun / 8; ++part) {
      auto values = run.template part<8>(part);
      if constexpr (kRun > 8) {
#pragma unroll
        for (int w = 0; w < 2; ++w)
          values.words[w] = turn ? run.words[2 - part * 2 + w] : values.words[w];
      }
      widen_operand<T>(values).store(own + (part ^ turn) * 16 +
                                     Layout::offset(in_turn(i * kDown), j * kAcross * kRun));
    }
  }

  Strided tensor_;
  int columns_;
  i64 offsets_[kKeyPasses];
  Pack<Stored, kRun> staged_[kKeyPasses][kRunPasses];
};

// With kSharedKv, v is the first columns of k, and is read from K's tile.
template <class I, bool kSharedKv>
class KvStream {
 public:
  using KTile = PaddedTile<I, I::kKPitch>;
  using VTile = Choose<kSharedKv, KTile, PaddedTile<I, I::kVPitch>>;
  static constexpr int kVOffset = kSharedKv ? 0 : KTile::kBytes;
  static constexpr int kStageBytes = kVOffset + VTile::kBytes;
  // Two tiles' offsets into k and into v.
  static constexpr int kOffsetBytes = 4 * I::kKeys * sizeof(i64);

  // `keys` must not be empty, and its first stands in for those from `start` up to it. A
  // block_barrier() must come before each fetch.
  KDX_DEVICE KvStream(const Item<I>& item, Span keys, int start, char* offsets)
      : item_(item),
        table_(for_the_loop<I>(item.args.block_table)),
        offsets_(reinterpret_cast<i64*>(offsets)),
        key_(start + thread_index() % I::kKeys),
        last_key_(keys.end - 1),
        k_(item.args.k, item.args.head_dim),
        v_(item.args.v, item.args.v_dim) {
    look_up(most(key_, keys.first));
    publish();
  }

  // Starts loading the next tile. Past the last one it reads the last key, so loops need no tail.
  KDX_DEVICE void fetch() {
    const i64* offsets = slot();
    publish();
    k_.fetch(offsets);
    if constexpr (!kSharedKv) v_.fetch(offsets + I::kKeys);
    schedule_boundary();
  }

  // Writes the tile fetched last into shared memory.
  KDX_DEVICE void stash(char* stage) const {
    k_.stash(stage);
    if constexpr (!kSharedKv) v_.stash(stage + kVOffset);
  }

 private:
  KDX_DEVICE i64* slot() const { return offsets_ + is_odd_ * 2 * I::kKeys; }
  KDX_DEVICE bool is_paged() const { return I::kPaged && item_.args.seqused_k; }

  // Starts to find `wanted`, which is this thread's key of the next tile.
  KDX_DEVICE void look_up(int wanted) {
    const Arguments& args = item_.args;
    u32 key = least(wanted, last_key_);
    key_ += I::kKeys;
    token_ = item_.first_key + key;
    page_ = item_.batch;
    if (is_paged()) {
      token_ = args.page_size.split(key);
      page_ = table_.at<int>(item_.sequence, 0, 0)[key * table_.column_stride];
    }
  }

  KDX_DEVICE void publish() {
    const int page = clamp(page_, 0, item_.args.pages - 1);
    is_odd_ ^= 1;
    if (thread_index() < I::kKeys) {
      slot()[thread_index()] = k_.offset_of(page, token_, item_.kv_head);
      if (!kSharedKv) slot()[I::kKeys + thread_index()] = v_.offset_of(page, token_, item_.kv_head);
    }
    look_up(key_);
  }

  const Item<I>& item_;
  Strided table_;
  i64* offsets_;
  int key_, last_key_, page_, token_, is_odd_ = 0;
  KvLoader<I, I::kHeadDim, KTile> k_;
  KvLoader<I, I::kVDim, VTile> v_;
};

}  // namespace kdx::attention
