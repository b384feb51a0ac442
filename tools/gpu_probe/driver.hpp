#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <stdexcept>
#include <string>
#include <type_traits>

#include "snugfit/cuda_device.hpp"
#include "snugfit/stream.hpp"

#define GPU_PROBE_QUOTE(symbol) #symbol

/// A driver function, looked up once, so that the program also builds where there is no driver.
#define DRIVER(function)                                                   \
  [] {                                                                     \
    static void* const found = gpu_probe::find(GPU_PROBE_QUOTE(function)); \
    return reinterpret_cast<decltype(&::function)>(found);                 \
  }()

/// A driver call that must succeed.
#define MUST(function, ...) gpu_probe::must(DRIVER(function)(__VA_ARGS__), #function)

namespace gpu_probe {

inline void* find_if_present(const char* symbol) {
  return dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol);
}

inline void* find(const char* symbol) {
  void* function = find_if_present(symbol);
  if (function == nullptr) throw std::runtime_error(std::string("the driver lacks ") + symbol);
  return function;
}

inline std::string name_of(CUresult result) {
  const char* name = nullptr;
  DRIVER(cuGetErrorName)(result, &name);
  return name != nullptr ? name : "CUDA error " + std::to_string(result);
}

inline void must(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) throw std::runtime_error(call + (" failed with " + name_of(result)));
}

template <typename T>
T must(snugfit::Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message());
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

inline CUdeviceptr address_of(void* block) { return reinterpret_cast<CUdeviceptr>(block); }

inline CUstream handle_of(const snugfit::Stream& stream) {
  return static_cast<CUstream>(stream.native());
}

inline int attribute_of(const snugfit::Device& device, CUdevice_attribute attribute) {
  int value = 0;
  MUST(cuDeviceGetAttribute, &value, attribute, device.info().ordinal);
  return value;
}

/// Captures what `queue` puts on the stream.
template <typename Queue>
CUgraphExec capture(CUstream stream, Queue queue) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  queue();
  MUST(cuStreamEndCapture, stream, &graph);
  MUST(cuGraphInstantiateWithFlags, &executable, graph, 0);
  MUST(cuGraphDestroy, graph);
  return executable;
}

/// What the mapping calls need to know of one GPU. What a probe maps goes with its process.
struct Mapper {
  explicit Mapper(const snugfit::Device& device) : page(device.info().page_bytes) {
    if (page == 0) throw std::runtime_error("this driver does not map pages");
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.location.id = device.info().ordinal;
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = access.location;
  }

  CUdeviceptr reserve(std::size_t bytes) const {
    CUdeviceptr address = 0;
    MUST(cuMemAddressReserve, &address, bytes, 0, 0, 0);
    return address;
  }

  CUmemGenericAllocationHandle create_page() const {
    CUmemGenericAllocationHandle handle = 0;
    MUST(cuMemCreate, &handle, page, &properties, 0);
    return handle;
  }

  void map_page(CUdeviceptr address, CUmemGenericAllocationHandle handle) const {
    MUST(cuMemMap, address, page, 0, handle, 0);
    MUST(cuMemSetAccess, address, page, &access, 1);
  }

  std::size_t page;
  CUmemAccessDesc access{};
  CUmemAllocationProp properties{};
};

}  // namespace gpu_probe
