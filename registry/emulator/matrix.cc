// MFMA and WMMA, by the lane layouts that AMD's Matrix Instruction Calculator gives. It lacks the
// deeper instructions of gfx950; Composable Kernel's xdlops_gemm.hpp describes those as the
// older ones with more consecutive K in each lane, which the MFMA rule below then covers. The
// f8f6f4 instructions differ, and follow its test/mx_mfma_op/mx_mfma_op.hpp. gfx1250's follow
// its WmmaTraitsBase.
#include <string.h>

#include "emulator/machine.h"
#include "tile/types.h"

namespace kdx {
template <class To, class From>
To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}
}  // namespace kdx

#include "tile/minifloat.h"

namespace kdx {
namespace {

enum class Family { kMfma, kWmma11, kWmma12, kWmma125 };

#if KDX_CDNA == 2
constexpr bool kIsCdna2 = true;
#else
constexpr bool kIsCdna2 = false;
#endif

template <class T>
constexpr float kLeastNormal = 0x1p-126f;
template <>
constexpr float kLeastNormal<f16> = 0x1p-14f;

float number(f32 x) { return x; }
int32 number(int8 x) { return x; }
template <class T>
float number(T x) {
  return decode(x);
}

template <Family kFamily, class T, int M, int K>
struct Instruction {
  using Sum = decltype(number(T{}));
  static constexpr int kLanes = kFamily == Family::kMfma ? 64 : 32;
  static constexpr int kInputs = kFamily == Family::kWmma11 ? K : M * K / kLanes;
  static constexpr int kSums = M * M / kLanes;
  // MIOpen's "MI200 MFMA behavior specifics": these flush subnormal inputs and outputs to zero.
  static constexpr bool kFlushes = kIsCdna2 && sizeof(T) == 2;

  static Sum operand(const void* elements, int i) {
    return flushed(number(static_cast<const T*>(elements)[i]), kLeastNormal<T>);
  }
  static Sum flushed(Sum x, float least_normal = kLeastNormal<f32>) {
    if constexpr (kFlushes) return __builtin_fabsf(x) < least_normal ? x * 0 : x;
    return x;
  }

  // Element i of a lane's A is A[lane % M, k_of(lane, i)], and likewise for B transposed.
  static int k_of(int lane, int i) {
    if (kFamily == Family::kWmma11) return i;
    if (kFamily == Family::kWmma125) return i / 8 * 16 + lane / M * 8 + i % 8;
    if (kFamily == Family::kWmma12 && sizeof(T) == 2) return i / 4 * 8 + lane / M * 4 + i % 4;
    return lane / M * kInputs + i;
  }
  // Element i of a lane's result is D[row_of(lane, i), lane % M].
  static int row_of(int lane, int i) {
    if (kFamily == Family::kWmma11) return i * 2 + lane / M;
    if (kFamily != Family::kMfma) return lane / M * 8 + i;
    return (i / 4 * (kLanes / M) + lane / M) * 4 + i % 4;
  }

  static const char* run(const kdx_lane_operands* lanes) {
    Sum a[M][K], b[K][M], d[M][M];
    for (int lane = 0; lane < kLanes; ++lane) {
      const kdx_lane_operands &mine = lanes[lane], &twin = lanes[lane % M];
      if (kFamily == Family::kWmma11 &&
          (memcmp(mine.a, twin.a, K * sizeof(T)) || memcmp(mine.b, twin.b, K * sizeof(T)))) {
        return "the two halves of a wave gave WMMA different operands";
      }
      for (int i = 0; i < kInputs; ++i) {
        a[lane % M][k_of(lane, i)] = operand(mine.a, i);
        b[k_of(lane, i)][lane % M] = operand(mine.b, i);
      }
      for (int i = 0; i < kSums; ++i)
        d[row_of(lane, i)][lane % M] = flushed(static_cast<const Sum*>(mine.result)[i]);
    }
    for (int row = 0; row < M; ++row) {
      for (int k = 0; k < K; ++k) {
        for (int column = 0; column < M; ++column) d[row][column] += a[row][k] * b[k][column];
      }
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < kSums; ++i)
        static_cast<Sum*>(lanes[lane].result)[i] = flushed(d[row_of(lane, i)][lane % M]);
    }
    return nullptr;
  }
};

// An operand of an f8f6f4 instruction, with its scales applied. Lane l has line l % M, and with
// g = l / M the scale of the g-th 32 of K. Of E2M1 it has those 32. Of an 8-bit format it has the
// g-th 16 of each half of K.
template <int M, int K>
bool read_scaled(const kdx_lane_operands* lanes, const void* kdx_lane_operands::* which,
                 double (&lines)[M][K]) {
  const auto of = [&](int lane) {
    return static_cast<const kdx_scaled_operand*>(lanes[lane].*which);
  };
  for (int lane = 0; lane < 64; ++lane) {
    const kdx_scaled_operand& own = *of(lane);
    if (own.format > 1 && own.format != 4) return false;
    for (int i = 0, g = lane / M; i < 32; ++i) {
      constexpr float kE2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
      const u32 nibble = own.bytes[i / 2] >> i % 2 * 4;
      const float value = own.format == 0   ? decode(fp8{own.bytes[i]})
                          : own.format == 1 ? decode(bf8{own.bytes[i]})
                                            : with_sign(kE2m1[nibble % 8], nibble / 8 % 2);
      const int k = own.format == 4 ? 32 * g + i : i / 16 * K / 2 + 16 * g + i % 16;
      const u64 scale = of(k / 32 * M + lane % M)->scale;
      const double power = scale == 255 ? __builtin_nan("") : bit_cast<double>((scale + 896) << 52);
      lines[lane % M][k] = value * power;
    }
  }
  return true;
}

template <int M, int K>
const char* run_scaled(const kdx_lane_operands* lanes) {
  double a[M][K], b[M][K];
  if (!read_scaled(lanes, &kdx_lane_operands::a, a) ||
      !read_scaled(lanes, &kdx_lane_operands::b, b))
    return "the emulator lacks the 6-bit formats";
  for (int lane = 0; lane < 64; ++lane) {
    for (int i = 0; i < M * M / 64; ++i) {
      const int row = Instruction<Family::kMfma, fp8, M, K>::row_of(lane, i);
      float& sum = static_cast<float*>(lanes[lane].result)[i];
      double whole = sum;
      for (int k = 0; k < K; ++k) whole += a[row][k] * b[lane % M][k];
      sum = whole;
    }
  }
  return nullptr;
}

template <class T, int M, int K>
constexpr auto kMfma = Instruction<Family::kMfma, T, M, K>::run;
template <class T>
constexpr auto kWmma11 = Instruction<Family::kWmma11, T, 16, 16>::run;
template <class T>
constexpr auto kWmma12 = Instruction<Family::kWmma12, T, 16, 16>::run;
template <class T>
constexpr auto kWmma125 = Instruction<Family::kWmma125, T, 16, 64 / sizeof(T)>::run;

// The same instruction reads fnuz on gfx942, and OCP from gfx950 on.
#if KDX_CDNA == 3
using MfmaFp8 = fp8_fnuz;
using MfmaBf8 = bf8_fnuz;
#else
using MfmaFp8 = fp8;
using MfmaBf8 = bf8;
#endif

constexpr struct {
  const char* name;
  const char* (*run)(const kdx_lane_operands*);
} kInstructions[] = {
#ifdef KDX_CDNA
    {"mfma_f32_32x32x8f16", kMfma<f16, 32, 8>},
    {"mfma_f32_16x16x16f16", kMfma<f16, 16, 16>},
    {"mfma_f32_32x32x8bf16_1k", kMfma<bf16, 32, 8>},
    {"mfma_f32_16x16x16bf16_1k", kMfma<bf16, 16, 16>},
    {"mfma_f32_32x32x2f32", kMfma<f32, 32, 2>},
    {"mfma_f32_16x16x4f32", kMfma<f32, 16, 4>},
    {"mfma_i32_32x32x8i8", kMfma<int8, 32, 8>},
    {"mfma_i32_16x16x16i8", kMfma<int8, 16, 16>},
    {"mfma_i32_32x32x16_i8", kMfma<int8, 32, 16>},
    {"mfma_i32_16x16x32_i8", kMfma<int8, 16, 32>},
    {"mfma_f32_32x32x16_fp8_fp8", kMfma<MfmaFp8, 32, 16>},
    {"mfma_f32_16x16x32_fp8_fp8", kMfma<MfmaFp8, 16, 32>},
    {"mfma_f32_32x32x16_bf8_bf8", kMfma<MfmaBf8, 32, 16>},
    {"mfma_f32_16x16x32_bf8_bf8", kMfma<MfmaBf8, 16, 32>},
    {"mfma_f32_32x32x16_f16", kMfma<f16, 32, 16>},
    {"mfma_f32_16x16x32_f16", kMfma<f16, 16, 32>},
    {"mfma_f32_32x32x16_bf16", kMfma<bf16, 32, 16>},
    {"mfma_f32_16x16x32_bf16", kMfma<bf16, 16, 32>},
    {"mfma_i32_32x32x32_i8", kMfma<int8, 32, 32>},
    {"mfma_i32_16x16x64_i8", kMfma<int8, 16, 64>},
    {"mfma_scale_f32_32x32x64_f8f6f4", run_scaled<32, 64>},
    {"mfma_scale_f32_16x16x128_f8f6f4", run_scaled<16, 128>},
#elif defined(KDX_CDNA5)
    {"wmma_f32_16x16x32_f16", kWmma125<f16>},     {"wmma_f32_16x16x32_bf16", kWmma125<bf16>},
    {"wmma_i32_16x16x64_iu8", kWmma125<int8>},    {"wmma_f32_16x16x64_fp8_fp8", kWmma125<fp8>},
    {"wmma_f32_16x16x64_bf8_bf8", kWmma125<bf8>},
#else
    {"wmma_f32_16x16x16_f16_w32", kWmma11<f16>},
    {"wmma_f32_16x16x16_bf16_w32", kWmma11<bf16>},
    {"wmma_i32_16x16x16_iu8_w32", kWmma11<int8>},
    {"wmma_f32_16x16x16_f16_w32_gfx12", kWmma12<f16>},
    {"wmma_f32_16x16x16_bf16_w32_gfx12", kWmma12<bf16>},
    {"wmma_i32_16x16x16_iu8_w32_gfx12", kWmma12<int8>},
    {"wmma_f32_16x16x16_fp8_fp8_w32_gfx12", kWmma12<fp8>},
    {"wmma_f32_16x16x16_bf8_bf8_w32_gfx12", kWmma12<bf8>},
#endif
};

}  // namespace
}  // namespace kdx

const char* kdx_emulate_matrix(const char* name, const kdx_lane_operands* lanes) {
  for (const auto& instruction : kdx::kInstructions) {
    if (strcmp(instruction.name, name) == 0) return instruction.run(lanes);
  }
  return "this target has no such matrix instruction";
}
