// Runtime calls that PyTorch's library imports and that no replay reaches. Without them it would
// not load.
#include <cstdio>
#include <cstdlib>

#define UNREACHED(name)                                            \
  extern "C" void name() {                                         \
    std::fputs("the mock CUDA runtime lacks " #name "\n", stderr); \
    std::abort();                                                  \
  }

UNREACHED(cudaDeviceEnablePeerAccess)
UNREACHED(cudaDeviceGetDefaultMemPool)
UNREACHED(cudaDriverGetVersion)
UNREACHED(cudaEventCreateWithFlags)
UNREACHED(cudaEventDestroy)
UNREACHED(cudaEventElapsedTime)
UNREACHED(cudaEventQuery)
UNREACHED(cudaEventRecord)
UNREACHED(cudaEventSynchronize)
UNREACHED(cudaFreeAsync)
UNREACHED(cudaGetDriverEntryPoint)
UNREACHED(cudaGetErrorName)
UNREACHED(cudaGetErrorString)
UNREACHED(cudaGraphNodeGetDependencies)
UNREACHED(cudaIpcCloseMemHandle)
UNREACHED(cudaIpcGetMemHandle)
UNREACHED(cudaIpcOpenMemHandle)
UNREACHED(cudaMallocAsync)
UNREACHED(cudaMemPoolGetAttribute)
UNREACHED(cudaMemPoolSetAccess)
UNREACHED(cudaMemPoolSetAttribute)
UNREACHED(cudaMemPoolTrimTo)
UNREACHED(cudaMemcpy)
UNREACHED(cudaMemcpyAsync)
UNREACHED(cudaMemcpyPeerAsync)
UNREACHED(cudaSetDevice)
UNREACHED(cudaStreamCreateWithPriority)
UNREACHED(cudaStreamGetCaptureInfo_v2)
UNREACHED(cudaStreamQuery)
UNREACHED(cudaStreamWaitEvent)
UNREACHED(cudaThreadExchangeStreamCaptureMode)
