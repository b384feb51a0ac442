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

  /// Zero bytes gives an empty buffer. An unknown device or space is kNotFound, and lack of memory
  /// kOutOfMemory. The size is signed so that a negative one can be refused.
  Result<OwningDeviceMemory> allocate(int device_ordinal, std::int64_t size,
                                      bool retry_on_failure = false,
                                      MemorySpace memory_space = {}) noexcept;

  template <typename T>
  Result<OwningDeviceMemory> allocate_array(int device_ordinal, std::int64_t count,
                                            bool retry_on_failure = false,
                                            MemorySpace memory_space = {}) noexcept {
    static_assert(alignof(T) <= kMinAlignment);
    const Result<std::size_t> bytes = detail::array_bytes(count, sizeof(T));
    if (!bytes) return bytes.error();
    return do_allocate(device_ordinal, *bytes, retry_on_failure, memory_space);
  }

  /// Frees, in stream order, what an owning buffer has released.
  virtual Status deallocate(int device_ordinal, DeviceMemory<> memory) noexcept = 0;
  /// The stream that the device's buffers are ordered on; kNotFound if none was bound.
  virtual Result<StreamRef> get_stream(int device_ordinal) const noexcept = 0;

 protected:
  DeviceMemoryAllocator() = default;
  DeviceMemoryAllocator(const DeviceMemoryAllocator&) = default;
  DeviceMemoryAllocator& operator=(const DeviceMemoryAllocator&) = default;

  virtual Result<OwningDeviceMemory> do_allocate(int device_ordinal, std::size_t bytes,
                                                 bool retry_on_failure,
                                                 MemorySpace memory_space) noexcept = 0;
};

/// Presents one allocator as a DeviceMemoryAllocator. Cheap to copy; its buffers may outlive it.
class AllocatorAdapter final : public DeviceMemoryAllocator {
 public:
  /// Bound to `stream`, or with none only to the device. It answers to the device's own ordinal
  /// unless given another, and its memory space is the allocator's memory type.
  explicit AllocatorAdapter(std::shared_ptr<Allocator> allocator, const StreamRef& stream = {},
                            std::optional<int> device_ordinal = {}) noexcept;

  const std::shared_ptr<Allocator>& allocator() const noexcept { return allocator_; }
  int device_ordinal() const noexcept { return ordinal_; }

  Status deallocate(int device_ordinal, DeviceMemory<> memory) noexcept override;
  Result<StreamRef> get_stream(int device_ordinal) const noexcept override;

 private:
  friend class MultiDeviceAdapter;

  Result<OwningDeviceMemory> do_allocate(int device_ordinal, std::size_t bytes,
                                         bool retry_on_failure,
                                         MemorySpace memory_space) noexcept override;
  Status check_device(int device_ordinal) const;

  std::shared_ptr<Allocator> allocator_;
  detail::BoundStream stream_;
  int ordinal_;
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
  MultiDeviceAdapter() = default;

  Result<OwningDeviceMemory> do_allocate(int device_ordinal, std::size_t bytes,
                                         bool retry_on_failure,
                                         MemorySpace memory_space) noexcept override;
  Result<std::size_t> route(int device_ordinal, MemorySpace memory_space) const noexcept;
  /// The usual stream of the adapter's device, if that is bare and another adapter's.
  detail::ForeignHandle usual_handle_for(const AllocatorAdapter& adapter) const noexcept;

  std::vector<AllocatorAdapter> adapters_;
};

}  // namespace snugfit
