// Picks the best of the values that a wave holds. Value i of lane l has the index i * kWaveSize +
// l.
#pragma once

#include "tile/lanes.h"

namespace kdx::routing {

// A rank is an integer that orders as its float does. Beneath every number lie, from the top: NaN,
// what is not in the running, and what has been picked, whose rank is then its place in the result.
constexpr u32 kNan = 0x10001, kExcluded = 0x10000;

KDX_DEVICE u32 rank_of(float x) {
  const u32 bits = bit_cast<u32>(x);
  return x != x ? kNan : bits >> 31 ? ~bits : bits | 0x80000000;
}
// Both kNan and kExcluded give a NaN.
KDX_DEVICE float value_of(u32 rank) {
  return bit_cast<float>(rank >> 31 ? rank & 0x7fffffff : ~rank);
}
KDX_DEVICE bool is_picked(u32 rank) { return rank < kExcluded; }

KDX_DEVICE u32 wave_max(u32 value) {
#ifdef __CUDA_ARCH__
  return __reduce_max_sync(~0u, value);
#else
  return reduce_lanes<kWaveSize>(value, [](u32 a, u32 b) { return most(a, b); });
#endif
}

// Picks `count` of them, best first. Of equal ones the lowest index goes first.
template <int N>
KDX_DEVICE void pick(u32 (&ranks)[N], u32 count) {
  const u32 lane = thread_index() % kWaveSize;
#pragma unroll 1
  for (u32 place = 0; place < count; ++place) {
    u32 best = ranks[0], at = 0;
#pragma unroll
    for (int i = 1; i < N; ++i) {
      if (ranks[i] > best) best = ranks[i], at = i;
    }
    const u32 winner = ~wave_max(best == wave_max(best) ? ~(at * kWaveSize + lane) : 0);
#pragma unroll
    for (int i = 0; i < N; ++i) ranks[i] = i * kWaveSize + lane == winner ? place : ranks[i];
  }
}

// A bit for each of the `kept` groups whose two best sum highest. There are at most 32 `groups`, of
// `size` ranks each, in shared memory. A lane takes a group.
KDX_DEVICE u32 best_groups(const u32* ranks, u32 groups, u32 size, u32 kept) {
  const u32 lane = thread_index() % kWaveSize, group = least(lane, groups - 1);
  // Each starts at another place in its group, and so in another bank.
  u32 first = 0, second = 0, at = group % size;
#pragma unroll 8
  for (u32 i = 0; i < size; ++i) {
    const u32 rank = ranks[group * size + at];
    second = most(second, least(first, rank));
    first = most(first, rank);
    at = at + 1 == size ? 0 : at + 1;
  }
  const float sum = value_of(first) + (size > 1 ? value_of(second) : 0);
  u32 own[1] = {lane < groups ? rank_of(sum) : kExcluded};
  pick(own, kept);
  return reduce_lanes<kWaveSize>(u32(is_picked(own[0])) << group,
                                 [](u32 a, u32 b) { return a | b; });
}

}  // namespace kdx::routing
