// The soft cap of a lane's scores. With math::tanh it would take longer than both products.
#pragma once

#include "tile/numeric.h"

namespace kdx::attention {

// Turns each score s into cap * tanh(s * scale / cap). Most are far below the cap, where a
// polynomial will do. A score's result does not depend on which way its warp goes.
template <int kCount>
KDX_DEVICE void cap_scores(float (&scores)[kCount], float scale, float cap) {
  // Up to kSmall, tanh(x) / x is 1 + these times x^2, x^4 and so on, to within 2^-26.
  constexpr float kSmall = 0.625f;
  constexpr float kSeries[] = {-0.333332839f, 0.133314913f, -0.053743498f, 0.0206505861f,
                               -0.00571704299f};
  const auto of_small = [&](float x) {
    float sum = cap * kSeries[4];
#pragma unroll
    for (int i = 3; i >= 0; --i) sum = fused_multiply_add(sum, x * x, cap * kSeries[i]);
    return __fmul_rn(x, fused_multiply_add(sum, x * x, cap));
  };
  const float factor = scale * fast_reciprocal(cap);
  float largest = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    largest = __builtin_fmaxf(largest, __builtin_fabsf(scores[i] *= factor));
  if (__any_sync(~0u, largest > kSmall)) {
    keep_branch();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float x = scores[i];
      const float tanh =
          fused_multiply_add(fast_reciprocal(fast_exp2(x * (2 * kLog2E)) + 1), -2, 1);
      // Opaque, or each score would get a branch.
      const u32 small = opaque(bit_cast<u32>(of_small(x)));
      scores[i] = __builtin_fabsf(x) > kSmall ? cap * tanh : bit_cast<float>(small);
    }
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) scores[i] = of_small(scores[i]);
  }
}

}  // namespace kdx::attention
