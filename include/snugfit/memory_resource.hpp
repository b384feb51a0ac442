#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <memory_resource>
#include <new>

#include "snugfit/allocator.hpp"
#include "snugfit/detail/binding.hpp"

namespace snugfit {

/// What the standard library's adaptors throw when a request fails, for whatever reason.
class AllocationError : public std::bad_alloc {
 public:
  explicit AllocationError(Error error) noexcept : error_(std::move(error)) {}
  const char* what() const noexcept override { return error_.message(); }
  const Error& error() const noexcept { return error_; }

 private:
  Error error_;
};

/// A std::pmr resource over an allocator whose memory the host can address. It keeps the allocator
/// alive. Containers take over the blocks of an equal resource, so two are equal when their blocks
/// are alike: in allocator, stream, tag, group, alignment and being shareable.
class MemoryResource final : public std::pmr::memory_resource {
 public:
  /// Each request has these options, and at least their alignment. Its memory is always ready for
  /// the host, and is freed in the order of the stream. Once a Stream has died requests fail; a
  /// bare handle must stay valid until the last free. Refuses `max_bytes` and `address`.
  static Result<MemoryResource> create(std::shared_ptr<Allocator> allocator,
                                       const AllocationOptions& options = {}) noexcept;

  // No move: a container that was moved from may allocate again.
  MemoryResource(const MemoryResource&) = default;
  MemoryResource& operator=(const MemoryResource&) = default;

  const std::shared_ptr<Allocator>& allocator() const noexcept { return allocator_; }

 private:
  MemoryResource(std::shared_ptr<Allocator> allocator, const AllocationOptions& options) noexcept;

  void* do_allocate(std::size_t bytes, std::size_t alignment) override;
  void do_deallocate(void* pointer, std::size_t bytes, std::size_t alignment) override;
  bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override;

  std::shared_ptr<Allocator> allocator_;
  detail::BoundStream stream_;
  AllocationOptions options_;
};

/// A standard allocator. Unlike std::pmr's, it owns its resource and moves with the container.
template <typename T>
class StdAllocator {
 public:
  using value_type = T;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  StdAllocator(const MemoryResource& resource) noexcept : resource_(resource) {}
  template <typename U>
  StdAllocator(const StdAllocator<U>& other) noexcept : resource_(other.resource()) {}

  const MemoryResource& resource() const noexcept { return resource_; }

  /// Room for `count` elements. A failure throws AllocationError.
  [[nodiscard]] T* allocate(std::size_t count) {
    if (count > std::numeric_limits<std::size_t>::max() / sizeof(T)) {
      throw std::bad_array_new_length();
    }
    return static_cast<T*>(resource_.allocate(count * sizeof(T), alignof(T)));
  }
  /// Frees in the order of the resource's stream. It cannot report a failure.
  void deallocate(T* pointer, std::size_t count) noexcept {
    resource_.deallocate(pointer, count * sizeof(T), alignof(T));
  }

  template <typename U>
  bool operator==(const StdAllocator<U>& other) const noexcept {
    return resource_ == other.resource();
  }

 private:
  MemoryResource resource_;
};

}  // namespace snugfit
