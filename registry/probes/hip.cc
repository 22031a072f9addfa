#include <stdio.h>
#include <string.h>

#include "drivers/hip_runtime.h"
#include "probes/probe.h"

bool kdx::probe(int ordinal, Device* device) {
  // hipDeviceProp_t of ROCm 6, whose layout the suffix of the function's name fixes.
  struct alignas(8) {
    char before[388];
    int multiProcessorCount;
    char between[768], gcnArchName[256], after[56];
  } properties{};
  int (*get)(void*, int), (*take_error)();
  void* driver = open_hip();
  if (!driver || !bind(driver, "hipGetDevicePropertiesR0600", get) ||
      !bind(driver, "hipGetLastError", take_error))
    return false;
  if (get(&properties, ordinal)) {
    take_error();
    return fail("there is no AMD GPU %d", ordinal);
  }
  const char* name = properties.gcnArchName;
  snprintf(device->target, sizeof device->target, "%.*s", int(strcspn(name, ":")), name);
  device->compute_units = properties.multiProcessorCount;
  return true;
}
