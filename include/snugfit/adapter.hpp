#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "snugfit/allocator.hpp"
#include "snugfit/owning_device_memory.hpp"

namespace snugfit {

/// Which memory of a device a request wants. None means the device's usual memory.
using MemorySpace = std::optional<MemoryType>;

/// What a runtime's kernels allocate from: owning buffers by device and memory space. Thread-safe.
class DeviceMemoryAllocator {
 public:
  virtual ~DeviceMemoryAllocator() = default;

  /// Zero bytes gives an empty buffer, unless there is a `max_bytes`. An unknown device or space is
  /// kNotFound, and lack of memory kOutOfMemory. The size is signed so that a negative one can be
  /// refused. The buffer is made and freed on the options' stream, or with none on the bound one.
  [[gnu::always_inline]] Result<OwningDeviceMemory> allocate(
      int device_ordinal, std::int64_t size, AllocationOptions options,
      const MemorySpace& memory_space = {}) noexcept {
    return allocate_elements<std::byte>(device_ordinal, size, options, memory_space);
  }
  /// The same, with `retry_on_failure` as its only option.
  [[gnu::always_inline]] Result<OwningDeviceMemory> allocate(
      int device_ordinal, std::int64_t size, bool retry_on_failure = false,
      const MemorySpace& memory_space = {}) noexcept {
    return allocate_array<std::byte>(device_ordinal, size, retry_on_failure, memory_space);
  }

  /// A buffer for `count` elements. The options' `max_bytes` still counts bytes.
  template <typename T>
  [[gnu::always_inline]] Result<OwningDeviceMemory> allocate_array(
      int device_ordinal, std::int64_t count, AllocationOptions options,
      const MemorySpace& memory_space = {}) noexcept {
    return allocate_elements<T>(device_ordinal, count, options, memory_space);
  }
  /// The same, with `retry_on_failure` as its only option.
  template <typename T>
  [[gnu::always_inline]] Result<OwningDeviceMemory> allocate_array(
      int device_ordinal, std::int64_t count, bool retry_on_failure = false,
      const MemorySpace& memory_space = {}) noexcept {
    return allocate_array<T>(device_ordinal, count, {.retry_on_failure = retry_on_failure},
                             memory_space);
  }

  /// Allocator::available_bytes of the device's usual memory: 0 for a device that is not served,
  /// and none from a class that cannot tell.
  std::optional<std::size_t> available_bytes(int device_ordinal) const noexcept {
    return do_available_bytes(device_ordinal);
  }

  /// Frees, in stream order, what an owning buffer has released.
  virtual Status deallocate(int device_ordinal, DeviceMemory<> memory) noexcept = 0;
  /// The stream that the device's buffers are ordered on; kNotFound if none was bound.
  virtual Result<StreamRef> get_stream(int device_ordinal) const noexcept = 0;

 protected:
  DeviceMemoryAllocator() = default;
  DeviceMemoryAllocator(const DeviceMemoryAllocator&) = default;
  DeviceMemoryAllocator& operator=(const DeviceMemoryAllocator&) = default;

  /// What a subclass implements. The size has been checked, and may be 0.
  virtual Result<OwningDeviceMemory> do_allocate(int device_ordinal, std::size_t bytes,
                                                 bool retry_on_failure,
                                                 MemorySpace memory_space) noexcept = 0;
  /// Every request comes here first. Unless it is overridden it calls do_allocate, and every option
  /// but `retry_on_failure` is kUnsupported.
  virtual Result<OwningDeviceMemory> do_allocate_with_options(int device_ordinal, std::size_t bytes,
                                                              const AllocationOptions& options,
                                                              MemorySpace memory_space) noexcept;
  /// Answers available_bytes. It gives none unless it is overridden.
  virtual std::optional<std::size_t> do_available_bytes(int device_ordinal) const noexcept;

 private:
  friend class OwningScratchAllocator;

  /// The short way of the library's own adapters: null if the request takes more than a binding.
  virtual const detail::BindingRef* binding_for(int device_ordinal,
                                                const MemorySpace& memory_space) const noexcept;

  template <typename T>
  [[gnu::always_inline]] Result<OwningDeviceMemory> allocate_elements(
      int device_ordinal, std::int64_t count, AllocationOptions& options,
      const MemorySpace& memory_space) noexcept {
    static_assert(alignof(T) <= kMinAlignment);
    if (!detail::is_array_count(count, sizeof(T))) return detail::bad_array_count(count, sizeof(T));
    const std::size_t bytes = static_cast<std::size_t>(count) * sizeof(T);
    if (const detail::BindingRef* const binding = binding_for(device_ordinal, memory_space))
        [[likely]]
      return detail::allocate_buffer(*binding, bytes, options);
    return do_allocate_with_options(device_ordinal, bytes, options, memory_space);
  }
};

/// Presents one allocator as a DeviceMemoryAllocator. Cheap to copy; its buffers may outlive it.
class AllocatorAdapter final : public DeviceMemoryAllocator {
 public:
  /// Bound to `stream`, or with none only to the device. It answers to the device's own ordinal
  /// unless given another, and its memory space is the allocator's memory type.
  explicit AllocatorAdapter(std::shared_ptr<Allocator> allocator, const StreamRef& stream = {},
                            std::optional<int> device_ordinal = {}) noexcept;

  const std::shared_ptr<Allocator>& allocator() const noexcept { return binding_.allocator(); }
  int device_ordinal() const noexcept { return ordinal_; }

  Status deallocate(int device_ordinal, DeviceMemory<> memory) noexcept override;
  Result<StreamRef> get_stream(int device_ordinal) const noexcept override;

 private:
  friend class MultiDeviceAdapter;

  Result<OwningDeviceMemory> do_allocate(int device_ordinal, std::size_t bytes,
                                         bool retry_on_failure,
                                         MemorySpace memory_space) noexcept override;
  Result<OwningDeviceMemory> do_allocate_with_options(int device_ordinal, std::size_t bytes,
                                                      const AllocationOptions& options,
                                                      MemorySpace memory_space) noexcept override;
  const detail::BindingRef* binding_for(int device_ordinal,
                                        const MemorySpace& memory_space) const noexcept override {
    return serves(device_ordinal, memory_space) ? &binding_ : nullptr;
  }
  std::optional<std::size_t> do_available_bytes(int device_ordinal) const noexcept override;

  bool serves(int device_ordinal, const MemorySpace& memory_space = {}) const noexcept {
    return binding_ && device_ordinal == ordinal_ &&
           (!memory_space || *memory_space == memory_type_);
  }
  Error refusal(int device_ordinal, const MemorySpace& memory_space = {}) const noexcept;

  int ordinal_;
  MemoryType memory_type_;
  detail::BindingRef binding_;
};

/// Routes by device and memory space. A device's usual memory is MemoryType::kDevice, or failing
/// that the first adapter given for it; get_stream asks that adapter. The frees of the device's
/// other spaces wait for that stream too.
class MultiDeviceAdapter final : public DeviceMemoryAllocator {
 public:
  /// Refuses two adapters with the same ordinal and memory type.
  static Result<MultiDeviceAdapter> create(std::vector<AllocatorAdapter> adapters) noexcept;

  Status deallocate(int device_ordinal, DeviceMemory<> memory) noexcept override;
  Result<StreamRef> get_stream(int device_ordinal) const noexcept override;

 private:
  struct Route {
    bool serves(int device_ordinal, const MemorySpace& memory_space) const noexcept;

    AllocatorAdapter adapter;
    bool is_usual = false;
  };

  MultiDeviceAdapter() = default;

  Result<OwningDeviceMemory> do_allocate(int device_ordinal, std::size_t bytes,
                                         bool retry_on_failure,
                                         MemorySpace memory_space) noexcept override;
  Result<OwningDeviceMemory> do_allocate_with_options(int device_ordinal, std::size_t bytes,
                                                      const AllocationOptions& options,
                                                      MemorySpace memory_space) noexcept override;
  const detail::BindingRef* binding_for(int device_ordinal,
                                        const MemorySpace& memory_space) const noexcept override;
  std::optional<std::size_t> do_available_bytes(int device_ordinal) const noexcept override;

  /// The index of the route, or the number of routes if there is none.
  std::size_t find(int device_ordinal, const MemorySpace& memory_space = {}) const noexcept;
  Error refusal(int device_ordinal, const MemorySpace& memory_space = {}) const noexcept;

  std::vector<Route> routes_;
};

}  // namespace snugfit
