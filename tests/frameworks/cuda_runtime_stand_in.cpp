// As much of the CUDA runtime as PyTorch needs for tensors, copies, streams and graphs, on the
// stand-in driver. The real runtime cannot use that driver, as it calls private entry points.
// Kernels are accepted and never run.

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

#include "cuda_stand_in/stand_in.hpp"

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

}  // namespace

#define DRIVER(call) (enter_context(), plain(call))

extern "C" {

// Devices.

cudaError_t cudaGetDeviceCount(int* count) {
  cuInit(0);
  return plain(cuDeviceGetCount(count));
}
cudaError_t cudaGetDevice(int* device) { return *device = current_device, cudaSuccess; }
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
  return plain(cuDeviceTotalMem(&properties->totalGlobalMem, device));
}
cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return plain(cuDeviceCanAccessPeer(can, device, peer));
}
// As on a GPU, this does nothing for mapped memory.
cudaError_t cudaDeviceEnablePeerAccess(int, unsigned) { return cudaSuccess; }
cudaError_t cudaDeviceSynchronize() { return DRIVER(cuCtxSynchronize()); }
cudaError_t cudaDriverGetVersion(int* version) { return plain(cuDriverGetVersion(version)); }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return DRIVER(cuMemGetInfo(free, total));
}

// Memory. PyTorch's own allocator gets none unless a test asks, so it cannot pass as snugfit.

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  if (std::getenv("CUDA_STAND_IN_MALLOC") == nullptr) return cudaErrorNotSupported;
  return DRIVER(cuMemAlloc(reinterpret_cast<CUdeviceptr*>(pointer), bytes));
}
cudaError_t cudaFree(void* pointer) {
  if (pointer == nullptr) return DRIVER(CUDA_SUCCESS);
  // PyTorch relies on this wait, which the stand-in driver's free does not make.
  const cudaError_t waited = cudaDeviceSynchronize();
  return waited != cudaSuccess ? waited : plain(cuMemFree(address(pointer)));
}

// Copies.

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  return DRIVER(cuMemcpyAsync(address(to), address(from), bytes, stream));
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return DRIVER(cuMemsetD8Async(address(to), static_cast<unsigned char>(value), bytes, stream));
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
