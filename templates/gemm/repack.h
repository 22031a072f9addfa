// Copies an operand that TMA cannot take as it is, for its address, its strides or its functor.
#pragma once

#include "gemm/arguments.h"
#include "pipeline/functors.h"

namespace kdx::gemm {

// A warp takes a run of one row. Its lanes read neighbouring elements, which coalesces whatever
// the alignment, and all loads are issued before the first store.
template <class I, class T>
KDX_DEVICE void repack_as(const RepackArguments& args) {
  constexpr int kRun = elements_in<T>(kRepackRowBytes), kPerWord = elements_in<T>(4),
                kWords = kRepackRowBytes / 128;
  static_assert(kRepackThreads == kRepackRows * 32);
  u32 batch = block_index();
  const int first = args.blocks_per_row.split(batch) * kRun + thread_index() % 32 * kPerWord;
  const int row = args.row_groups.split(batch) * kRepackRows + thread_index() / 32;
  await_earlier_kernels();
  if (row >= args.outer) return;

  const T* source =
      static_cast<const T*>(args.source) + batch * args.batch_stride + row * args.outer_stride;
  T* destination = static_cast<T*>(args.destination) + (i64(batch) * args.outer + row) * args.pitch;
  T elements[kWords][kPerWord];
#pragma unroll
  for (int w = 0; w < kWords; ++w) {
#pragma unroll
    for (int i = 0; i < kPerWord; ++i) {
      elements[w][i] =
          source[least(first + w * 32 * kPerWord + i, args.inner - 1) * args.inner_stride];
    }
  }
#pragma unroll
  for (int w = 0; w < kWords; ++w) {
    Pack<T, kPerWord> word;
#pragma unroll
    for (int i = 0; i < kPerWord; ++i) word.set(i, elements[w][i]);
    word = args.is_b ? I::B::Op::apply(word, args.alpha) : I::A::Op::apply(word, args.alpha);
    const int at = first + w * 32 * kPerWord;
    if (at < args.inner) word.store(destination + at);
  }
}

template <class I>
KDX_DEVICE void repack(const RepackArguments& args) {
  using A = typename I::A::Type;
  using B = typename I::B::Type;
  if (kSame<A, B> || !args.is_b) return repack_as<I, A>(args);
  repack_as<I, B>(args);
}

}  // namespace kdx::gemm
