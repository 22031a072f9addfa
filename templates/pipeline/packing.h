// What a kernel is told of packed weights at run time. kerndex/pipeline/packing.py has their
// layout.
#pragma once

#include "tile/types.h"

namespace kdx::pipeline {

struct Packing {
  // k >> group_shift is k's group. `spread` is how many rows take turns, 16 bytes at a time.
  u32 group_shift, spread;

  static inline Packing of(i64 group_size, bool shuffled) {
    return {group_size ? u32(__builtin_ctzl(group_size)) : 31, shuffled ? 16u : 1u};
  }
};

}  // namespace kdx::pipeline
