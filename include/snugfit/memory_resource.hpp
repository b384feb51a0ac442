#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <memory_resource>
#include <new>

#include "snugfit/allocator.hpp"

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

/// A std::pmr resource over an allocator whose memory the host can address. Copies are equal, and
/// keep the allocator alive.
class MemoryResource final : public std::pmr::memory_resource {
 public:
  static Result<MemoryResource> create(std::shared_ptr<Allocator> allocator) noexcept;

  // No move: a container that was moved from may allocate again.
  MemoryResource(const MemoryResource&) = default;
  MemoryResource& operator=(const MemoryResource&) = default;

  const std::shared_ptr<Allocator>& allocator() const noexcept { return allocator_; }

 private:
  explicit MemoryResource(std::shared_ptr<Allocator> allocator) noexcept
      : allocator_(std::move(allocator)) {}

  void* do_allocate(std::size_t bytes, std::size_t alignment) override;
  void do_deallocate(void* pointer, std::size_t bytes, std::size_t alignment) override;
  bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override;

  std::shared_ptr<Allocator> allocator_;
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

  [[nodiscard]] T* allocate(std::size_t count) {
    if (count > std::numeric_limits<std::size_t>::max() / sizeof(T)) {
      throw std::bad_array_new_length();
    }
    return static_cast<T*>(resource_.allocate(count * sizeof(T), alignof(T)));
  }
  void deallocate(T* pointer, std::size_t count) noexcept {
    resource_.deallocate(pointer, count * sizeof(T), alignof(T));
  }

  template <typename U>
  bool operator==(const StdAllocator<U>& other) const noexcept {
    return resource_.allocator() == other.resource().allocator();
  }

 private:
  MemoryResource resource_;
};

}  // namespace snugfit
