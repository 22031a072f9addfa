// AMD devices, through HIP's module API.
#include <elf.h>

#include "drivers/hip_runtime.h"

namespace kdx::driver {
namespace {

const char* (*hipGetErrorString)(int);
int (*hipGetLastError)();
int (*hipGetDevice)(int*);
int (*hipSetDevice)(int);
int (*hipThreadExchangeStreamCaptureMode)(int*);
int (*hipModuleLoadData)(void** module, const void* image);
int (*hipModuleUnload)(void* module);
int (*hipModuleGetFunction)(void** function, void* module, const char* name);
int (*hipModuleLaunchKernel)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                             unsigned block_x, unsigned block_y, unsigned block_z,
                             unsigned dynamic_shared_bytes, void* stream, void** parameters,
                             void** extra);

constexpr int kCaptureModeRelaxed = 2;
constexpr intptr_t kUnchanged = -1;

bool succeeded(int error, const char* call) {
  if (error == 0) return true;
  // HIP keeps a failure until it is asked for, and PyTorch would take it for its next launch's.
  hipGetLastError();
  return fail("%s failed: %s", call, hipGetErrorString(error));
}

// ROCm 6 looks an image's address up in /proc/self/maps, and fails unless it can open the file that
// is mapped there: not if its path has a space, or it was deleted. The heap belongs to no file.
void* copy_to_heap(const char* code_object) {
  Elf64_Ehdr header;
  memcpy(&header, code_object, sizeof header);
  // The linker puts the section table last.
  const size_t size = header.e_shoff + size_t(header.e_shnum) * header.e_shentsize;
  void* copy = malloc(size);
  if (!copy) fail("out of host memory");
  return copy ? memcpy(copy, code_object, size) : nullptr;
}

}  // namespace

bool open() {
  if (hipModuleLaunchKernel) return true;
  void* handle = open_hip();
  return handle && KDX_BIND(hipGetErrorString) && KDX_BIND(hipGetLastError) &&
         KDX_BIND(hipGetDevice) && KDX_BIND(hipSetDevice) &&
         KDX_BIND(hipThreadExchangeStreamCaptureMode) && KDX_BIND(hipModuleLoadData) &&
         KDX_BIND(hipModuleUnload) && KDX_BIND(hipModuleGetFunction) &&
         KDX_BIND(hipModuleLaunchKernel);
}

bool enter(int device, intptr_t* previous) {
  int current;
  if (!KDX_CALL(hipGetDevice, &current)) return false;
  *previous = current == device ? kUnchanged : current;
  return current == device || KDX_CALL(hipSetDevice, device);
}

void leave(intptr_t previous) {
  if (previous != kUnchanged) hipSetDevice(previous);
}

bool load(const Instance& instance, void** kernels) {
  // An instance's first use may fall inside a graph capture, which would forbid the load.
  int mode = kCaptureModeRelaxed;
  if (!KDX_CALL(hipThreadExchangeStreamCaptureMode, &mode)) return false;
  void* module;
  // HIP goes on using the image, so it lasts as long as the module.
  void* image = copy_to_heap(instance.code);
  const bool has_module = image && KDX_CALL(hipModuleLoadData, &module, image);
  bool loaded = has_module;
  for (int i = 0; loaded && i < kMaxKernels; ++i) {
    const char* name = instance.kernels[i].name;
    loaded = !name || KDX_CALL(hipModuleGetFunction, &kernels[i], module, name);
  }
  if (has_module && !loaded) hipModuleUnload(module);
  if (!loaded) free(image);
  hipThreadExchangeStreamCaptureMode(&mode);
  return loaded;
}

bool launch(void* kernel, const Grid& grid, const void* arguments, void* stream) {
  void* parameters[] = {const_cast<void*>(arguments)};
  // The kernels declare their LDS statically.
  return KDX_CALL(hipModuleLaunchKernel, kernel, grid.blocks, 1, 1, grid.threads, 1, 1, 0, stream,
                  parameters, nullptr);
}

bool map_tensor(const BoxedTensor&, TensorMap*) { return fail("AMD devices have no TMA"); }

}  // namespace kdx::driver
