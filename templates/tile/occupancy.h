// Declares a kernel that hides its loads by having several blocks on a compute unit.
#pragma once

#ifndef __CUDA_ARCH__
// AMD's compiler aims for occupancy unasked.
#define KDX_KERNEL_SHARING_A_UNIT(threads, blocks) KDX_KERNEL(threads)
#else
// ptxas would take more registers than it needs, so it is held to a share. Where that makes it
// spill, which varies with its version, the build compiles again with KDX_AFTER_SPILL.
#ifdef KDX_AFTER_SPILL
#define KDX_BLOCKS_A_UNIT(blocks) ((blocks) > 1 ? (blocks) * 3 / 4 : 1)
#else
#define KDX_BLOCKS_A_UNIT(blocks) (blocks)
#endif
#define KDX_KERNEL_SHARING_A_UNIT(threads, blocks) \
  extern "C" __global__ __launch_bounds__(threads, KDX_BLOCKS_A_UNIT(blocks)) void
#endif
