// The NVIDIA platform: the same names as tile/amdgcn.h, in PTX.
#pragma once

#define KDX_DEVICE __device__ __forceinline__
#define KDX_KERNEL(threads) extern "C" __global__ __launch_bounds__(threads, 1) void
// Dynamic, because static shared memory ends at 48 KiB. The launcher passes the size.
#define KDX_SHARED(name, bytes) extern __shared__ __align__(1024) char name[]
#define KDX_ARGUMENTS(Type) const __grid_constant__ Type

#include "tile/types.h"

namespace kdx {

constexpr int kWaveSize = 32, kSharedBanks = 32, kStoreLanes = 8;

template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Vector {
  T elements[N];
  KDX_DEVICE T& operator[](int i) { return elements[i]; }
  KDX_DEVICE T operator[](int i) const { return elements[i]; }
};

template <class To, class From>
KDX_DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

}  // namespace kdx

#include "tile/pack.h"

namespace kdx {

KDX_DEVICE u32 thread_index() { return threadIdx.x; }
KDX_DEVICE u32 block_index() { return blockIdx.x; }
KDX_DEVICE u32 uniform(u32 value) { return __shfl_sync(~0u, value, 0); }

KDX_DEVICE u32 opaque(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

KDX_DEVICE u32 concealed(u32 value) { return value; }

KDX_DEVICE void keep_branch() { asm volatile(""); }

// Not __syncthreads, which asks that all threads reach the same instruction.
KDX_DEVICE void block_barrier() { asm volatile("barrier.sync 0;" ::: "memory"); }

template <u32 k0, u32 k1, u32 k2, u32 k3>
KDX_DEVICE u32 pick_bytes(u32 low, u32 high) {
  return __byte_perm(low, high, k0 | k1 << 4 | k2 << 8 | k3 << 12);
}

template <int kHalf>
KDX_DEVICE u32 look_up_nibbles(u32 low, u32 high, u32 nibbles) {
  u32 bytes;
  asm("prmt.b32 %0, %1, %2, %3;"
      : "=r"(bytes)
      : "r"(low), "r"(high), "r"((nibbles & 0x77777777) >> 16 * kHalf));
  return bytes;
}

KDX_DEVICE u32 and_or(u32 word, u32 mask, u32 bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}

KDX_DEVICE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(~0u, value, mask); }

// Programmatic dependent launch (PDL): a kernel may start while the one before it is still running.
// Each calls this before it touches global memory. It also lets the next kernel start.
KDX_DEVICE void await_earlier_kernels() {
  asm volatile("griddepcontrol.wait;\n griddepcontrol.launch_dependents;" ::: "memory");
}

// Lets the next kernel start sooner still. It waits for this one, and so for those before.
KDX_DEVICE void start_later_kernels() { asm volatile("griddepcontrol.launch_dependents;"); }

// ptxas takes no scheduling hints.
template <int kPriority>
KDX_DEVICE void set_priority() {}
enum class Unit { kMatrix, kGlobalLoad, kSharedLoad, kSharedStore };
template <Unit kUnit, int kCount>
KDX_DEVICE void schedule() {}
KDX_DEVICE void schedule_boundary() {}
template <class Sums>
KDX_DEVICE void hold_in_accumulators(Sums&) {}

class Window {
 public:
  static constexpr u32 kOutside = 0x80000000;

  KDX_DEVICE Window(const void* base, bool open)
      : base_(static_cast<const char*>(base)), limit_(open ? kOutside : 0) {}

  enum class Reuse { kOften, kNever };

  template <class T, int N, Reuse kReuse = Reuse::kOften>
  KDX_DEVICE Pack<T, N> load(u32 offset) const {
    if constexpr (kReuse == Reuse::kNever && Pack<T, N>::kBytes == 16) {
      Pack<T, N> run{};
      asm volatile(
          "{\n .reg .pred inside;\n setp.lt.u32 inside, %5, %6;\n"
          " @inside ld.global.L1::no_allocate.v4.b32 {%0,%1,%2,%3}, [%4];\n}"
          : "+r"(run.words[0]), "+r"(run.words[1]), "+r"(run.words[2]), "+r"(run.words[3])
          : "l"(base_ + offset), "r"(offset), "r"(limit_));
      return run;
    } else {
      return offset < limit_ ? Pack<T, N>::load(base_ + offset) : Pack<T, N>{};
    }
  }

 private:
  const char* base_;
  u32 limit_;
};

KDX_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
KDX_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
KDX_DEVICE float fast_rsqrt(float x) { return rsqrtf(x); }
KDX_DEVICE float square_root(float x) { return sqrtf(x); }
KDX_DEVICE float fused_multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
KDX_DEVICE int round_to_int(float x) { return __float2int_rn(x); }
KDX_DEVICE int double_to_int(double x) { return x != x ? 0 : __double2int_rn(x); }

KDX_DEVICE float f16_to_float(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

template <class T>
constexpr bool kHasPairFma = true;
template <class T>
KDX_DEVICE u32 pair_fma(u32 a, u32 b, u32 c) {
  if constexpr (kSame<T, f16>) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

template <class T>
constexpr bool kNarrowsByWord = sizeof(T) == 2 || kSame<T, fp8> || kSame<T, int8>;

KDX_DEVICE u32 narrow_word(f16, const float* x) {
  u32 word;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(x[0]), "f"(x[1]));
  return word;
}
KDX_DEVICE u32 narrow_word(bf16, const float* x) {
  u32 word;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(x[0]), "f"(x[1]));
  return word;
}
KDX_DEVICE u32 narrow_word(fp8, const float* x) {
  u16 low, high;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(low) : "f"(x[0]), "f"(x[1]));
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(high) : "f"(x[2]), "f"(x[3]));
  return low | u32(high) << 16;
}
KDX_DEVICE u32 narrow_word(int8, const float* x) {
  u32 word;
  asm("cvt.pack.sat.s8.s32.b32 %0, %4, %3, 0;\n cvt.pack.sat.s8.s32.b32 %0, %2, %1, %0;"
      : "=&r"(word)
      : "r"(round_to_int(x[0])), "r"(round_to_int(x[1])), "r"(round_to_int(x[2])),
        "r"(round_to_int(x[3])));
  return word;
}

template <class T>
KDX_DEVICE T narrow_one(float x) {
  const float word[4] = {x};
  return {Unsigned<sizeof(T)>(narrow_word(T{}, word))};
}
KDX_DEVICE f16 float_to_f16(float x) { return narrow_one<f16>(x); }
KDX_DEVICE bf16 float_to_bf16(float x) { return narrow_one<bf16>(x); }

}  // namespace kdx
