// Included ahead of an AMD kernel's own source to compile it for the CPU: the compiler's GPU
// builtins, in terms of the emulator. Nothing here knows any op.
#pragma once

#include "emulator/conversions.h"
#include "emulator/machine.h"

#define KDX_EMULATOR
#define KDX_DEVICE inline
#define KDX_DEVICE_INLINED_LAST inline
// Visible, so that a host can find the kernel by the name that the code object gives it.
#define KDX_KERNEL(threads) extern "C" __attribute__((visibility("default"))) void
#define KDX_SHARED(name, bytes) char* name = kdx_lane_shared(bytes)
#define KDX_ARGUMENTS(Type) const Type&

#define KDX_NOTE_ACCESS(address, bytes, is_store) \
  if (kdx_counting_threads) kdx_lane_access(address, bytes, is_store)

// A raw buffer: a 48-bit address in the first two words, and its size in bytes in the third. On
// CDNA 5 the address has 57 bits, and the size the next 45.
template <class Buffer>
const char* buffer_address(Buffer buffer, int cdna5, unsigned long offset, unsigned long bytes) {
  unsigned long address = buffer[0] | static_cast<unsigned long>(buffer[1]) << 32, size = buffer[2];
  if (cdna5) {
    size = address >> 57 | size << 7 | (buffer[3] & 63ul) << 39;
    address %= 1ul << 57;
  }
  return offset + bytes > size ? nullptr : reinterpret_cast<const char*>(address + offset);
}
// The kernels use no scalar or immediate offset. A cache policy changes no value.
#define KDX_BUFFER_LOAD(Type, name, suffix)                                        \
  inline Type name(kdx::Vector<kdx::u32, 4> buffer, kdx::u32 offset, int, int) {   \
    const char* address = buffer_address(buffer, KDX_CDNA5, offset, sizeof(Type)); \
    return address ? *reinterpret_cast<const Type*>(address) : Type{};             \
  }
#define KDX_BUFFER_STORE(Type, name, suffix)                                                 \
  inline void name(Type value, kdx::Vector<kdx::u32, 4> buffer, kdx::u32 offset, int, int) { \
    const char* address = buffer_address(buffer, KDX_CDNA5, offset, sizeof(Type));           \
    if (address) *reinterpret_cast<Type*>(const_cast<char*>(address)) = value;               \
  }
#define KDX_LDS
template <class Buffer>
void buffer_load_lds(Buffer buffer, char* shared, int bytes, unsigned offset, int, int, int) {
  kdx_lane_load_directly(shared, buffer_address(buffer, 0, offset, bytes));
}
// vmcnt is in bits 0 to 3, 14 and 15.
#define __builtin_amdgcn_s_waitcnt(counts) kdx_lane_await((counts) % 16 | (counts) >> 14 << 4)

inline unsigned emulated_perm(unsigned long high, unsigned low, unsigned selectors) {
  const unsigned long both = high << 32 | low;
  const auto byte = [&](int i) { return (both >> (selectors >> 8 * i & 7) * 8 & 0xff) << 8 * i; };
  return byte(0) | byte(1) | byte(2) | byte(3);
}
#define __builtin_amdgcn_perm emulated_perm

// DPP with every row and bank enabled, and bound_ctrl set: a lane with no source reads 0.
inline int emulated_dpp(int, int value, unsigned control, int, int, bool) {
  const int lane = kdx_lane_thread() % 64, row = lane / 16;
  int source = 0;
  if (control <= 0xff) {
    source = lane / 4 * 4 + (control >> lane % 4 * 2 & 3);  // quad_perm
  } else if (control == 0x140) {
    source = row * 16 + 15 - lane % 16;  // row_mirror
  } else if (control == 0x141) {
    source = lane / 8 * 8 + 7 - lane % 8;  // row_half_mirror
  } else if (control == 0x142) {
    source = row * 16 - 1;  // row_bcast:15
  } else if (control == 0x143) {
    source = row >= 2 ? 31 : -1;  // row_bcast:31
  } else {
    __builtin_trap();
  }
  const int found = kdx_lane_permute(source, value);
  return source < 0 ? 0 : found;
}
#define __builtin_amdgcn_update_dpp emulated_dpp
#define __builtin_amdgcn_readlane(value, lane) kdx_lane_permute(lane, value)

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

// CDNA 5's, whose other arguments negate an operand or mark it for reuse. The kernels do neither.
#define KDX_WMMA_OF_HALVES(name, negate_a, a, negate_b, b, change_c, c, ...) \
  EmulatedMatrix{name}(a, b, c)
#define KDX_WMMA_OF_BYTES(name, a, b, change_c, c, ...) EmulatedMatrix{name}(a, b, c)
#define KDX_WMMA_OF_INTEGERS(name, signed_a, a, signed_b, b, c, ...) EmulatedMatrix{name}(a, b, c)

template <class Registers>
kdx_scaled_operand scaled_operand(Registers registers, unsigned format, unsigned scale) {
  kdx_scaled_operand operand{{}, format, scale & 0xff};
  __builtin_memcpy(operand.bytes, &registers, sizeof operand.bytes);
  return operand;
}
// Two scales that are the constant 0 select the form that has none.
#define KDX_IS_NO_SCALE(scale) (__builtin_constant_p(scale) && (scale) == 0)
#define KDX_SCALE(own, byte, other) \
  (KDX_IS_NO_SCALE(own) && KDX_IS_NO_SCALE(other) ? 127 : unsigned(own) >> 8 * (byte))
#define KDX_SCALED_MATRIX(name, a, b, sums, a_format, b_format, a_byte, a_scale, b_byte, b_scale) \
  EmulatedMatrix{name}(scaled_operand(a, a_format, KDX_SCALE(a_scale, a_byte, b_scale)),          \
                       scaled_operand(b, b_format, KDX_SCALE(b_scale, b_byte, a_scale)), sums)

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
#define __builtin_amdgcn_mfma_f32_32x32x16_bf8_bf8 EmulatedMatrix{"mfma_f32_32x32x16_bf8_bf8"}
#define __builtin_amdgcn_mfma_f32_16x16x32_bf8_bf8 EmulatedMatrix{"mfma_f32_16x16x32_bf8_bf8"}
#define __builtin_amdgcn_mfma_f32_32x32x16_f16 EmulatedMatrix{"mfma_f32_32x32x16_f16"}
#define __builtin_amdgcn_mfma_f32_16x16x32_f16 EmulatedMatrix{"mfma_f32_16x16x32_f16"}
#define __builtin_amdgcn_mfma_f32_32x32x16_bf16 EmulatedMatrix{"mfma_f32_32x32x16_bf16"}
#define __builtin_amdgcn_mfma_f32_16x16x32_bf16 EmulatedMatrix{"mfma_f32_16x16x32_bf16"}
#define __builtin_amdgcn_mfma_i32_32x32x32_i8 EmulatedMatrix{"mfma_i32_32x32x32_i8"}
#define __builtin_amdgcn_mfma_i32_16x16x64_i8 EmulatedMatrix{"mfma_i32_16x16x64_i8"}
#define __builtin_amdgcn_mfma_scale_f32_32x32x64_f8f6f4(...) KDX_SCALED_MATRIX("mfma_scale_f32_32x32x64_f8f6f4", __VA_ARGS__)
#define __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(...) KDX_SCALED_MATRIX("mfma_scale_f32_16x16x128_f8f6f4", __VA_ARGS__)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 EmulatedMatrix{"wmma_f32_16x16x16_f16_w32"}
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 EmulatedMatrix{"wmma_f32_16x16x16_bf16_w32"}
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12 EmulatedMatrix{"wmma_f32_16x16x16_f16_w32_gfx12"}
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 EmulatedMatrix{"wmma_f32_16x16x16_bf16_w32_gfx12"}
#define __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12 EmulatedMatrix{"wmma_f32_16x16x16_fp8_fp8_w32_gfx12"}
#define __builtin_amdgcn_wmma_f32_16x16x16_bf8_bf8_w32_gfx12 EmulatedMatrix{"wmma_f32_16x16x16_bf8_bf8_w32_gfx12"}
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32 EmulatedMatrix{"wmma_i32_16x16x16_iu8_w32"}
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12 EmulatedMatrix{"wmma_i32_16x16x16_iu8_w32_gfx12"}
#define __builtin_amdgcn_wmma_f32_16x16x32_f16(...) KDX_WMMA_OF_HALVES("wmma_f32_16x16x32_f16", __VA_ARGS__)
#define __builtin_amdgcn_wmma_f32_16x16x32_bf16(...) KDX_WMMA_OF_HALVES("wmma_f32_16x16x32_bf16", __VA_ARGS__)
#define __builtin_amdgcn_wmma_f32_16x16x64_fp8_fp8(...) KDX_WMMA_OF_BYTES("wmma_f32_16x16x64_fp8_fp8", __VA_ARGS__)
#define __builtin_amdgcn_wmma_f32_16x16x64_bf8_bf8(...) KDX_WMMA_OF_BYTES("wmma_f32_16x16x64_bf8_bf8", __VA_ARGS__)
#define __builtin_amdgcn_wmma_i32_16x16x64_iu8(...) KDX_WMMA_OF_INTEGERS("wmma_i32_16x16x64_iu8", __VA_ARGS__)
// clang-format on
