// An fp8 cache's values in the type that is multiplied.
#pragma once

#include "tile/numeric.h"

namespace kdx::attention {

// As widen_to. NVIDIA converts two fp8 values in one instruction, the lower byte to the lower half.
template <class T, class Stored, int N>
KDX_DEVICE Pack<T, N> widen_operand(Pack<Stored, N> run) {
#ifdef __CUDA_ARCH__
  if constexpr (kSame<Stored, fp8>) {
    Pack<f16, N> halves;
#pragma unroll
    for (int w = 0; w < halves.kWords; ++w) {
      const u16 pair = run.words[w / 2] >> w % 2 * 16;
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves.words[w]) : "h"(pair));
    }
    return widen_to<T>(halves);
  }
#endif
  return widen_to<T>(run);
}

}  // namespace kdx::attention
