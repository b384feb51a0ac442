#pragma once

#include <thrust/device_ptr.h>
#include <thrust/device_reference.h>

#include <limits>

#include "snugfit/detail/cuda_adaptor_base.hpp"
#include "snugfit/owning_device_memory.hpp"

namespace snugfit {

/// For thrust::device_vector, and for the temporary storage of an execution policy. Thrust names no
/// stream when it allocates, so give the one that its algorithms run on. Failures throw
/// AllocationError.
template <typename T>
class ThrustAllocator {
 public:
  using value_type = T;
  using pointer = thrust::device_ptr<T>;
  using const_pointer = thrust::device_ptr<const T>;
  using reference = thrust::device_reference<T>;
  using const_reference = thrust::device_reference<const T>;
  using size_type = std::size_t;
  using difference_type = std::ptrdiff_t;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;
  /// The same allocator for another element type.
  template <typename U>
  struct rebind {
    using other = ThrustAllocator<U>;
  };

  /// With no stream it works on the default one, as Thrust does. A bare handle must stay valid
  /// until the last block is freed.
  explicit ThrustAllocator(std::shared_ptr<Allocator> allocator, const StreamRef& stream = {})
      : allocator_(detail::reachable_from_kernels(std::move(allocator), kOnGpu)),
        stream_(kOnGpu && !detail::timeline_in(stream) ? detail::callers_stream(stream.native())
                                                       : stream) {}
  // No move: a container that was moved from may allocate again.
  ThrustAllocator(const ThrustAllocator&) = default;
  ThrustAllocator& operator=(const ThrustAllocator&) = default;
  template <typename U>
  ThrustAllocator(const ThrustAllocator<U>& other)
      : allocator_(other.allocator_), stream_(other.stream_) {}

  /// Room for `count` elements, ready for work on its stream.
  [[nodiscard]] pointer allocate(std::size_t count) {
    if (count > std::numeric_limits<std::size_t>::max() / sizeof(T)) {
      throw std::bad_array_new_length();
    }
    const AllocationOptions options{.alignment = alignof(T),
                                    .stream = detail::value_or_throw(stream_.for_allocation())};
    void* block = detail::value_or_throw(allocator_->allocate(count * sizeof(T), options));
    return pointer(static_cast<T*>(block));
  }
  /// Frees in the order of its stream. It cannot report a failure.
  void deallocate(pointer block, std::size_t) noexcept {
    (void)allocator_->deallocate(block.get(), stream_.for_free());
  }

  /// Equal ones free each other's blocks in the right stream's order.
  template <typename U>
  bool operator==(const ThrustAllocator<U>& other) const noexcept {
    return allocator_ == other.allocator_ && stream_.for_free() == other.stream_.for_free();
  }

 private:
  template <typename U>
  friend class ThrustAllocator;

  static constexpr bool kOnGpu = THRUST_DEVICE_SYSTEM == THRUST_DEVICE_SYSTEM_CUDA;

  std::shared_ptr<Allocator> allocator_;
  detail::BoundStream stream_;
};

}  // namespace snugfit
