// Copies f16 or bf16 scales to the workspace as f32, ahead of the main kernel. So the main loops
// and the epilogues know one type of scale, and pay nothing for the others.
#pragma once

#include "gemm/arguments.h"
#include "tile/numeric.h"

namespace kdx::gemm {

KDX_DEVICE void widen_scales(const WidenArguments& args) {
  await_earlier_kernels();
#pragma unroll
  for (const NarrowScale& scale : args.scales) {
#pragma unroll 1
    for (i64 i = block_index() * kWidenThreads + thread_index(); i < scale.count;
         i += args.blocks * kWidenThreads) {
      const i64 line = i % scale.lines, rest = i / scale.lines;
      const i64 index = rest / scale.blocks * scale.batch_stride +
                        rest % scale.blocks * scale.block_stride + line * scale.line_stride;
      scale.copy[i] = widen_bits(static_cast<const u16*>(scale.data)[index], scale.type);
    }
  }
}

}  // namespace kdx::gemm
