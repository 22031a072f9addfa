// Finds HIP's runtime, for the driver and for the probe. Python loads one before these run
// (kerndex/dispatch/hip_runtime.py), and relies on their taking it.
#pragma once

#include <stdlib.h>

#include "drivers/shared_object.h"

namespace kdx {

inline void* open_hip() {
  const char* rocm = getenv("ROCM_PATH");
  return open_shared_object({"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6"},
                            rocm && *rocm ? rocm : "/opt/rocm");
}

}  // namespace kdx
