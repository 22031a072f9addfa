// Included ahead of an AMD kernel's own source to compile it for the CPU: the compiler's GPU
// builtins, in terms of the emulator. Nothing here knows any op.
#pragma once

#include "emulator/machine.h"

#define KDX_EMULATOR
#define KDX_DEVICE inline
// Visible, so that a host can find the kernel by the name that the code object gives it.
#define KDX_KERNEL(threads) extern "C" __attribute__((visibility("default"))) void
#define KDX_SHARED(name, bytes) char* name = kdx_lane_shared(bytes)
#define KDX_ARGUMENTS(Type) const Type&

// A raw buffer: a 48-bit address in the first two words, and its size in bytes in the third.
#define KDX_BUFFER_LOAD(Type, name, suffix)                                                  \
  inline Type name(kdx::Vector<kdx::u32, 4> buffer, kdx::u32 offset, kdx::u32 scalar_offset, \
                   int) {                                                                    \
    if (kdx::u64(offset) + sizeof(Type) > buffer[2]) return Type{};                          \
    const kdx::u64 base = buffer[0] | kdx::u64(buffer[1] & 0xffff) << 32;                    \
    return *reinterpret_cast<const Type*>(base + offset + scalar_offset);                    \
  }

#define __builtin_amdgcn_workitem_id_x() kdx_lane_thread()
#define __builtin_amdgcn_workgroup_id_x() kdx_lane_block()
#define __builtin_amdgcn_s_barrier() kdx_lane_barrier()
#define __builtin_amdgcn_readfirstlane(value) kdx_lane_permute(0, value)
#define __builtin_amdgcn_ds_bpermute(address, value) kdx_lane_permute((address) / 4, value)
#define __builtin_amdgcn_exp2f(x) __builtin_exp2f(x)
#define __builtin_amdgcn_rcpf(x) (1.0f / (x))
#define __builtin_amdgcn_rsqf(x) (1.0f / __builtin_sqrtf(x))

// Lanes run one at a time, and in program order.
#define __builtin_amdgcn_fence(...) (void)0
#define __builtin_amdgcn_s_setprio(priority) (void)0
#define __builtin_amdgcn_sched_barrier(mask) (void)0
#define __builtin_amdgcn_sched_group_barrier(mask, count, id) (void)0

struct EmulatedMatrix {
  const char* name;

  template <class Operand, class Sums>
  Sums operator()(Operand a, Operand b, Sums sums) const {
    kdx_lane_matrix(name, &a, &b, &sums);
    return sums;
  }
  // The kernels use none of MFMA's broadcast controls, and only signed, unclamped integer WMMA.
  template <class Operand, class Sums>
  Sums operator()(Operand a, Operand b, Sums sums, int, int, int) const {
    return (*this)(a, b, sums);
  }
  template <class Operand, class Sums>
  Sums operator()(bool, Operand a, bool, Operand b, Sums sums, bool) const {
    return (*this)(a, b, sums);
  }
};

// clang-format off
#define __builtin_amdgcn_mfma_f32_32x32x8f16 EmulatedMatrix{"mfma_f32_32x32x8f16"}
#define __builtin_amdgcn_mfma_f32_16x16x16f16 EmulatedMatrix{"mfma_f32_16x16x16f16"}
#define __builtin_amdgcn_mfma_f32_32x32x8bf16_1k EmulatedMatrix{"mfma_f32_32x32x8bf16_1k"}
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k EmulatedMatrix{"mfma_f32_16x16x16bf16_1k"}
#define __builtin_amdgcn_mfma_f32_32x32x2f32 EmulatedMatrix{"mfma_f32_32x32x2f32"}
#define __builtin_amdgcn_mfma_f32_16x16x4f32 EmulatedMatrix{"mfma_f32_16x16x4f32"}
#define __builtin_amdgcn_mfma_i32_32x32x8i8 EmulatedMatrix{"mfma_i32_32x32x8i8"}
#define __builtin_amdgcn_mfma_i32_16x16x16i8 EmulatedMatrix{"mfma_i32_16x16x16i8"}
#define __builtin_amdgcn_mfma_i32_32x32x16_i8 EmulatedMatrix{"mfma_i32_32x32x16_i8"}
#define __builtin_amdgcn_mfma_i32_16x16x32_i8 EmulatedMatrix{"mfma_i32_16x16x32_i8"}
#define __builtin_amdgcn_mfma_f32_32x32x16_fp8_fp8 EmulatedMatrix{"mfma_f32_32x32x16_fp8_fp8"}
#define __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8 EmulatedMatrix{"mfma_f32_16x16x32_fp8_fp8"}
#define __builtin_amdgcn_mfma_f32_32x32x16_f16 EmulatedMatrix{"mfma_f32_32x32x16_f16"}
#define __builtin_amdgcn_mfma_f32_16x16x32_f16 EmulatedMatrix{"mfma_f32_16x16x32_f16"}
#define __builtin_amdgcn_mfma_f32_32x32x16_bf16 EmulatedMatrix{"mfma_f32_32x32x16_bf16"}
#define __builtin_amdgcn_mfma_f32_16x16x32_bf16 EmulatedMatrix{"mfma_f32_16x16x32_bf16"}
#define __builtin_amdgcn_mfma_i32_32x32x32_i8 EmulatedMatrix{"mfma_i32_32x32x32_i8"}
#define __builtin_amdgcn_mfma_i32_16x16x64_i8 EmulatedMatrix{"mfma_i32_16x16x64_i8"}
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 EmulatedMatrix{"wmma_f32_16x16x16_f16_w32"}
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 EmulatedMatrix{"wmma_f32_16x16x16_bf16_w32"}
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12 EmulatedMatrix{"wmma_f32_16x16x16_f16_w32_gfx12"}
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 EmulatedMatrix{"wmma_f32_16x16x16_bf16_w32_gfx12"}
#define __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12 EmulatedMatrix{"wmma_f32_16x16x16_fp8_fp8_w32_gfx12"}
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32 EmulatedMatrix{"wmma_i32_16x16x16_iu8_w32"}
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12 EmulatedMatrix{"wmma_i32_16x16x16_iu8_w32_gfx12"}
// clang-format on
