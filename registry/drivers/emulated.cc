// The emulator as a device: kernels are host functions, and a launch runs them to the end.
#include "emulator/machine.h"
#include "queue.h"

namespace kdx::driver {

bool open() { return true; }

bool enter(int, intptr_t*) { return true; }

void leave(intptr_t) {}

bool load(const Instance& instance, void** kernels) {
  for (int i = 0; i < kMaxKernels; ++i)
    kernels[i] = reinterpret_cast<void*>(instance.kernels[i].emulated);
  return true;
}

bool launch(void* kernel, const Grid& grid, const void* arguments, void*) {
  const char* fault = kdx_emulate(reinterpret_cast<void (*)(const void*)>(kernel), arguments,
                                  grid.blocks, grid.threads, KDX_WAVE_SIZE);
  return !fault || fail("the emulated kernel failed: %s", fault);
}

bool map_tensor(const BoxedTensor&, TensorMap*) { return fail("AMD devices have no TMA"); }

}  // namespace kdx::driver
