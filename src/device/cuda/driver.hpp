#pragma once

// A null stream is the legacy stream, whatever the enclosing project is compiled with.
#undef CUDA_API_PER_THREAD_DEFAULT_STREAM
#include <cuda.h>

#include <string>

#include "core/status.hpp"

// cuda.h turns a name such as cuMemAlloc into that of its present version, so each entry's symbol
// and type always agree.
#define SNUGFIT_CUDA_REQUIRED_CALLS(X) \
  X(cuGetErrorName)                    \
  X(cuGetErrorString)                  \
  X(cuInit)                            \
  X(cuDriverGetVersion)                \
  X(cuDeviceGetCount)                  \
  X(cuDeviceGet)                       \
  X(cuDeviceGetName)                   \
  X(cuDeviceGetUuid)                   \
  X(cuDeviceGetAttribute)              \
  X(cuDeviceTotalMem)                  \
  X(cuDeviceCanAccessPeer)             \
  X(cuDevicePrimaryCtxRetain)          \
  X(cuDevicePrimaryCtxRelease)         \
  X(cuCtxGetCurrent)                   \
  X(cuCtxGetDevice)                    \
  X(cuCtxPushCurrent)                  \
  X(cuCtxPopCurrent)                   \
  X(cuCtxSynchronize)                  \
  X(cuThreadExchangeStreamCaptureMode) \
  X(cuMemGetInfo)                      \
  X(cuMemAlloc)                        \
  X(cuMemAllocManaged)                 \
  X(cuMemFree)                         \
  X(cuMemHostAlloc)                    \
  X(cuMemFreeHost)                     \
  X(cuMemGetAddressRange)              \
  X(cuIpcGetMemHandle)                 \
  X(cuIpcOpenMemHandle)                \
  X(cuIpcCloseMemHandle)               \
  X(cuMemcpyAsync)                     \
  X(cuMemsetD8Async)                   \
  X(cuStreamCreate)                    \
  X(cuStreamDestroy)                   \
  X(cuStreamGetFlags)                  \
  X(cuStreamIsCapturing)               \
  X(cuStreamQuery)                     \
  X(cuStreamSynchronize)               \
  X(cuStreamWaitEvent)                 \
  X(cuEventCreate)                     \
  X(cuEventDestroy)                    \
  X(cuEventRecord)                     \
  X(cuEventQuery)                      \
  X(cuEventSynchronize)

#define SNUGFIT_CUDA_MAPPING_CALLS(X) \
  X(cuMemGetAllocationGranularity)    \
  X(cuMemAddressReserve)              \
  X(cuMemAddressFree)                 \
  X(cuMemCreate)                      \
  X(cuMemRelease)                     \
  X(cuMemExportToShareableHandle)     \
  X(cuMemImportFromShareableHandle)   \
  X(cuMemMap)                         \
  X(cuMemSetAccess)                   \
  X(cuMemUnmap)

/// Calls a driver function and gives a Status that names it.
#define SNUGFIT_CU(driver, function, ...) (driver).check((driver).function(__VA_ARGS__), #function)

namespace snugfit::detail::cuda {

/// The entry points of libcuda.so.1, which stays loaded until the process ends.
struct Driver {
  /// Loads and initialises it. A failure is not remembered.
  static Result<const Driver*> load();

  Status check(CUresult result, const char* call) const {
    if (result == CUDA_SUCCESS) return {};
    return failure(result, call);
  }
  Error failure(CUresult result, const char* call) const;

#define SNUGFIT_DECLARE(function) decltype(&::function) function = nullptr;
  SNUGFIT_CUDA_REQUIRED_CALLS(SNUGFIT_DECLARE)
  SNUGFIT_CUDA_MAPPING_CALLS(SNUGFIT_DECLARE)
#undef SNUGFIT_DECLARE
  bool has_mapping_calls = false;

  // Null in a driver that lacks them. The types are spelt out, as cuda.h may be older or newer.
  struct GraphCalls {
    CUresult (*get_capture_info)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                 const CUgraphNode**, std::size_t*);
    CUresult (*create_user_object)(void**, void*, CUhostFn, unsigned, unsigned);
    CUresult (*retain_user_object)(CUgraph, void*, unsigned, unsigned);
    CUresult (*release_user_object)(void*, unsigned);
  } graph_calls{};
  CUresult (*get_stream_id)(CUstream, unsigned long long*) = nullptr;
  CUresult (*record_context_event)(CUcontext, CUevent) = nullptr;
};

/// "12.4" for 12040.
std::string format_version(int version);

}  // namespace snugfit::detail::cuda
