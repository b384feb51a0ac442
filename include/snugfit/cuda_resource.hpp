#pragma once

// CCCL 3.0 hides cuda::mr unless this is defined before its first use.
#ifndef LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#endif
#include <cuda/memory_resource>

#include "snugfit/detail/cuda_adaptor_base.hpp"

namespace snugfit {

/// A device-accessible cuda::mr resource, which RMM accepts too. It needs CCCL 3.0 or later, and
/// has the calls of 3.0 and their new names from 3.1. Copies are equal and keep the allocator
/// alive. Failures throw AllocationError. A stream may be capturing a graph.
class CudaResource {
 public:
  /// The allocator's device must be a CUDA one.
  explicit CudaResource(std::shared_ptr<Allocator> allocator)
      : allocator_(detail::reachable_from_kernels(std::move(allocator), true)) {}
  // No move: a container that was moved from may allocate again.
  CudaResource(const CudaResource&) = default;
  CudaResource& operator=(const CudaResource&) = default;

  const std::shared_ptr<Allocator>& allocator() const noexcept { return allocator_; }

  /// The block is ready for work queued on `stream`.
  void* allocate(::cuda::stream_ref stream, std::size_t bytes,
                 std::size_t alignment = kMinAlignment) const {
    return take(bytes, {.alignment = alignment, .stream = detail::callers_stream(stream.get())});
  }
  /// Frees in the order of `stream`, which the caller has put after the block's other work.
  void deallocate(::cuda::stream_ref stream, void* pointer, std::size_t,
                  std::size_t = kMinAlignment) const noexcept {
    give(pointer, stream.get());
  }

  /// The block is ready for any stream.
  void* allocate_sync(std::size_t bytes, std::size_t alignment = kMinAlignment) const {
    return take(bytes, {.alignment = alignment, .synchronous = true});
  }
  /// The block is not reused before the default stream's work so far has finished.
  void deallocate_sync(void* pointer, std::size_t, std::size_t = kMinAlignment) const noexcept {
    give(pointer, nullptr);
  }

  /// CCCL 3.0's name for allocate() on a stream.
  void* allocate_async(std::size_t bytes, std::size_t alignment, ::cuda::stream_ref stream) const {
    return allocate(stream, bytes, alignment);
  }
  /// CCCL 3.0's name for deallocate() on a stream.
  void deallocate_async(void* pointer, std::size_t bytes, std::size_t alignment,
                        ::cuda::stream_ref stream) const noexcept {
    deallocate(stream, pointer, bytes, alignment);
  }
  /// CCCL 3.0's name for allocate_sync().
  void* allocate(std::size_t bytes, std::size_t alignment = kMinAlignment) const {
    return allocate_sync(bytes, alignment);
  }
  /// CCCL 3.0's name for deallocate_sync().
  void deallocate(void* pointer, std::size_t bytes,
                  std::size_t alignment = kMinAlignment) const noexcept {
    deallocate_sync(pointer, bytes, alignment);
  }

  bool operator==(const CudaResource& other) const noexcept = default;
  /// Tells CCCL that kernels can use its memory.
  friend void get_property(const CudaResource&, ::cuda::mr::device_accessible) noexcept {}

 private:
  void* take(std::size_t bytes, const AllocationOptions& options) const {
    return detail::value_or_throw(allocator_->allocate(bytes, options));
  }

  /// As with every cuda::mr resource, the caller orders the free after the block's other work.
  void give(void* pointer, NativeStream stream) const noexcept {
    const NativeStream native = detail::callers_stream(stream).native();
    (void)allocator_->deallocate(pointer, StreamRef::bare_and_last(native));
  }

  std::shared_ptr<Allocator> allocator_;
};

}  // namespace snugfit
