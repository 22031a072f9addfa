// The driver's opaque description of a tensor for Hopper's copy engine (TMA).
#pragma once

namespace kdx {

struct alignas(128) TensorMap {
  unsigned long opaque[16];
};

}  // namespace kdx
