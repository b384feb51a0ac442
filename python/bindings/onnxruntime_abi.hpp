#pragma once

#include <cstddef>
#include <cstdint>

// The parts of ONNX Runtime's C API that the hook needs. That API only grows at its ends, and its
// wheel has no headers. tests/frameworks/onnxruntime_adaptors.cpp compares these with the header.
namespace snugfit::python::ort {

/// The first in which an allocator has `reserve`.
inline constexpr std::uint32_t kApiVersion = 18;

/// As in snugfit/onnxruntime.h.
inline constexpr std::size_t kOverreadBytes = 32;

inline constexpr int kLogWarnings = 2;
inline constexpr int kDeviceAllocator = 0;
inline constexpr int kDefaultMemory = 0;

/// Places in the table of functions.
enum Function : std::size_t {
  kGetErrorMessage = 2,
  kCreateEnv = 3,
  kCreateCpuMemoryInfo = 69,
  kReleaseEnv = 92,
  kReleaseStatus = 93,
  kRegisterAllocator = 176,
  kUnregisterAllocator = 177,
};

struct Api {
  /// Most return a status, which is null on success.
  template <typename Returned = void*, typename... Arguments>
  Returned call(Function function, Arguments... arguments) const {
    return reinterpret_cast<Returned (*)(Arguments...)>(functions[function])(arguments...);
  }

  void (*functions[kUnregisterAllocator + 1])();
};

struct ApiBase {
  const Api* (*get_api)(std::uint32_t version);
};

struct Allocator {
  std::uint32_t version;
  void* (*alloc)(Allocator* self, std::size_t bytes);
  void (*free)(Allocator* self, void* block);
  void* (*info)(Allocator* self);
  void* (*reserve)(Allocator* self, std::size_t bytes);  ///< For weights.
};

}  // namespace snugfit::python::ort
