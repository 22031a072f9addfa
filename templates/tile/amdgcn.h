// The AMD platform. The emulator compiles this same file, after emulator/intrinsics.h has given
// the compiler's builtins a meaning on the CPU. The generated source defines KDX_WAVE_SIZE and
// one of KDX_CDNA, KDX_RDNA and KDX_CDNA5 (as the generation's number). CDNA 5 stands apart because
// its instructions are gfx12's, as RDNA 4's are.
#pragma once

#ifndef KDX_EMULATOR
#define KDX_DEVICE __attribute__((host, device, always_inline)) inline
// Inlined only after its own calls are. Else what __restrict__ says never reaches the accesses.
#define KDX_DEVICE_INLINED_LAST __attribute__((host, device)) static inline
#define KDX_KERNEL(threads) \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads))) void
#define KDX_SHARED(name, bytes) __attribute__((shared, aligned(16))) char name[bytes]
#define KDX_ARGUMENTS(Type) const Type
#endif

#include "tile/types.h"

namespace kdx {

constexpr int kWaveSize = KDX_WAVE_SIZE;
#if KDX_CDNA >= 4 || KDX_CDNA5
constexpr int kSharedBanks = 64;
#else
constexpr int kSharedBanks = 32;
#endif
// The neighbouring lanes whose 16-byte stores shared memory serves together.
#ifdef KDX_CDNA5
constexpr int kStoreLanes = 16;
#else
constexpr int kStoreLanes = 8;
#endif

template <class T, int N>
using Vector = T __attribute__((ext_vector_type(N)));

template <class To, class From>
KDX_DEVICE To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

}  // namespace kdx

#include "tile/minifloat.h"
#include "tile/pack.h"

// Bound by name because the builtins for these are missing from the clang of ROCm 6.
#ifndef KDX_EMULATOR
#define KDX_BUFFER_LOAD(Type, name, suffix)                             \
  __attribute__((device)) Type name(kdx::Vector<kdx::u32, 4>, int, int, \
                                    int) __asm("llvm.amdgcn.raw.buffer.load." suffix)
#define KDX_BUFFER_STORE(Type, name, suffix)                                  \
  __attribute__((device)) void name(Type, kdx::Vector<kdx::u32, 4>, int, int, \
                                    int) __asm("llvm.amdgcn.raw.buffer.store." suffix)
#define KDX_LDS __attribute__((address_space(3)))
__attribute__((device)) void buffer_load_lds(kdx::Vector<kdx::u32, 4>, KDX_LDS char*, int, int, int,
                                             int, int) __asm("llvm.amdgcn.raw.buffer.load.lds");
#endif

namespace kdx {

using Words2 = Vector<u32, 2>;
using Words4 = Vector<u32, 4>;
KDX_BUFFER_LOAD(u16, buffer_load_b16, "i16");
KDX_BUFFER_LOAD(u32, buffer_load_b32, "i32");
KDX_BUFFER_LOAD(Words2, buffer_load_b64, "v2i32");
KDX_BUFFER_LOAD(Words4, buffer_load_b128, "v4i32");
KDX_BUFFER_STORE(u32, buffer_store_b32, "i32");
KDX_BUFFER_STORE(Words2, buffer_store_b64, "v2i32");
KDX_BUFFER_STORE(Words4, buffer_store_b128, "v4i32");

KDX_DEVICE u32 thread_index() { return __builtin_amdgcn_workitem_id_x(); }
KDX_DEVICE u32 block_index() { return __builtin_amdgcn_workgroup_id_x(); }
// Tells the compiler that every lane holds the same value, which then lives in a scalar register.
KDX_DEVICE u32 uniform(u32 value) { return __builtin_amdgcn_readfirstlane(value); }

// Hides a value's origin. Else every address that follows from it is computed ahead of an outer
// loop, and holds a register throughout.
KDX_DEVICE u32 opaque(u32 value) {
#ifndef KDX_EMULATOR
  asm volatile("" : "+v"(value));
#endif
  return value;
}

// The same, but the compiler may still move it, and merge it with its like.
KDX_DEVICE u32 concealed(u32 value) {
#ifndef KDX_EMULATOR
  asm("" : "+v"(value));
#endif
  return value;
}

// Keeps a rare branch a branch. Else its work is done every time, and the result selected.
KDX_DEVICE void keep_branch() { asm volatile(""); }

// True if `condition` is, and also if another lane's is. A branch on it needs no mask of lanes.
KDX_DEVICE bool perhaps(bool condition) {
#ifdef KDX_EMULATOR
  return condition;
#elif KDX_WAVE_SIZE == 64
  return __builtin_amdgcn_ballot_w64(condition);
#else
  return __builtin_amdgcn_ballot_w32(condition);
#endif
}

// lgkmcnt(0), in each generation's terms. A fence implies it, but clang 22 drops that wait at the
// head of some loops, though reads from the round before may still be on their way.
KDX_DEVICE void await_shared_accesses() {
#if defined(KDX_EMULATOR)
#elif defined(KDX_CDNA)
  __builtin_amdgcn_s_waitcnt(0xc07f);
#elif KDX_RDNA == 3
  __builtin_amdgcn_s_waitcnt(0xfc07);
#else
  asm volatile("s_wait_dscnt 0x0" ::: "memory");
#endif
}

// s_barrier alone orders no memory. Naming LDS keeps the fences from draining global loads too.
#if __clang_major__ >= 19
#define KDX_FENCE(order, scope) __builtin_amdgcn_fence(order, scope, "local")
#else
#define KDX_FENCE(order, scope) __builtin_amdgcn_fence(order, scope)
#endif
KDX_DEVICE void block_barrier() {
  KDX_FENCE(__ATOMIC_RELEASE, "workgroup");
  await_shared_accesses();
  __builtin_amdgcn_s_barrier();
  KDX_FENCE(__ATOMIC_ACQUIRE, "workgroup");
}

// Waits until this wave's direct loads are in shared memory: vmcnt(0), in CDNA's encoding.
KDX_DEVICE void await_direct_loads() { __builtin_amdgcn_s_waitcnt(0x0f70); }

// Four of the eight bytes of two words, the first lowest.
template <u32 k0, u32 k1, u32 k2, u32 k3>
KDX_DEVICE u32 pick_bytes(u32 low, u32 high) {
  return __builtin_amdgcn_perm(high, low, k0 | k1 << 8 | k2 << 16 | k3 << 24);
}

// Four of those bytes, each by the low three bits of a nibble of that half of `nibbles`.
template <int kHalf>
KDX_DEVICE u32 look_up_nibbles(u32 low, u32 high, u32 nibbles) {
  constexpr u32 kByte = 2 * kHalf;
  const u32 bytes = pick_bytes<kByte, kByte + 4, kByte + 1, kByte + 5>(nibbles, nibbles >> 4);
  return __builtin_amdgcn_perm(high, low, bytes & 0x07070707);
}

// One instruction takes one literal at most, so the compiler makes two of this unless it is told.
KDX_DEVICE u32 and_or(u32 word, u32 mask, u32 bits) { return (word & mask) | concealed(bits); }

// The value of the lane whose index differs from this one's by `mask`.
KDX_DEVICE float shuffle_xor(float value, int mask) {
  const int source = (thread_index() % kWaveSize) ^ mask;
  return bit_cast<float>(__builtin_amdgcn_ds_bpermute(source * 4, bit_cast<int>(value)));
}

// Kernels on a HIP stream never overlap, so there is nothing to wait for.
KDX_DEVICE void await_earlier_kernels() {}
KDX_DEVICE void start_later_kernels() {}

template <int kPriority>
KDX_DEVICE void set_priority() {
  __builtin_amdgcn_s_setprio(kPriority);
}

enum class Unit { kMatrix = 0x8, kGlobalLoad = 0x20, kSharedLoad = 0x100, kSharedStore = 0x200 };

// Asks the scheduler to place kCount instructions of that unit next.
template <Unit kUnit, int kCount>
KDX_DEVICE void schedule() {
#ifdef KDX_CDNA
  if constexpr (kCount > 0) __builtin_amdgcn_sched_group_barrier(int(kUnit), kCount, 0);
#endif
}
// Nothing is scheduled across this point.
KDX_DEVICE void schedule_boundary() { __builtin_amdgcn_sched_barrier(0); }

// Holds a value whole in CDNA's accumulation registers at this point. Left to itself, clang spreads
// a large tile's sums over both register files, and moves them about inside the main loop.
template <class Sums>
KDX_DEVICE void hold_in_accumulators(Sums& sums) {
#if defined(KDX_CDNA) && !defined(KDX_EMULATOR)
  asm volatile("" : "+a"(sums));
#endif
}

// Up to 2 GiB of global memory from one address. A load at or past kOutside, and any load from a
// closed window, gives zeros and touches no memory, which makes masking free.
class Window {
 public:
  static constexpr u32 kOutside = 0x80000000;

  KDX_DEVICE Window(const void* base, bool open) : descriptor_(describe(base, open ? kReach : 0)) {}

  // What is never read again takes non-temporal loads, and so leaves the caches to the rest.
  enum class Reuse { kOften, kNever };

  template <class T, int N, Reuse kReuse = Reuse::kOften>
  KDX_DEVICE Pack<T, N> load(u32 offset) const {
    using Result = Pack<T, N>;
    if constexpr (Result::kBytes == 16) {
      return bit_cast<Result>(
          buffer_load_b128(descriptor_, offset, 0, kReuse == Reuse::kNever ? kNonTemporal : 0));
    } else if constexpr (Result::kBytes == 8) {
      return bit_cast<Result>(buffer_load_b64(descriptor_, offset, 0, 0));
    } else if constexpr (Result::kBytes == 4) {
      return {buffer_load_b32(descriptor_, offset, 0, 0)};
    } else {
      return {buffer_load_b16(descriptor_, offset, 0, 0)};
    }
  }

  // Only the first `bytes` bytes: loads past them give zeros, and stores past them are dropped.
  static KDX_DEVICE Window of_bytes(const void* base, u32 bytes) {
    Window window(base, false);
    window.descriptor_ = describe(base, bytes);
    return window;
  }

  template <class T, int N>
  KDX_DEVICE void store(u32 offset, Pack<T, N> pack) const {
    if constexpr (pack.kBytes > 16) {
      store(offset, pack.template part<N / 2>(0));
      store(offset + pack.kBytes / 2, pack.template part<N / 2>(1));
    } else if constexpr (pack.kBytes == 16) {
#ifdef KDX_CDNA5
      // AITER's opus.hpp reports that clang 22 may move a part of it past the check of bounds.
      offset = opaque(offset);
#endif
      buffer_store_b128(bit_cast<Words4>(pack), descriptor_, offset, 0, 0);
    } else if constexpr (pack.kBytes == 8) {
      buffer_store_b64(bit_cast<Words2>(pack), descriptor_, offset, 0, 0);
    } else {
      static_assert(pack.kBytes == 4);
      buffer_store_b32(pack.words[0], descriptor_, offset, 0, 0);
    }
  }

  // gfx950: starts to copy 16 bytes a lane to consecutive places from `shared`, which the whole
  // wave must agree on. Any time before await_direct_loads returns, they may or may not be there.
  KDX_DEVICE void load_directly(u32 offset, char* shared) const {
    buffer_load_lds(descriptor_, (KDX_LDS char*)shared, 16, offset, 0, 0, 0);
  }

 private:
#ifdef KDX_CDNA5
  // With its low 7 bits clear, opening and closing a window changes one word.
  static constexpr u32 kReach = kOutside;

  // 57 bits of address, and then 45 of size. The stride and the flags are 0.
  static KDX_DEVICE Words4 describe(const void* base, u32 bytes) {
    const u64 address = reinterpret_cast<u64>(base);
    return {u32(address), u32(address >> 32) | bytes << 25, bytes >> 7, 0};
  }
#else
  static constexpr u32 kReach = kOutside - 1;

  static KDX_DEVICE Words4 describe(const void* base, u32 bytes) {
#ifdef KDX_CDNA
    constexpr u32 kRawBuffer = 0x00020000;
#else
    constexpr u32 kRawBuffer = 0x31004000;
#endif
    // An address has 48 bits, which leaves 0 in the field above it, the stride.
    const u64 address = reinterpret_cast<u64>(base);
    return {u32(address), u32(address >> 32), bytes, kRawBuffer};
  }
#endif

  // gfx12's temporal hint; before it, the bit that is called slc or nt.
#if KDX_RDNA >= 4 || KDX_CDNA5
  static constexpr int kNonTemporal = 1;
#else
  static constexpr int kNonTemporal = 2;
#endif

  Words4 descriptor_;
};

KDX_DEVICE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
KDX_DEVICE float fast_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
KDX_DEVICE float fast_rsqrt(float x) { return __builtin_amdgcn_rsqf(x); }
KDX_DEVICE float square_root(float x) { return __builtin_sqrtf(x); }
KDX_DEVICE float fused_multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

// Saturates, and gives 0 for NaN.
KDX_DEVICE int round_to_int(float x) {
  if (x >= 2147483648.0f) return 0x7fffffff;
  return x != x ? 0 : int(__builtin_rintf(most(x, -2147483648.0f)));
}

KDX_DEVICE int double_to_int(double x) {
  return x != x ? 0 : int(__builtin_rint(least(most(x, -2147483648.0), 2147483647.0)));
}

#ifdef KDX_EMULATOR
KDX_DEVICE float f16_to_float(f16 x) { return decode(x); }
KDX_DEVICE f16 float_to_f16(float x) { return encode_f16(x); }
#else
KDX_DEVICE float f16_to_float(f16 x) { return bit_cast<_Float16>(x); }
KDX_DEVICE f16 float_to_f16(float x) { return bit_cast<f16>(_Float16(x)); }
#endif

// a * b + c for the two 16-bit floats in each word.
template <class T>
constexpr bool kHasPairFma = kSame<T, f16>;
template <class T>
KDX_DEVICE u32 pair_fma(u32 a, u32 b, u32 c) {
#ifdef KDX_EMULATOR
  const auto half = [&](int at) {
    const auto of = [&](u32 word) { return decode(f16{u16(word >> at)}); };
    return u32(encode_f16(of(a) * of(b) + of(c)).bits) << at;
  };
  return half(0) | half(16);
#else
  using Pair = Vector<_Float16, 2>;
  return bit_cast<u32>(
      __builtin_elementwise_fma(bit_cast<Pair>(a), bit_cast<Pair>(b), bit_cast<Pair>(c)));
#endif
}

#if (KDX_CDNA >= 4 || KDX_CDNA5) && !defined(KDX_EMULATOR)
KDX_DEVICE bf16 float_to_bf16(float x) { return bit_cast<bf16>(__bf16(x)); }
KDX_DEVICE u32 narrow_word(bf16, const float* x) {
  return bit_cast<u32>(__builtin_convertvector(Vector<float, 2>{x[0], x[1]}, Vector<__bf16, 2>));
}
#else
#define KDX_SOFTWARE_BF16
KDX_DEVICE bf16 float_to_bf16(float x) { return encode_bf16(x); }
KDX_DEVICE u32 narrow_word(bf16, const float* x) {
  return pick_bytes<2, 3, 6, 7>(round_to_bf16(x[0]), round_to_bf16(x[1]));
}
#endif

// NativeFp8 is the 8-bit float that the hardware converts.
#if KDX_CDNA >= 3 || KDX_RDNA >= 4 || KDX_CDNA5
#if KDX_CDNA == 3
using NativeFp8 = fp8_fnuz;
#else
using NativeFp8 = fp8;
#endif
KDX_DEVICE u32 narrow_word(NativeFp8, const float* x) {
  constexpr float kLargest = kSame<NativeFp8, fp8> ? 448 : 240;
  // The instruction rounds to nearest even, but makes NaN of what is too large. And v_med3_f32,
  // which clamps, would make a number of a NaN.
  const auto clamped = [&](int i) {
    return x[i] != x[i] ? x[i] : __builtin_amdgcn_fmed3f(x[i], -kLargest, kLargest);
  };
  const float first = clamped(0);
  // Each fills half of a register. Starting from a dead value saves clearing one.
  const int low = __builtin_amdgcn_cvt_pk_fp8_f32(first, clamped(1), bit_cast<int>(first), false);
  return __builtin_amdgcn_cvt_pk_fp8_f32(clamped(2), clamped(3), low, true);
}
KDX_DEVICE float widen_native(NativeFp8 x) { return __builtin_amdgcn_cvt_f32_fp8(x.bits, 0); }
#else
using NativeFp8 = void;
#endif

// Whether narrow_word converts that type, a whole word at once.
template <class T>
constexpr bool kNarrowsByWord = kSame<T, bf16> || kSame<T, NativeFp8>;

}  // namespace kdx
