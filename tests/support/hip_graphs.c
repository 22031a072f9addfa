/* The stand-in, with the functions by which `kerndex tune` times. */
#include "hip_stand_in.c"

FORWARD(hipStreamCreateWithFlags)
FORWARD(hipStreamDestroy)
FORWARD(hipStreamBeginCapture)
FORWARD(hipStreamEndCapture)
FORWARD(hipGraphInstantiateWithFlags)
FORWARD(hipGraphLaunch)
FORWARD(hipGraphExecDestroy)
FORWARD(hipGraphDestroy)
FORWARD(hipEventCreateWithFlags)
FORWARD(hipEventDestroy)
FORWARD(hipEventRecord)
FORWARD(hipEventSynchronize)
FORWARD(hipEventElapsedTime)
