// Exchanges within each group of kLanes neighbouring lanes, where kLanes is a power of two. Every
// lane of the wave must take part. A value is a float or a 32-bit integer.
#pragma once

#include "tile/types.h"

namespace kdx {

#ifdef __CUDA_ARCH__

// The value of the group's first lane.
template <int kLanes, class T>
KDX_DEVICE T first_lane(T value) {
  return kLanes == 1 ? value : __shfl_sync(~0u, value, 0, kLanes);
}

// Combines the group's values. If `combine` is commutative, every lane gets the same bits.
template <int kLanes, class T, class Combine>
KDX_DEVICE T reduce_lanes(T value, Combine combine) {
#pragma unroll
  for (int mask = kLanes / 2; mask > 0; mask /= 2)
    value = combine(value, __shfl_xor_sync(~0u, value, mask));
  return value;
}

#else

// DPP (data-parallel primitives) lets an instruction read its operand from another lane, with no
// trip through LDS. These are its controls. A DPP row is 16 lanes.
enum class Dpp {
  kQuadFirst = 0x00,
  kPairFirst = 0xa0,
  kSwapNeighbours = 0xb1,
  kSwapPairs = 0x4e,
  kRowMirror = 0x140,
  kRowHalfMirror = 0x141,
  // CDNA only: lane 15 of each row to the next row, and lane 31 to rows 2 and 3.
  kRowBroadcast15 = 0x142,
  kRowBroadcast31 = 0x143,
};

template <Dpp kControl, class T>
KDX_DEVICE T dpp(T value) {
  return bit_cast<T>(
      __builtin_amdgcn_update_dpp(0, bit_cast<int>(value), int(kControl), 0xf, 0xf, true));
}

// The value of one `lane`, in a scalar register.
template <class T>
KDX_DEVICE T read_lane(T value, int lane) {
  return bit_cast<T>(__builtin_amdgcn_readlane(bit_cast<int>(value), lane));
}

// The value of the wave's lane `source`, which each lane chooses for itself.
template <class T>
KDX_DEVICE T shuffle(T value, int source) {
  return bit_cast<T>(__builtin_amdgcn_ds_bpermute(source * 4, bit_cast<int>(value)));
}

template <int kLanes, class T>
KDX_DEVICE T first_lane(T value) {
  if constexpr (kLanes == 1) {
    return value;
  } else if constexpr (kLanes <= 4) {
    return dpp<kLanes == 2 ? Dpp::kPairFirst : Dpp::kQuadFirst>(value);
  } else if constexpr (kLanes == kWaveSize) {
    return read_lane(value, 0);
  } else {
    return shuffle(value, thread_index() % kWaveSize / kLanes * kLanes);
  }
}

template <int kLanes, class T, class Combine>
KDX_DEVICE T reduce_lanes(T value, Combine combine) {
  if constexpr (kLanes >= 2) value = combine(value, dpp<Dpp::kSwapNeighbours>(value));
  if constexpr (kLanes >= 4) value = combine(value, dpp<Dpp::kSwapPairs>(value));
  if constexpr (kLanes >= 8) value = combine(value, dpp<Dpp::kRowHalfMirror>(value));
  if constexpr (kLanes >= 16) value = combine(value, dpp<Dpp::kRowMirror>(value));
  if constexpr (kLanes == 64) {
    // The total gathers in the last row. What the other rows then hold is not used.
    value = combine(value, dpp<Dpp::kRowBroadcast15>(value));
    value = combine(value, dpp<Dpp::kRowBroadcast31>(value));
    return read_lane(value, 63);
  } else if constexpr (kLanes == 32 && kWaveSize == 32) {
    return combine(read_lane(value, 0), read_lane(value, 16));
  } else if constexpr (kLanes == 32) {
    return combine(value, bit_cast<T>(shuffle_xor(bit_cast<float>(value), 16)));
  } else {
    return value;
  }
}

#endif

template <int kLanes>
KDX_DEVICE float sum_lanes(float value) {
  return reduce_lanes<kLanes>(value, [](float a, float b) { return a + b; });
}

}  // namespace kdx
