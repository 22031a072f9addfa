/* Stands in for libamdhip64.so. Each function hands its arguments, all of which travel in integer
 * registers or slots, to hip_stand_in.py. */
#include <stdint.h>

typedef uintptr_t word;
enum { kNoDevice = 100 };

word (*stand_in_handler)(const char* name, const word* arguments);

#define FORWARD(name)                                                                       \
  word name(word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, \
            word k) {                                                                       \
    const word arguments[] = {a, b, c, d, e, f, g, h, i, j, k};                             \
    return stand_in_handler ? stand_in_handler(#name, arguments) : kNoDevice;               \
  }

FORWARD(hipGetErrorString)
FORWARD(hipGetLastError)
FORWARD(hipGetDeviceCount)
FORWARD(hipGetDevicePropertiesR0600)
FORWARD(hipGetDevice)
FORWARD(hipSetDevice)
FORWARD(hipDeviceSynchronize)
FORWARD(hipMalloc)
FORWARD(hipFree)
FORWARD(hipMemcpyHtoD)
FORWARD(hipMemcpyDtoH)
FORWARD(hipThreadExchangeStreamCaptureMode)
FORWARD(hipStreamIsCapturing)
FORWARD(hipModuleLoadData)
FORWARD(hipModuleUnload)
FORWARD(hipModuleGetFunction)
FORWARD(hipModuleLaunchKernel)
