// Adds up each token's weighted terms, always in the same order, and narrows the sum.
#pragma once

#include "fused_moe/arguments.h"
#include "pipeline/epilogue_loads.h"

namespace kdx::moe {

struct Place {
  u32 token;
  int column;
};

template <class I>
KDX_DEVICE Place place_of_thread(const CombineArguments& args) {
  u32 token = block_index();
  if (I::kWgmma && args.token_shift) {
    const u32 threads = kHelperThreads >> args.token_shift, within = thread_index() & (threads - 1);
    token = (token << args.token_shift) + (thread_index() << args.token_shift) / kHelperThreads;
    // Threads past the last token get columns that no pass has.
    const u32 place = token < args.tokens ? within : kHelperThreads;
    return {least(token, args.tokens - 1), int(place) * I::kCombineWidth};
  }
  const u32 part = args.blocks_per_token.split(token);
  return {token, int(part * kHelperThreads + thread_index()) * I::kCombineWidth};
}

// Readies the sums that atomics add to.
template <class I>
KDX_DEVICE void clear(const CombineArguments& args) {
  const auto [token, column] = place_of_thread<I>(args);
  await_earlier_kernels();
  if (column < args.hidden)
    Pack<f32, I::kCombineWidth>{}.store(args.terms + token * args.pitch + column);
}

// Woven terms are in the order that lets a wgmma thread store its four columns of a row at once.
// Within each 128, this is the column at a place.
constexpr int kWeave = 128;
template <class I>
KDX_DEVICE int unwoven(int place) {
  if constexpr (!I::Down::kSwapped)
    return place / 16 * 16 + place / 2 % 2 * 8 + place / 4 % 4 * 2 + place % 2;
  return place / kWeave * kWeave + place / 2 % 2 * 64 + place / 32 % 4 * 16 + place % 2 * 8 +
         place / 4 % 8;
}

// With wgmma the routing is read before this kernel waits, and so must bypass L1, which may still
// hold that of an earlier call.
template <class I, class T>
using Routed = Choose<I::kWgmma, const volatile T, const T>;

// The rows of the terms that a thread loads together, or -1 for each that there is not.
template <class I>
struct TermRows {
  static constexpr int kCount = I::kWgmma ? 8 : 4;
  int rows[kCount];

  // From that one of the token's slots on.
  KDX_DEVICE void load(const CombineArguments& args, u32 token, int first) {
    Routed<I, int>* by_pair = args.rows;
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      const int slot = first + j;
      rows[j] = slot >= args.topk ? -1 : I::kAtomic ? token : by_pair[token * args.topk + slot];
    }
  }
};

// With wgmma, `together` has the first rows already.
template <class I>
KDX_DEVICE void add_terms(const CombineArguments& args, u32 token, int column, TermRows<I> together,
                          float (&sums)[I::kCombineWidth]) {
  using Run = Pack<f32, I::kCombineWidth>;
  constexpr int kTogether = TermRows<I>::kCount;
  const auto& rows = together.rows;
#pragma unroll 1
  for (int first = 0; first < args.topk; first += kTogether) {
    if (!I::kWgmma || first > 0) together.load(args, token, first);
#pragma unroll 1
    for (int slice = 0; slice < args.slices; ++slice) {
      const float* terms = args.terms + slice * args.slice_stride + column;
      Run runs[kTogether];
#pragma unroll
      for (int j = 0; j < kTogether; ++j)
        runs[j] = rows[j] < 0 ? Run{} : Run::load(terms + rows[j] * args.pitch);
#pragma unroll
      for (int i = 0; i < kTogether * I::kCombineWidth; ++i)
        sums[i % I::kCombineWidth] += runs[i / I::kCombineWidth].get(i % I::kCombineWidth);
    }
  }
}

#ifdef __CUDA_ARCH__
// Drops the terms that a warp has added up from L2, which would otherwise write them to memory.
template <class I>
KDX_DEVICE void discard_terms(const CombineArguments& args, u32 token, int column,
                              TermRows<I> together) {
  __syncwarp();
  if (column >= args.pitch || column % (kLineBytes / 4)) return;
#pragma unroll 1
  for (int first = 0; first < args.topk; first += together.kCount) {
    if (first > 0) together.load(args, token, first);
#pragma unroll
    for (const int row : together.rows) {
      const float* line = args.terms + row * args.pitch + column;
      if (row >= 0)
        asm volatile("discard.global.L2 [%0], %1;" ::"l"(line), "n"(kLineBytes) : "memory");
    }
  }
}
#endif

// Adds the bias of each of the token's experts, times its weight.
template <class I, int N>
KDX_DEVICE void add_biases(const CombineArguments& args, u32 token, int column, float (&sums)[N]) {
  const Strided& bias = args.bias;
#pragma unroll 1
  for (int slot = 0; slot < args.routes_per_token; ++slot) {
    Routed<I, Route>& own = args.routes[token * args.routes_per_token + slot];
    const Route route{own.expert, own.weight};
    if (route.expert < 0) continue;
    pipeline::FloatRun<N> run;
    run.load(bias.data, bias.type, bias.index(route.expert, column), bias.strides[1],
             args.hidden - column);
    const auto values = run.widened(bias.type);
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] += route.weight * values.get(i);
  }
}

template <class I>
KDX_DEVICE void combine(const CombineArguments& args, char* shared) {
  constexpr int kVector = I::kVectorO;
  const auto [token, column] = place_of_thread<I>(args);
  // This kernel starts only once the second product has waited, so the sort has finished.
  TermRows<I> first_rows;
  if constexpr (I::kWgmma) first_rows.load(args, token, 0);
  // The biases take two trips to memory for each expert, which the second product hides, if
  // there is one.
  constexpr bool kEarlyBiases = I::kGptOss && I::kWgmma;
  float biases[I::kCombineWidth] = {};
  if constexpr (kEarlyBiases) {
    if (args.topk == 0) await_earlier_kernels();
    if (args.bias.data && column < args.hidden) add_biases<I>(args, token, column, biases);
  }
  await_earlier_kernels();
  float sums[I::kCombineWidth] = {};
  if (args.totals) {
#pragma unroll
    for (float& sum : sums) sum = args.totals->start;
  }
  if (column < (I::kWovenTerms ? args.pitch : args.hidden))
    add_terms<I>(args, token, column, first_rows, sums);
#ifdef __CUDA_ARCH__
  if (I::kWgmma && args.discards_terms) discard_terms<I>(args, token, column, first_rows);
#endif
  if constexpr (I::kWovenTerms) {
    float* in_order = reinterpret_cast<float*>(shared);
    const int first = thread_index() * I::kCombineWidth;
#pragma unroll
    for (int i = 0; i < I::kCombineWidth; ++i) in_order[unwoven<I>(first + i)] = sums[i];
    block_barrier();
#pragma unroll
    for (int i = 0; i < I::kCombineWidth; ++i) sums[i] = in_order[first + i];
  }
  if constexpr (kEarlyBiases) {
#pragma unroll
    for (int i = 0; i < I::kCombineWidth; ++i) sums[i] += biases[i];
  } else if constexpr (I::kGptOss) {
    if (args.bias.data && column < args.hidden) add_biases<I>(args, token, column, sums);
  }

  auto* out = static_cast<typename I::O*>(const_cast<void*>(args.out.data));
#pragma unroll
  for (int i = 0; i < I::kCombineWidth; i += kVector) {
    const i64 index =
        kVector == 1 ? args.out.index(token, column + i) : args.out.index(token) + column + i;
    if (column + i < args.hidden)
      store_whole(out + index, narrow_all<typename I::O, kVector>(sums + i));
  }
}

}  // namespace kdx::moe
