#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <chrono>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "snugfit/cuda_device.hpp"

#define GPU_CHECK_QUOTE(symbol) #symbol

/// A driver function, looked up once, so that the program also builds where there is no driver.
#define DRIVER(function)                                                   \
  [] {                                                                     \
    static void* const found = gpu_check::find(GPU_CHECK_QUOTE(function)); \
    return reinterpret_cast<decltype(&::function)>(found);                 \
  }()

/// A driver call that must succeed.
#define MUST(function, ...) gpu_check::must(DRIVER(function)(__VA_ARGS__), #function)

// Each part runs with the device's context current, prints a table, and throws if it cannot go on.
namespace gpu_check {

/// False if the driver refuses something that the back end relies on. Asks either the
/// questions that keep the driver's rules, or those that break them.
bool probe_unverified_points(snugfit::CudaDevice& device, bool break_rules);
void time_driver_calls(snugfit::CudaDevice& device);
void compare_on_trace(const std::shared_ptr<snugfit::CudaDevice>& device, const std::string& path);

inline void* find(const char* symbol) {
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol);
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

template <typename Body>
double seconds_of(Body body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The arguments that the mapping calls need for one GPU.
struct MappingArguments {
  explicit MappingArguments(const snugfit::Device& device) {
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.location.id = device.info().ordinal;
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = access.location;
  }

  CUmemAccessDesc access{};
  CUmemAllocationProp properties{};
};

}  // namespace gpu_check
