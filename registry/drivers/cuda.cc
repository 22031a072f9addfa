// NVIDIA devices, through the CUDA driver API, in each device's primary context.
#include <string.h>

#include "drivers/shared_object.h"

namespace kdx::driver {
namespace {

struct LaunchAttribute {
  int id;
  alignas(8) unsigned value[16];
};
struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  void* stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

int (*cuInit)(unsigned);
int (*cuGetErrorString)(int, const char**);
int (*cuDeviceGet)(int* device, int ordinal);
int (*cuDevicePrimaryCtxRetain)(void** context, int device);
int (*cuCtxGetCurrent)(void**);
int (*cuCtxSetCurrent)(void*);
int (*cuThreadExchangeStreamCaptureMode)(int*);
int (*cuModuleLoadData)(void** module, const void* image);
int (*cuModuleUnload)(void* module);
int (*cuModuleGetFunction)(void** function, void* module, const char* name);
int (*cuFuncSetAttribute)(void* function, int attribute, int value);
int (*cuLaunchKernelEx)(const LaunchConfig*, void* function, void** parameters, void** extra);
int (*cuTensorMapEncodeTiled)(TensorMap*, int type, unsigned rank, const void* data,
                              const int64_t* extents, const int64_t* strides, const unsigned* box,
                              const unsigned* steps, int interleave, int swizzle, int l2_promotion,
                              int fill);

constexpr int kCaptureModeRelaxed = 2, kMaxDynamicSharedBytes = 8;
constexpr int kClusterDimension = 4, kProgrammaticSerialization = 6;
constexpr int kPromoteTo256Bytes = 3;
constexpr int kSharedBytesLimit = 227 * 1024, kMaxDevices = 64;
constexpr int kMapSlotBits = 8;
constexpr intptr_t kUnchanged = -1;

// Filled in by the first enter() of each device, which the registry calls under its lock.
void* contexts[kMaxDevices];

bool succeeded(int error, const char* call) {
  if (error == 0) return true;
  const char* text = nullptr;
  cuGetErrorString(error, &text);
  return fail("%s failed: %s", call, text ? text : "unknown error");
}

bool encode_map(const BoxedTensor& tensor, TensorMap* map) {
  // Copies do not interpret elements, so unsigned types of 1, 2 and 4 bytes (0, 1, 2) serve all.
  const int type = tensor.element_bits / 16;
  // The swizzles over 32, 64 and 128 bytes are numbered 1, 2 and 3.
  const int swizzle = __builtin_ctzl(tensor.box[0] * tensor.element_bits / 8) - 4;
  const auto [inner, rows, batch] = tensor.extents;
  const int64_t turn = tensor.turn_rows, round = turn ? 2 * turn : 1;
  int64_t extents[5] = {inner}, strides[4];
  unsigned box[5] = {unsigned(tensor.box[0])}, rank = 1;
  const auto add_dimension = [&](int64_t extent, int64_t stride, int64_t in_box) {
    extents[rank] = extent;
    strides[rank - 1] = stride * tensor.element_bits / 8;
    box[rank++] = in_box;
  };
  if (turn) {
    add_dimension(turn, tensor.strides[0], turn);
    add_dimension(2, tensor.second_offset, 2);
  }
  add_dimension(rows / round, tensor.strides[0] * (turn ? turn : 1), tensor.box[1] / round);
  add_dimension(batch, tensor.strides[1], 1);
  if (tensor.batches) add_dimension(tensor.batches, tensor.batches_stride, 1);
  const unsigned steps[] = {1, 1, 1, 1, 1};
  return KDX_CALL(cuTensorMapEncodeTiled, map, type, rank, tensor.data, extents, strides, box,
                  steps, 0, swizzle, kPromoteTo256Bytes, 0);
}

}  // namespace

bool open() {
  static bool ready = false;
  if (ready) return true;
  void* handle = open_shared_object({"libcuda.so.1"});
  ready = handle && KDX_BIND(cuInit) && KDX_BIND(cuGetErrorString) && KDX_BIND(cuDeviceGet) &&
          KDX_BIND(cuDevicePrimaryCtxRetain) && KDX_BIND(cuCtxGetCurrent) &&
          KDX_BIND(cuCtxSetCurrent) && KDX_BIND(cuThreadExchangeStreamCaptureMode) &&
          KDX_BIND(cuModuleLoadData) && KDX_BIND(cuModuleUnload) && KDX_BIND(cuModuleGetFunction) &&
          KDX_BIND(cuFuncSetAttribute) && KDX_BIND(cuLaunchKernelEx) &&
          KDX_BIND(cuTensorMapEncodeTiled) && KDX_CALL(cuInit, 0);
  return ready;
}

bool enter(int device, intptr_t* previous) {
  if (device < 0 || device >= kMaxDevices) return fail("there is no CUDA device %d", device);
  void*& context = contexts[device];
  int handle;
  if (!context && !(KDX_CALL(cuDeviceGet, &handle, device) &&
                    KDX_CALL(cuDevicePrimaryCtxRetain, &context, handle))) {
    return false;
  }
  void* current;
  if (!KDX_CALL(cuCtxGetCurrent, &current)) return false;
  *previous = current == context ? kUnchanged : reinterpret_cast<intptr_t>(current);
  return current == context || KDX_CALL(cuCtxSetCurrent, context);
}

void leave(intptr_t previous) {
  if (previous != kUnchanged) cuCtxSetCurrent(reinterpret_cast<void*>(previous));
}

bool load(const Instance& instance, void** kernels) {
  // An instance's first use may fall inside a graph capture, which would forbid the load.
  int mode = kCaptureModeRelaxed;
  if (!KDX_CALL(cuThreadExchangeStreamCaptureMode, &mode)) return false;
  void* module;
  const bool has_module = KDX_CALL(cuModuleLoadData, &module, instance.code);
  bool loaded = has_module;
  for (int i = 0; loaded && i < kMaxKernels; ++i) {
    const char* name = instance.kernels[i].name;
    loaded = !name ||
             (KDX_CALL(cuModuleGetFunction, &kernels[i], module, name) &&
              KDX_CALL(cuFuncSetAttribute, kernels[i], kMaxDynamicSharedBytes, kSharedBytesLimit));
  }
  if (has_module && !loaded) cuModuleUnload(module);
  cuThreadExchangeStreamCaptureMode(&mode);
  return loaded;
}

bool launch(void* kernel, const Grid& grid, const void* arguments, void* stream) {
  // A kernel that starts early waits in await_earlier_kernels().
  LaunchAttribute attributes[] = {{kProgrammaticSerialization, {grid.starts_early}},
                                  {kClusterDimension, {unsigned(grid.cluster), 1, 1}}};
  const LaunchConfig config{{unsigned(grid.blocks), 1, 1},
                            {unsigned(grid.threads), 1, 1},
                            unsigned(grid.shared_bytes),
                            stream,
                            attributes,
                            grid.cluster > 1 ? 2u : 1u};
  void* parameters[] = {const_cast<void*>(arguments)};
  return KDX_CALL(cuLaunchKernelEx, &config, kernel, parameters, nullptr);
}

bool map_tensor(const BoxedTensor& tensor, TensorMap* map) {
  // A map depends on nothing but its description, and repeated calls repeat theirs.
  static thread_local struct {
    BoxedTensor tensors[1 << kMapSlotBits];
    char maps[1 << kMapSlotBits][sizeof(TensorMap)];
  } known;
  const uint64_t mixed = (uintptr_t(tensor.data) + tensor.box[1]) * 0x9e3779b97f4a7c15;
  const int slot = mixed >> (64 - kMapSlotBits);
  if (memcmp(&known.tensors[slot], &tensor, sizeof tensor) == 0) {
    memcpy(map, known.maps[slot], sizeof *map);
    return true;
  }
  if (!encode_map(tensor, map)) return false;
  known.tensors[slot] = tensor;
  memcpy(known.maps[slot], map, sizeof *map);
  return true;
}

}  // namespace kdx::driver
