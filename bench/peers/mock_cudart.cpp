// As much of the CUDA 12 runtime and driver as PyTorch's allocator calls. Calls on its warm path
// do nothing, so PyTorch is timed without the cost that a real runtime would add.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>

#include "peers/mock_memory.hpp"

namespace snugfit::bench {
namespace {

MockMemory* device = nullptr;  // Never freed: PyTorch's globals outlive ours.

template <typename... Arguments>
CUresult count_memory_call(Arguments...) {
  device->count(&DriverUse::memory_calls);
  return CUDA_SUCCESS;
}

CUresult reserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
  *address = device->reserve(bytes);
  return CUDA_SUCCESS;
}

CUresult create(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp*,
                unsigned long long) {
  *handle = device->take(bytes);
  return *handle == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult release(CUmemGenericAllocationHandle handle) {
  device->give_back(handle);
  return CUDA_SUCCESS;
}

CUresult get_attribute(int* value, CUdevice_attribute, CUdevice) {
  *value = 0;
  return CUDA_SUCCESS;
}

void missing_driver_call() {
  std::fputs("the mock CUDA driver lacks a call that PyTorch made\n", stderr);
  std::abort();
}

/// Naming the driver's own declaration as `Function` has the compiler check the signature.
template <typename Function>
void* entry(Function* function) {
  return reinterpret_cast<void*>(function);
}

void* driver_entry(std::string_view name) {
  static const std::map<std::string_view, void*> entries = {
      {"cuMemAddressReserve", entry<decltype(cuMemAddressReserve)>(reserve)},
      {"cuMemAddressFree", entry<decltype(cuMemAddressFree)>(count_memory_call)},
      {"cuMemCreate", entry<decltype(cuMemCreate)>(create)},
      {"cuMemRelease", entry<decltype(cuMemRelease)>(release)},
      {"cuMemMap", entry<decltype(cuMemMap)>(count_memory_call)},
      {"cuMemUnmap", entry<decltype(cuMemUnmap)>(count_memory_call)},
      {"cuMemSetAccess", entry<decltype(cuMemSetAccess)>(count_memory_call)},
      {"cuDeviceGetAttribute", entry<decltype(cuDeviceGetAttribute)>(get_attribute)}};
  const auto found = entries.find(name);
  return found == entries.end() ? entry(missing_driver_call) : found->second;
}

template <typename T>
cudaError_t answer(T* out, T value) {
  if (out != nullptr) *out = value;
  return cudaSuccess;
}

cudaError_t count_host_wait() {
  device->count(&DriverUse::host_waits);
  return cudaSuccess;
}

}  // namespace

MockMemory& install_mock_cuda_device(std::size_t capacity_bytes) {
  device = new MockMemory(capacity_bytes);
  return *device;
}

extern "C" {

cudaError_t cudaMalloc(void** address, size_t bytes) {
  *address = reinterpret_cast<void*>(device->take(bytes));
  return *address == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

/// The real call waits for the whole device.
cudaError_t cudaFree(void* address) {
  device->give_back(reinterpret_cast<std::uintptr_t>(address));
  return count_host_wait();
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = device->free_bytes();
  return answer(total, device->capacity_bytes());
}

cudaError_t cudaGetDeviceProperties_v2(cudaDeviceProp* properties, int) {
  return answer(properties, cudaDeviceProp{.totalGlobalMem = device->capacity_bytes()});
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  *function = driver_entry(name);
  return answer(status, cudaDriverEntryPointSuccess);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return answer(status, cudaStreamCaptureStatusNone);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  answer(least, 0);
  return answer(greatest, -1);
}

cudaError_t cudaGetDevice(int* ordinal) { return answer(ordinal, 0); }
cudaError_t cudaGetDeviceCount(int* count) { return answer(count, 1); }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return count_host_wait(); }
cudaError_t cudaDeviceSynchronize() { return count_host_wait(); }

}  // extern "C"

}  // namespace snugfit::bench
