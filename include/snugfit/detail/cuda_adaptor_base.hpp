#pragma once

#include <memory>
#include <string>

#include "snugfit/memory_resource.hpp"

// What the Thrust and cuda::mr adaptors share. Include theirs instead.
namespace snugfit::detail {

template <typename T>
T value_or_throw(Result<T> result) {
  if (!result) throw AllocationError(result.error());
  return *std::move(result);
}

/// Throws unless kernels, which run on a GPU or else on the host, can reach the allocator's memory.
inline std::shared_ptr<Allocator> reachable_from_kernels(std::shared_ptr<Allocator> allocator,
                                                         bool on_gpu) {
  if (!allocator) {
    throw AllocationError(Error(ErrorCode::kInvalidArgument, "an adaptor needs an allocator"));
  }
  const DeviceInfo& info = allocator->device()->info();
  if (on_gpu ? info.backend == "cuda" : info.host_accessible) return allocator;
  throw AllocationError(
      Error(ErrorCode::kInvalidArgument, std::string(on_gpu ? "CUDA kernels" : "host code") +
                                             " cannot use the memory of device " + info.name));
}

/// The library takes null for the legacy stream, but the caller may be compiled to mean otherwise.
inline StreamRef callers_stream(NativeStream stream) noexcept {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  if (stream == nullptr) stream = reinterpret_cast<NativeStream>(0x2);  // cudaStreamPerThread
#endif
  return StreamRef::bare(stream);
}

}  // namespace snugfit::detail
