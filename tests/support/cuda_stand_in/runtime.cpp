// As much of the CUDA runtime as PyTorch and CuPy need for tensors, copies, streams, graphs and
// sharing, on the stand-in driver. The real runtime cannot use that driver, as it calls private
// entry points. Kernels are accepted and never run.

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <atomic>
#include <bit>
#include <cstdio>
#include <map>
#include <mutex>
#include <string>

#include "support/cuda_stand_in/stand_in.hpp"

namespace {

thread_local int current_device = 0;
std::atomic<unsigned long long> capture_id{0};  // The tests capture one graph at a time.

// The two APIs give the errors that matter here the same numbers.
cudaError_t plain(CUresult result) { return static_cast<cudaError_t>(result); }

void enter_context() {
  static std::mutex mutex;
  static auto& contexts = *new std::map<int, CUcontext>;
  const std::lock_guard lock(mutex);
  CUcontext& context = contexts[current_device];
  if (context == nullptr) {
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, current_device);
  }
  cuCtxSetCurrent(context);
}

CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

CUresult unsupported() { return CUDA_ERROR_NOT_SUPPORTED; }

/// The stand-in has one version of each function, under the name that cuda.h gives it.
void* driver_function(const std::string& name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  for (const char* version : {"", "_v2", "_v3", "_v4"}) {
    if (void* found = dlsym(driver, (name + version).c_str())) return found;
  }
  // PyTorch insists on finding these, but calls them only in collectives.
  const bool is_required = name == "cuMemsetD32Async" || name == "cuStreamWriteValue32";
  return is_required ? reinterpret_cast<void*>(unsupported) : nullptr;
}

}  // namespace

// PyTorch's static destructors release shared tensors, and count on this answer from the runtime.
#define DRIVER(call) \
  (cuda_stand_in::has_shut_down() ? cudaErrorCudartUnloading : (enter_context(), plain(call)))

extern "C" {

// Devices.

cudaError_t cudaGetDeviceCount(int* count) {
  cuInit(0);
  return plain(cuDeviceGetCount(count));
}
cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cuda_stand_in::has_shut_down() ? cudaErrorCudartUnloading : cudaSuccess;
}
cudaError_t cudaSetDevice(int device) {
  current_device = device;
  return DRIVER(CUDA_SUCCESS);
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  std::snprintf(properties->name, sizeof properties->name, "stand-in");
  properties->major = 9;
  properties->multiProcessorCount = 1;
  properties->warpSize = 32;
  properties->maxThreadsPerBlock = properties->maxThreadsPerMultiProcessor = 1024;
  const CUresult named = cuDeviceGetUuid(&properties->uuid, device);
  return plain(named != CUDA_SUCCESS ? named
                                     : cuDeviceTotalMem(&properties->totalGlobalMem, device));
}
cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return plain(cuDeviceCanAccessPeer(can, device, peer));
}
// As on a GPU, this does nothing for mapped memory.
cudaError_t cudaDeviceEnablePeerAccess(int, unsigned) { return cudaSuccess; }
cudaError_t cudaDeviceSynchronize() { return DRIVER(cuCtxSynchronize()); }
cudaError_t cudaDriverGetVersion(int* version) { return plain(cuDriverGetVersion(version)); }
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  enter_context();  // The stand-in wants one for every call about memory.
  *function = driver_function(name);
  if (status != nullptr) {
    *status =
        *function != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  }
  return cudaSuccess;
}
// The real runtime would start the driver to answer, even at exit.
const char* cudaGetErrorString(cudaError_t error) {
  if (cuda_stand_in::has_shut_down()) return "driver shutting down";
  const char* name = nullptr;
  cuGetErrorName(static_cast<CUresult>(error), &name);
  return name != nullptr ? name : "an error of the stand-in";
}
const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return DRIVER(cuMemGetInfo(free, total));
}

// Memory.

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return DRIVER(cuMemAlloc(reinterpret_cast<CUdeviceptr*>(pointer), bytes));
}
cudaError_t cudaFree(void* pointer) {
  if (pointer == nullptr) return DRIVER(CUDA_SUCCESS);
  // PyTorch relies on this wait, which the stand-in driver's free does not make.
  const cudaError_t waited = cudaDeviceSynchronize();
  return waited != cudaSuccess ? waited : plain(cuMemFree(address(pointer)));
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  *attributes = {};
  const auto ask = [&](void* value, CUpointer_attribute attribute) {
    return DRIVER(cuPointerGetAttribute(value, attribute, address(pointer)));
  };
  // The two APIs give host and device memory the same numbers, too.
  const cudaError_t result = ask(&attributes->type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
  if (result == cudaErrorInvalidValue) return cudaSuccess;  // Unregistered.
  attributes->devicePointer = const_cast<void*>(pointer);
  return result != cudaSuccess ? result
                               : ask(&attributes->device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
}

// Copies.

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  return DRIVER(cuMemcpyAsync(address(to), address(from), bytes, stream));
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return DRIVER(cuMemsetD8Async(address(to), static_cast<unsigned char>(value), bytes, stream));
}
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  const cudaError_t queued = cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  return queued != cudaSuccess ? queued : cudaStreamSynchronize(nullptr);
}
cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return cudaMemsetAsync(to, value, bytes, nullptr);
}

// Streams and events.

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return DRIVER(cuStreamCreate(stream, flags));
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return DRIVER(cuStreamDestroy(stream)); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return DRIVER(cuStreamQuery(stream)); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return DRIVER(cuStreamSynchronize(stream));
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return DRIVER(cuStreamWaitEvent(stream, event, flags));
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return DRIVER(cuEventCreate(event, flags));
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return DRIVER(cuEventRecord(event, stream));
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, 0);
}
cudaError_t cudaEventQuery(cudaEvent_t event) { return DRIVER(cuEventQuery(event)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return DRIVER(cuEventSynchronize(event)); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return DRIVER(cuEventDestroy(event)); }

// Sharing with other processes.

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  return DRIVER(cuIpcGetMemHandle(reinterpret_cast<CUipcMemHandle*>(handle), address(pointer)));
}
cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle, unsigned flags) {
  return DRIVER(cuIpcOpenMemHandle(reinterpret_cast<CUdeviceptr*>(pointer),
                                   std::bit_cast<CUipcMemHandle>(handle), flags));
}
cudaError_t cudaIpcCloseMemHandle(void* pointer) {
  return DRIVER(cuIpcCloseMemHandle(address(pointer)));
}
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t event) {
  return DRIVER(cuIpcGetEventHandle(reinterpret_cast<CUipcEventHandle*>(handle), event));
}
cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* event, cudaIpcEventHandle_t handle) {
  return DRIVER(cuIpcOpenEventHandle(event, std::bit_cast<CUipcEventHandle>(handle)));
}

// Graphs.

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return DRIVER(cuThreadExchangeStreamCaptureMode(reinterpret_cast<CUstreamCaptureMode*>(mode)));
}
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  ++capture_id;
  return DRIVER(cuStreamBeginCapture(stream, static_cast<CUstreamCaptureMode>(mode)));
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return DRIVER(cuStreamIsCapturing(stream, reinterpret_cast<CUstreamCaptureStatus*>(status)));
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t*, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, size_t*) {
  if (id != nullptr) *id = capture_id;
  return cudaStreamIsCapturing(stream, status);
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return DRIVER(cuStreamEndCapture(stream, graph));
}
cudaError_t cudaGraphGetNodes(cudaGraph_t, cudaGraphNode_t*, size_t* count) {
  return *count = 1, cudaSuccess;  // PyTorch only asks whether there are any.
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  return DRIVER(cuGraphInstantiateWithFlags(executable, graph, 0));
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return DRIVER(cuGraphLaunch(executable, stream));
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return DRIVER(cuGraphDestroy(graph)); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return DRIVER(cuGraphExecDestroy(executable));
}

// Kernels, as nvcc's generated code launches them.

cudaError_t __cudaPushCallConfiguration() { return cudaSuccess; }
cudaError_t __cudaPopCallConfiguration() { return cudaSuccess; }
cudaError_t __cudaGetKernel() { return cudaSuccess; }
cudaError_t __cudaLaunchKernel() { return cudaSuccess; }

// Enough of cuBLAS for PyTorch to give a handle its workspace.

int cublasCreate_v2(void** handle) { return *handle = new char, 0; }
int cublasSetStream_v2() { return 0; }
int cublasSetMathMode() { return 0; }
int cublasSetWorkspace_v2() { return 0; }

// For the tests, through ctypes.

std::uint64_t stand_in_calls(const char* function) { return cuda_stand_in::calls(function); }
std::size_t stand_in_device_bytes() { return cuda_stand_in::usage().device_bytes; }
void stand_in_stall(cudaStream_t stream, bool stalled) {
  enter_context();
  cuda_stand_in::stall(stream, stalled);
}

/// Prints the violations so far, and counts them.
std::size_t stand_in_take_violations() {
  const std::vector<std::string> violations = cuda_stand_in::take_violations();
  for (const std::string& violation : violations) std::fprintf(stderr, "%s\n", violation.c_str());
  return violations.size();
}

}  // extern "C"
