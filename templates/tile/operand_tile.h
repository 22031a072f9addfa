// An operand's way from global memory, through registers, into shared memory and out as fragments.
//
// A "line" is a row of A or a column of B. `Operand` gives Type, kLines and kDepth (the tile),
// kKMajor (K is the contiguous direction), kVector, kPadLines, kPadK and kShuffled.
#pragma once

#include "tile/numeric.h"

namespace kdx {

// What a bit of a line's number flips in the numbers of that line's 16-byte chunks, where a line
// has 2^order chunks. The lanes that the hardware serves together must reach different banks:
// - a fragment read's lanes differ in line bits 0 and 1, and in bits 2 to 4 as docs/amd.md lists;
// - a transposing store's lanes differ in three neighbouring bits, the lowest being 2, 3 or 4.
// Bits that already choose among the lines within one row of banks flip nothing.
// On CDNA 5 they are 16 lanes: those of a read differ in bits 0 to 3, and of a store in four bits.
KDX_DEVICE constexpr u32 chunk_flips(int order, int line_bit) {
  constexpr u8 kOf32Banks[4][7] = {
      {0, 0, 0, 1, 2, 4, 1}, {0, 0, 1, 2, 4, 1, 2}, {0, 1, 2, 4, 1, 2, 4}, {1, 2, 4, 1, 2, 4, 1}};
  constexpr u8 kOf64Banks[5][7] = {{0, 0, 0, 0, 1, 2, 4},
                                   {0, 0, 0, 1, 2, 4, 1},
                                   {0, 0, 2, 3, 4, 2, 1},
                                   {0, 1, 4, 6, 1, 4, 2},
                                   {1, 2, 4, 9, 2, 4, 1}};
  constexpr u8 kOf16Lanes[5][8] = {{0, 0, 0, 0, 2, 5, 9, 1},
                                   {0, 0, 0, 3, 4, 9, 2, 1},
                                   {0, 0, 1, 2, 4, 8, 3, 1},
                                   {0, 1, 2, 4, 8, 3, 5, 1},
                                   {1, 2, 4, 8, 2, 5, 9, 1}};
  if (kStoreLanes == 16) return kOf16Lanes[order][line_bit];
  return kSharedBanks == 32 ? kOf32Banks[order][line_bit] : kOf64Banks[order][line_bit];
}

KDX_DEVICE constexpr int log2_of(int n) { return n > 1 ? 1 + log2_of(n / 2) : 0; }

// How far apart a transposing store puts lines that are neighbours in global memory. It is 1,
// unless the Operand gives a kLineStep.
template <class Operand, class = void>
constexpr int kLineStepOf = 1;
template <class Operand>
constexpr int kLineStepOf<Operand, decltype(void(Operand::kLineStep))> = Operand::kLineStep;

// In shared memory every line runs along K, whatever the global layout. Its chunks are permuted by
// the line's number, against bank conflicts.
template <class Operand>
struct SharedTile {
  using T = typename Operand::Type;
  static constexpr int kLineBytes = bytes_of<T>(Operand::kDepth);
  static constexpr int kBytes = Operand::kLines * kLineBytes;
  static constexpr int kBankRowBytes = kSharedBanks * 4;
  static constexpr int kAlignment = least(power_of_two_in(kLineBytes), kBankRowBytes);
  // Short lines that fill whole rows of banks may trade chunks with their neighbours in a row.
  static constexpr int kReach =
      kAlignment == kLineBytes && kBytes % kBankRowBytes == 0 ? kBankRowBytes : kAlignment;
  // The fewer bits take part, the more addresses are a constant apart, and share a register.
  static constexpr int kStoreBits =
      log2_of(least(elements_in<T>(16) * kLineStepOf<Operand>, 16) * kStoreLanes);
  static constexpr int kLineBits =
      most(log2_of(kBankRowBytes / 16), Operand::kKMajor ? 0 : kStoreBits);

  template <int kBit = 0>
  static KDX_DEVICE u32 flips(u32 line) {
    if constexpr (kBit == kLineBits) {
      return 0;
    } else {
      constexpr u32 kFlips = chunk_flips(log2_of(kAlignment / 16), kBit) * 16 % kReach;
      return (line >> kBit & 1) * kFlips ^ flips<kBit + 1>(line);
    }
  }

  static KDX_DEVICE u32 offset(u32 line, u32 k) {
    constexpr u32 kTogether = most(kReach / kLineBytes, 1);
    return line / kTogether * (kTogether * kLineBytes) +
           ((line % kTogether * kLineBytes + bytes_of<T>(u32(k))) ^ flips(line));
  }

  template <int N>
  static KDX_DEVICE Pack<T, N> read(const char* tile, u32 line, u32 k) {
    constexpr int kChunk = least<int>(N, elements_in<T>(16));
    Pack<T, N> fragment;
#pragma unroll
    for (int i = 0; i < N / kChunk; ++i) {
      const auto chunk = Pack<T, kChunk>::load(tile + offset(line, k + i * kChunk));
#pragma unroll
      for (int w = 0; w < chunk.kWords; ++w) fragment.words[i * chunk.kWords + w] = chunk.words[w];
    }
    return fragment;
  }
};

// Where an operand's tile starts and how far it may be read. Strides are in elements.
struct TileSource {
  const void* origin;
  i64 line_stride, k_stride;
  int lines, depth;
};

// A K-major operand whose lines are picked one by one, as gathered tokens are.
struct LineSource {
  const void* origin;
  i64 line_stride, k_stride;
  int first_k, end_k;
};

// Where its elements lie. Pre-shuffled weights hold 16 bytes of each of 16 lines, and then the next
// 16 bytes of each, so that a wave's load of a fragment is one contiguous kilobyte.
template <class T, bool kShuffled>
struct LineOrder {
  static constexpr int kGroup = kShuffled ? 16 : 1, kRun = elements_in<T>(16);

  template <class Offset>
  static KDX_DEVICE Offset of_line(Offset line, Offset stride) {
    if constexpr (!kShuffled) return line * stride;
    return line / kGroup * kGroup * stride + line % kGroup * kRun;
  }
  static KDX_DEVICE u32 of_k(u32 k) { return !kShuffled ? k : k / kRun * kRun * kGroup + k % kRun; }
};

// Which of a tile's vectors the thread with that `index` moves, for shuffled weights. Neighbouring
// threads take neighbouring addresses, and so the same K of neighbouring lines.
template <class Operand>
struct ShuffledPatch {
  int line, k;

  KDX_DEVICE explicit ShuffledPatch(u32 index) {
    constexpr u32 kGroup = 16, kAcross = Operand::kDepth / Operand::kVector;
    // The swizzle for 64 banks would have lines that are 128 bytes apart store to the same ones.
    constexpr bool kStagger =
        kSharedBanks == 64 && kStoreLanes == 8 && SharedTile<Operand>::kLineBytes == 16 * kAcross;
    const u32 stagger = kAcross == 8 ? index % 2 * 2 : kAcross == 4 ? index / 2 % 2 : 0;
    line = index / (kGroup * kAcross) * kGroup + index % kGroup;
    k = (index / kGroup % kAcross ^ (kStagger ? stagger : 0)) * Operand::kVector;
  }
};

// Streams the tiles along K. Each thread moves patches of kVector contiguous elements by kRuns
// strided ones; a patch is deeper than one only where it must be transposed on the way.
// If it is Stored in a narrower type than it is multiplied in, it is widened as it is stashed.
template <class Operand, int kThreads, bool kDirect = false, class Stored = typename Operand::Type>
class TileLoader {
  using T = typename Operand::Type;
  static constexpr bool kKMajor = Operand::kKMajor;
  static constexpr int kVector = Operand::kVector;
  using Order = LineOrder<Stored, Operand::kShuffled>;
  static constexpr int kInner = kKMajor ? Operand::kDepth : Operand::kLines;
  static constexpr int kOuter = kKMajor ? Operand::kLines : Operand::kDepth;
  static constexpr int kVectors = kInner / kVector * kOuter;
  static constexpr int kRuns =
      kKMajor ? 1 : least<int>(elements_in<T>(16), power_of_two_in(most(kVectors / kThreads, 1)));
  static constexpr int kPatches = kVectors / kRuns;
  static constexpr int kPasses = ceil_div(kPatches, kThreads);

 public:
  static constexpr int kLoads = kPasses * kRuns;
  static constexpr int kStores = kKMajor ? kPasses : kPasses * kVector;

  // `hop` is the distance in K from one tile to the next.
  KDX_DEVICE TileLoader(const TileSource& source, u32 thread, int hop)
      : origin_(static_cast<const Stored*>(source.origin)),
        line_stride_(source.line_stride),
        k_stride_(kKMajor && kVector > 1 ? 1 : source.k_stride),
        lines_(source.lines),
        depth_(source.depth),
        hop_(hop),
        thread_(thread) {
    if constexpr (kVector > 1) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const Patch patch = patch_of(i / kRuns);
        const int k = patch.k + i % kRuns;
        const u32 elements =
            kKMajor ? Order::of_line(u32(patch.line), u32(line_stride_)) + Order::of_k(k)
                    : k * u32(k_stride_) + patch.line;
        offsets_[i] = has_line(patch) ? bytes_of<Stored>(u32(elements)) : Window::kOutside;
      }
    }
    trim();
  }

  // Must come between one fetch and the next. Only the last tile can be cut short by K, so a branch
  // masks it, and stands apart from the fetch so as not to split the code that is interleaved.
  KDX_DEVICE void trim() {
    if constexpr (kVector > 1 && Operand::kPadK) {
      if (__builtin_expect(depth_ >= Operand::kDepth, true)) return;
      keep_branch();
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        if (patch_of(i / kRuns).k + i % kRuns >= depth_) offsets_[i] = Window::kOutside;
      }
    }
  }

  // Starts loading the next tile. Past the last one this gives zeros, so loops need no tail.
  KDX_DEVICE void fetch() {
    const Window window(origin_, depth_ > 0);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        if constexpr (kVector == 1) {
          // 64-bit addresses: this is the path that takes any stride.
          const Patch patch = patch_of(pass);
          const int k = patch.k + run;
          const Stored* element =
              origin_ + (Operand::kShuffled
                             ? Order::of_line(i64(patch.line), line_stride_) + Order::of_k(k)
                             : patch.line * line_stride_ + k * k_stride_);
          staged_[pass][run] = has_line(patch) && k < depth_ ? Run::load(element) : Run{};
        } else {
          staged_[pass][run] = window.load<Stored, kVector>(offsets_[pass * kRuns + run]);
        }
      }
    }
    move_on();
  }

  // In place of fetch and stash: starts loading the next tile straight into shared memory.
  KDX_DEVICE void fetch_into(char* tile) {
    static_assert(kDirect && kKMajor && bytes_of<T>(kVector) == 16 && kVectors % kThreads == 0);
    // The type is made to depend on the template, since only AMD's Window loads directly.
    const Choose<kDirect, Window, T> window(origin_, depth_ > 0);
    char* waves_share = tile + first_lane_ * 16;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass)
      window.load_directly(offsets_[pass], waves_share + pass * kThreads * 16);
    move_on();
  }

  // Replaces each vector of the tile fetched last with what `change` makes of it.
  template <class Change>
  KDX_DEVICE void transform(Change change) {
#pragma unroll
    for (int i = 0; i < kPasses * kRuns; ++i)
      staged_[i / kRuns][i % kRuns] = change(staged_[i / kRuns][i % kRuns]);
  }

  // Calls visit(line, k, value) for this thread's elements of the tile fetched last.
  template <class Visit>
  KDX_DEVICE void each_element(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const Patch patch = patch_of(i / kRuns);
      if (!patch.exists) continue;
      const auto run = widen_to<T>(staged_[i / kRuns][i % kRuns]);
#pragma unroll
      for (int e = 0; e < kVector; ++e)
        visit(patch.line + (kKMajor ? 0 : e), patch.k + (kKMajor ? e : i % kRuns), run.get(e));
    }
  }

  // Writes the tile fetched last into shared memory.
  KDX_DEVICE void stash(char* tile) const {
    stash_within<Operand>(tile, [](int line) { return line; });
  }

  // The same, for a part of the tile of Whole. place(line) is where each of its lines goes.
  template <class Whole, class Place>
  KDX_DEVICE void stash_within(char* tile, Place place) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const Patch patch = patch_of(pass);
      if (!patch.exists) continue;
      Pack<T, kVector> runs[kRuns];
#pragma unroll
      for (int run = 0; run < kRuns; ++run) runs[run] = widen_to<T>(staged_[pass][run]);
      if constexpr (kKMajor) {
        runs[0].store(tile + SharedTile<Whole>::offset(place(patch.line), patch.k));
      } else {
#pragma unroll
        for (int i = 0; i < kVector; ++i) {
          transposed(runs, i).store(tile +
                                    SharedTile<Whole>::offset(place(patch.line + i), patch.k));
        }
      }
    }
  }

 private:
  using Run = Pack<Stored, kVector>;
  struct Patch {
    int line, k;
    bool exists;
  };

  KDX_DEVICE Patch patch_of(int pass) const {
    constexpr u32 kAcross = kInner / kVector;
    const u32 index = pass * kThreads + thread_;
    const bool exists = (pass + 1) * kThreads <= kPatches || index < kPatches;
    if constexpr (Operand::kShuffled && !kDirect) {
      const ShuffledPatch<Operand> own(index);
      return {own.line, own.k, exists};
    }
    // The transposing stores that are served together should fill whole chunks. So after eight
    // lanes across come the kFill patches along K that share their chunks.
    constexpr u32 kToFill = 16 / bytes_of<T>(kRuns);
    constexpr u32 kFill = !kKMajor && kVector > 1 && kAcross % 8 == 0 ? kToFill : 1;
    // Spelled apart, the thread's share is computed once and the pass's share is a constant.
    constexpr bool kSeparable = kThreads % (kAcross * kFill) == 0;
    const u32 own = kSeparable ? thread_ : index;
    const u32 across = kFill == 1 ? own % kAcross : own / (8 * kFill) % (kAcross / 8) * 8 + own % 8;
    const u32 down = own / (kAcross * kFill) * kFill + own / 8 % kFill;
    const int inner = across * kVector;
    const int outer = (down + (kSeparable ? pass * (kThreads / kAcross) : 0)) * kRuns;
    // A direct load cannot choose its place, so each lane takes the chunk that belongs there.
    if constexpr (kDirect)
      return {outer, int(inner ^ elements_in<T>(SharedTile<Operand>::flips(outer))), exists};
    return {kKMajor ? outer : inner, kKMajor ? inner : outer, exists};
  }

  KDX_DEVICE bool has_line(const Patch& patch) const {
    return patch.exists && (!Operand::kPadLines || patch.line < lines_);
  }

  KDX_DEVICE void move_on() {
    origin_ += hop_ * k_stride_ * Order::kGroup;
    depth_ -= hop_;
  }

  // Element i of each run.
  static KDX_DEVICE Pack<T, kRuns> transposed(const Pack<T, kVector> (&runs)[kRuns], int i) {
    constexpr int kPerWord = elements_in<T>(4);
    Pack<T, kRuns> result;
    if constexpr (kPerWord == 1 || kRuns < kPerWord) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) result.set(run, runs[run].get(i));
    } else {
      // A 16-bit element of run r, or two neighbouring bytes of each of runs 2r and 2r + 1.
      const auto halves = [&](int r) __attribute__((always_inline)) {
        if constexpr (kPerWord == 2) {
          return runs[r].words[i / 2];
        } else {
          const u32 low = runs[2 * r].words[i / 4], high = runs[2 * r + 1].words[i / 4];
          return i % 4 < 2 ? pick_bytes<0, 4, 1, 5>(low, high) : pick_bytes<2, 6, 3, 7>(low, high);
        }
      };
#pragma unroll
      for (int w = 0; w < result.kWords; ++w) {
        const u32 low = halves(2 * w), high = halves(2 * w + 1);
        result.words[w] =
            i % 2 ? pick_bytes<2, 3, 6, 7>(low, high) : pick_bytes<0, 1, 4, 5>(low, high);
      }
    }
    return result;
  }

  const Stored* origin_;
  i64 line_stride_, k_stride_;
  int lines_, depth_, hop_;
  u32 thread_;
  u32 first_lane_ = kDirect ? uniform(thread_ / kWaveSize * kWaveSize) : 0;
  u32 offsets_[kLoads];
  Run staged_[kPasses][kRuns];
};

}  // namespace kdx
