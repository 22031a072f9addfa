// Narrows the intermediate to 8 bits, with a scale for each row or for each 128 of its columns.
#pragma once

#include "fused_moe/tensors.h"

namespace kdx::moe {

// The scale of values whose largest magnitude has those bits.
template <class I>
KDX_DEVICE float scale_for(u32 largest) {
  const float quotient = bit_cast<float>(largest) / I::kQmax;
  return quotient == 0 ? 1 : quotient;
}

// A team, which is a wave or a helper kernel's whole block, narrows `count` values and returns
// their scale. Both arrays reach a multiple of 4.
template <class I, int kTeam>
KDX_DEVICE float quantize_span(const float* u, typename I::Y* y, int count, u32* shared) {
  const int first = thread_index() % kTeam * 4;
  // As bits, a NaN is larger than any number, and so reaches the scale.
  u32 largest = 0;
#pragma unroll 8
  for (int at = first; at < count; at += kTeam * 4) {
    const auto run = Pack<f32, 4>::load(u + at);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      largest = most(largest, at + i < count ? bit_cast<u32>(magnitude_of(run.get(i))) : 0);
  }
#pragma unroll
  for (int mask = 1; mask < kWaveSize; mask *= 2)
    largest = most(largest, bit_cast<u32>(shuffle_xor(bit_cast<float>(largest), mask)));
  if constexpr (kTeam > kWaveSize) {
    block_barrier();
    if (thread_index() % kWaveSize == 0) shared[thread_index() / kWaveSize] = largest;
    block_barrier();
#pragma unroll
    for (int wave = 0; wave < kTeam / kWaveSize; ++wave) largest = most(largest, shared[wave]);
  }
  const float scale = scale_for<I>(largest);

#pragma unroll 4
  for (int at = first; at < count; at += kTeam * 4) {
    const auto run = Pack<f32, 4>::load(u + at);
    float values[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = run.get(i) / scale;
    narrow_all<typename I::Y, 4>(values).store(y + at);
  }
  return scale;
}

// Rows of u and y are `pitch` apart. A whole row's scale goes into its factor; that of a block of
// columns goes to scales[row, block].
struct Intermediate {
  const float* u;
  void* y;
  float *factors, *scales;
  i64 pitch, scales_pitch;
  u32 rows;
  int columns;
};

// `team` is this one's number among the `teams` that share the work.
template <class I, int kTeam = kWaveSize>
KDX_DEVICE void quantize_rows(const Intermediate& of, u32 team, u32 teams, u32* shared = nullptr) {
  constexpr int kBlock = I::Down::A::Scale::kDepth;
  const int span = I::Down::kRowBlocks ? kBlock : of.columns;
  const u32 spans = I::Down::kRowBlocks ? ceil_div(of.columns, kBlock) : 1;
#pragma unroll 1
  for (u32 row = team / spans, part = team % spans; row < of.rows;) {
    const i64 at = row * of.pitch + part * span;
    const float scale = quantize_span<I, kTeam>(of.u + at, static_cast<typename I::Y*>(of.y) + at,
                                                least<int>(span, of.columns - part * span), shared);
    if (thread_index() % kTeam == 0) {
      if constexpr (I::Down::kRowBlocks) {
        of.scales[row * of.scales_pitch + part] = scale;
      } else {
        of.factors[row] *= scale;
      }
    }
    row += (part + teams) / spans;
    part = (part + teams) % spans;
  }
}

template <class I>
KDX_DEVICE void quantize(const QuantizeArguments& launch, char* shared) {
  // A wave would take too long over more.
  constexpr int kLongRow = 2048;
  const Arguments& args = launch.moe;
  await_earlier_kernels();
  const Intermediate rows{static_cast<const float*>(args.up.results),
                          const_cast<void*>(args.down.rows.data),
                          args.routing.y_factors,
                          (float*)args.down.row_scale.data,
                          args.up.pitch,
                          args.down.row_scale.strides[0],
                          args.routing.totals->rows,
                          args.up.n};
  if (!I::Down::kRowBlocks && rows.columns > kLongRow) {
    quantize_rows<I, kHelperThreads>(rows, block_index(), launch.blocks,
                                     reinterpret_cast<u32*>(shared));
  } else {
    constexpr u32 kWaves = kHelperThreads / kWaveSize;
    quantize_rows<I>(rows, block_index() * kWaves + thread_index() / kWaveSize,
                     launch.blocks * kWaves);
  }
}

}  // namespace kdx::moe
