// One interface over every wave-wide matrix instruction.
//
// A lane holds kLaneK consecutive K of one line of B, and of kLinesA lines of A, starting at
// k_group(lane) * kLaneK. Where the hardware numbers those K differently it does so for A and B
// alike, so the product is the same. Element i of a lane's Sum is C[row(lane, i), column(lane, i)].
// Each kSumRun of those are neighbours in a row.
//
// Where a lane's sums lie in few rows, the instruction also says how many (kLaneRows), and which
// bits of a lane's number vary among the lanes that share a row (kRowLaneBits).
#pragma once

#include "tile/pack.h"

namespace kdx {

template <class T>
using SumOf = Choose<kSame<T, int8>, int32, f32>;

// f32 on targets with no exact matrix instruction: a lane for each element of a 4 x 8 tile.
template <class T, int M, int N, int K>
struct Fma {
  static constexpr int kM = M, kN = N, kK = K, kSumRun = 1, kLaneRows = 1, kRowLaneBits = N - 1;
  static constexpr int kLaneK = 1, kLinesA = 1, kSums = 1;
  using Operand = Pack<f32, 1>;
  using Sum = Vector<f32, 1>;

  static KDX_DEVICE int k_group(int) { return 0; }
  static KDX_DEVICE int line_a(int lane, int) { return lane / N; }
  static KDX_DEVICE int line_b(int lane) { return lane % N; }
  static KDX_DEVICE constexpr int row(int lane, int) { return lane / N; }
  static KDX_DEVICE constexpr int column(int lane, int) { return lane % N; }

  static KDX_DEVICE void multiply(const Operand* a, Operand b, Sum& c) {
    c[0] = fused_multiply_add(a->get(0), b.get(0), c[0]);
  }
};

// MFMA and WMMA give a lane part of one column, in runs of kColumnRun. With A and B swapped they
// compute the transpose, so a lane has part of one row: one row scale, and vectors to store.
template <class Mma>
struct SwapAB : Mma {
  static constexpr int kSumRun = Mma::kColumnRun, kLaneRows = 1, kRowLaneBits = kWaveSize - Mma::kM;

  static KDX_DEVICE constexpr int row(int lane, int i) { return Mma::column(lane, i); }
  static KDX_DEVICE constexpr int column(int lane, int i) { return Mma::row(lane, i); }
  static KDX_DEVICE void multiply(const typename Mma::Operand* a, typename Mma::Operand b,
                                  typename Mma::Sum& c) {
    Mma::multiply(&b, *a, c);
  }
};

#ifdef KDX_CDNA

#define KDX_MFMA(instruction, ...)                                                                \
  c = __builtin_amdgcn_mfma_##instruction(bit_cast<__VA_ARGS__>(*a), bit_cast<__VA_ARGS__>(b), c, \
                                          0, 0, 0)
// Each instruction has a 32 x 32 form and a 16 x 16 form of twice the depth.
#define KDX_MFMA_PAIR(large, small, ...) \
  if constexpr (M == 32) {               \
    KDX_MFMA(large, __VA_ARGS__);        \
  } else {                               \
    KDX_MFMA(small, __VA_ARGS__);        \
  }

// How gfx950's f8f6f4 instructions name an operand's type.
template <class T>
constexpr int kMfmaFormat = kSame<T, fp4> ? 4 : kSame<T, bf8>;

template <class T, int M, int N, int K>
struct Mfma {
  static constexpr int kM = M, kN = N, kK = K, kSumRun = 1, kColumnRun = 4;
  static constexpr int kLaneK = K * M / 64, kLinesA = 1, kSums = M * N / 64;
  using Operand = Pack<T, kLaneK>;
  using Sum = Vector<SumOf<T>, kSums>;

  static KDX_DEVICE int k_group(int lane) { return lane / M; }
  static KDX_DEVICE int line_a(int lane, int) { return lane % M; }
  static KDX_DEVICE int line_b(int lane) { return lane % N; }
  static KDX_DEVICE constexpr int row(int lane, int i) { return i / 4 * 8 + lane / M * 4 + i % 4; }
  static KDX_DEVICE constexpr int column(int lane, int) { return lane % N; }

  static KDX_DEVICE void multiply(const Operand* a, Operand b, Sum& c) {
    if constexpr (kSame<T, f32>) {
      KDX_MFMA_PAIR(f32_32x32x2f32, f32_16x16x4f32, float);
    } else if constexpr (kSame<T, f16> && kLaneK == 4) {
      KDX_MFMA_PAIR(f32_32x32x8f16, f32_16x16x16f16, Vector<_Float16, 4>);
    } else if constexpr (kSame<T, bf16> && kLaneK == 4) {
      KDX_MFMA_PAIR(f32_32x32x8bf16_1k, f32_16x16x16bf16_1k, Vector<short, 4>);
    } else if constexpr (kSame<T, int8> && kLaneK == 4) {
      KDX_MFMA_PAIR(i32_32x32x8i8, i32_16x16x16i8, int);
    } else if constexpr (kSame<T, int8> && kLaneK == 8) {
      KDX_MFMA_PAIR(i32_32x32x16_i8, i32_16x16x32_i8, long);
    } else if constexpr ((kSame<T, fp8> || kSame<T, fp8_fnuz>) && kLaneK == 8) {
      KDX_MFMA_PAIR(f32_32x32x16_fp8_fp8, f32_16x16x32_fp8_fp8, long);
    } else if constexpr ((kSame<T, bf8> || kSame<T, bf8_fnuz>) && kLaneK == 8) {
      KDX_MFMA_PAIR(f32_32x32x16_bf8_bf8, f32_16x16x32_bf8_bf8, long);
#if KDX_CDNA >= 4
    } else if constexpr (kSame<T, f16>) {
      KDX_MFMA_PAIR(f32_32x32x16_f16, f32_16x16x32_f16, Vector<_Float16, 8>);
    } else if constexpr (kSame<T, bf16>) {
      KDX_MFMA_PAIR(f32_32x32x16_bf16, f32_16x16x32_bf16, Vector<__bf16, 8>);
    } else if constexpr (kSame<T, int8>) {
      KDX_MFMA_PAIR(i32_32x32x32_i8, i32_16x16x64_i8, Vector<int, 4>);
    } else if constexpr (kSame<T, fp8> || kSame<T, bf8>) {
      // With constant scales of 0, the compiler emits the form that has none.
      constexpr int kFormat = kMfmaFormat<T>;
      const auto x = bit_cast<Vector<int, 8>>(*a), y = bit_cast<Vector<int, 8>>(b);
      if constexpr (M == 32) {
        c = __builtin_amdgcn_mfma_scale_f32_32x32x64_f8f6f4(x, y, c, kFormat, kFormat, 0, 0, 0, 0);
      } else {
        c = __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(x, y, c, kFormat, kFormat, 0, 0, 0, 0);
      }
#endif
    } else {
      static_assert(sizeof(T) == 0, "no such MFMA instruction");
    }
  }
};

#if KDX_CDNA >= 4
// A lane's operand of a scaled instruction. The e8m0 is the low byte of `scale`. Which values it
// has matters here, unlike above: see pipeline/microscaled.h.
template <class T>
struct Microscaled {
  Pack<T, 32> values;
  u32 scale;

  KDX_DEVICE Vector<int, 8> registers() const {
    Vector<int, 8> all = {};
#pragma unroll
    for (int w = 0; w < values.kWords; ++w) all[w] = values.words[w];
    return all;
  }
};

template <int M, class A, class B, class Sum>
KDX_DEVICE void multiply_microscaled(const Microscaled<A>& a, const Microscaled<B>& b, Sum& c) {
  if constexpr (M == 32) {
    c = __builtin_amdgcn_mfma_scale_f32_32x32x64_f8f6f4(
        a.registers(), b.registers(), c, kMfmaFormat<A>, kMfmaFormat<B>, 0, a.scale, 0, b.scale);
  } else {
    c = __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
        a.registers(), b.registers(), c, kMfmaFormat<A>, kMfmaFormat<B>, 0, a.scale, 0, b.scale);
  }
}
#endif

template <class T>
constexpr bool kHasMma = kSame<T, f32> || kSame<T, f16> || kSame<T, bf16> || kSame<T, int8> ||
                         (kSame<T, fp8_fnuz> && KDX_CDNA == 3) || (kSame<T, fp8> && KDX_CDNA >= 4);

template <class T>
KDX_DEVICE constexpr int mfma_depth(int k) {
  const int usual = kBitsOf<T> == 32 ? 4 : kBitsOf<T> == 16 || KDX_CDNA < 3 ? 16 : 32;
  const int deep = kSame<T, fp8> ? 128 : 2 * usual;
  return KDX_CDNA >= 4 && kBitsOf<T> < 32 && k % deep == 0 ? deep : usual;
}
template <class T, int K>
using DeepestMma = SwapAB<Mfma<T, 16, 16, mfma_depth<T>(K)>>;

#elif defined(KDX_RDNA)

// RDNA 3 wants both halves of a wave to hold all 16 of K; RDNA 4 gives each half 8.
template <class T, int M, int N, int K>
struct Wmma {
  static constexpr bool kHalves = KDX_RDNA >= 4;
  static constexpr int kM = M, kN = N, kK = K, kSumRun = 1, kColumnRun = kHalves ? 8 : 1;
  static constexpr int kLaneK = kHalves ? 8 : 16, kLinesA = 1, kSums = 8;
  using Operand = Pack<T, kLaneK>;
  using Sum = Vector<SumOf<T>, kSums>;

  static KDX_DEVICE int k_group(int lane) { return kHalves ? lane / 16 : 0; }
  static KDX_DEVICE int line_a(int lane, int) { return lane % 16; }
  static KDX_DEVICE int line_b(int lane) { return lane % 16; }
  static KDX_DEVICE constexpr int row(int lane, int i) {
    return kHalves ? lane / 16 * 8 + i : i * 2 + lane / 16;
  }
  static KDX_DEVICE constexpr int column(int lane, int) { return lane % 16; }

  static KDX_DEVICE void multiply(const Operand* a, Operand b, Sum& c) {
    using Registers =
        Choose<kSame<T, f16>, Vector<_Float16, kLaneK>,
               Choose<kSame<T, bf16>, Vector<short, kLaneK>, Vector<int, kLaneK / 4>>>;
    const auto x = bit_cast<Registers>(*a), y = bit_cast<Registers>(b);
#if KDX_RDNA >= 4
#define KDX_WMMA(instruction) __builtin_amdgcn_wmma_##instruction##_w32_gfx12
#else
#define KDX_WMMA(instruction) __builtin_amdgcn_wmma_##instruction##_w32
#endif
    if constexpr (kSame<T, f16>) {
      c = KDX_WMMA(f32_16x16x16_f16)(x, y, c);
    } else if constexpr (kSame<T, bf16>) {
      c = KDX_WMMA(f32_16x16x16_bf16)(x, y, c);
    } else if constexpr (kSame<T, int8>) {
      c = KDX_WMMA(i32_16x16x16_iu8)(true, x, true, y, c, false);
    } else if constexpr (kSame<T, bf8>) {
      c = __builtin_amdgcn_wmma_f32_16x16x16_bf8_bf8_w32_gfx12(x, y, c);
    } else {
      c = __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12(x, y, c);
    }
  }
};

template <class T>
constexpr bool kHasMma = kSame<T, f32> || kSame<T, f16> || kSame<T, bf16> || kSame<T, int8> ||
                         (kSame<T, fp8> && KDX_RDNA >= 4);
template <class T, int K>
using DeepestMma = Choose<kSame<T, f32>, Fma<T, 4, 8, 1>, SwapAB<Wmma<T, 16, 16, 16>>>;

#elif defined(KDX_CDNA5)

// As on RDNA 4, but each half of a wave has 32 bytes of K.
template <class T, int M, int N, int K>
struct Wmma {
  static constexpr int kM = M, kN = N, kK = K, kSumRun = 1, kColumnRun = 8;
  static constexpr int kLaneK = K / 2, kLinesA = 1, kSums = 8;
  using Operand = Pack<T, kLaneK>;
  using Sum = Vector<SumOf<T>, kSums>;

  static KDX_DEVICE int k_group(int lane) { return lane / 16; }
  static KDX_DEVICE int line_a(int lane, int) { return lane % 16; }
  static KDX_DEVICE int line_b(int lane) { return lane % 16; }
  static KDX_DEVICE constexpr int row(int lane, int i) { return lane / 16 * 8 + i; }
  static KDX_DEVICE constexpr int column(int lane, int) { return lane % 16; }

  // No operand is negated or marked for reuse, and integers are signed.
  static KDX_DEVICE void multiply(const Operand* a, Operand b, Sum& c) {
    using Registers = Choose<kSame<T, f16>, Vector<_Float16, 16>,
                             Choose<kSame<T, bf16>, Vector<__bf16, 16>, Vector<int, 8>>>;
    const auto x = bit_cast<Registers>(*a), y = bit_cast<Registers>(b);
    if constexpr (kSame<T, f16>) {
      c = __builtin_amdgcn_wmma_f32_16x16x32_f16(false, x, false, y, 0, c, false, false);
    } else if constexpr (kSame<T, bf16>) {
      c = __builtin_amdgcn_wmma_f32_16x16x32_bf16(false, x, false, y, 0, c, false, false);
    } else if constexpr (kSame<T, int8>) {
      c = __builtin_amdgcn_wmma_i32_16x16x64_iu8(true, x, true, y, c, false, false);
    } else if constexpr (kSame<T, bf8>) {
      c = __builtin_amdgcn_wmma_f32_16x16x64_bf8_bf8(x, y, 0, c, false, false);
    } else {
      c = __builtin_amdgcn_wmma_f32_16x16x64_fp8_fp8(x, y, 0, c, false, false);
    }
  }
};

template <class T>
constexpr bool kHasMma =
    kSame<T, f32> || kSame<T, f16> || kSame<T, bf16> || kSame<T, int8> || kSame<T, fp8>;
template <class T, int K>
using DeepestMma =
    Choose<kSame<T, f32>, Fma<T, 4, 8, 1>, SwapAB<Wmma<T, 16, 16, elements_in<T>(64)>>>;

#else

#define KDX_MMA_SYNC(shape_and_types, constraint)                                                  \
  asm("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : constraint(c[0]), constraint(c[1]), constraint(c[2]), constraint(c[3])                     \
      : "r"(a[0].words[0]), "r"(a[1].words[0]), "r"(a[0].words[1]), "r"(a[1].words[1]),            \
        "r"(b.words[0]), "r"(b.words[1]))

template <class T, int M, int N, int K>
struct MmaSync {
  static constexpr int kM = M, kN = N, kK = K, kSumRun = 2, kLaneRows = 2, kRowLaneBits = 3;
  static constexpr int kLaneK = K / 4, kLinesA = 2, kSums = 4;
  using Operand = Pack<T, kLaneK>;
  using Sum = Vector<SumOf<T>, kSums>;

  static KDX_DEVICE int k_group(int lane) { return lane % 4; }
  static KDX_DEVICE int line_a(int lane, int i) { return lane / 4 + i * 8; }
  static KDX_DEVICE int line_b(int lane) { return lane / 4; }
  static KDX_DEVICE constexpr int row(int lane, int i) { return lane / 4 + i / 2 * 8; }
  static KDX_DEVICE constexpr int column(int lane, int i) { return lane % 4 * 2 + i % 2; }

  static KDX_DEVICE void multiply(const Operand* a, Operand b, Sum& sum) {
    // fp8 sums are kept in too few bits to run on, so each is promoted to f32 at once.
    constexpr bool kPromotes = kSame<T, fp8> || kSame<T, bf8>;
    Sum c = kPromotes ? Sum{} : sum;
    if constexpr (kSame<T, f16>) {
      KDX_MMA_SYNC("m16n8k16.row.col.f32.f16.f16.f32", "+f");
    } else if constexpr (kSame<T, bf16>) {
      KDX_MMA_SYNC("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
    } else if constexpr (kSame<T, int8>) {
      KDX_MMA_SYNC("m16n8k32.row.col.s32.s8.s8.s32", "+r");
    } else if constexpr (kSame<T, bf8>) {
      KDX_MMA_SYNC("m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f");
    } else {
      KDX_MMA_SYNC("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
    }
#pragma unroll
    for (int i = 0; i < kSums; ++i) sum[i] = kPromotes ? sum[i] + c[i] : c[i];
  }
};

template <class T>
constexpr bool kHasMma =
    kSame<T, f32> || kSame<T, f16> || kSame<T, bf16> || kSame<T, int8> || kSame<T, fp8>;
template <class T, int K>
using DeepestMma = Choose<kSame<T, f32>, Fma<T, 4, 8, 1>, MmaSync<T, 16, 8, elements_in<T>(32)>>;

#endif

template <class T, int K>
struct NativeMmaOf {
  static_assert(kHasMma<T>, "this target has no matrix instruction for the tile's type");
  using Type = DeepestMma<T, K>;
};

// The target's instruction for T whose sums lie along rows: the deepest that divides K. The depth
// does not change the layout of the sums.
template <class T, int K = 32>
using NativeMma = typename NativeMmaOf<T, K>::Type;

}  // namespace kdx
