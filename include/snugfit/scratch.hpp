#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "snugfit/adapter.hpp"

namespace snugfit {

/// Workspace for a kernel launch, used by one thread at a time. The memory lasts until the scratch
/// allocator is destroyed and the work queued on its stream by then has finished.
class ScratchAllocator {
 public:
  ScratchAllocator(const ScratchAllocator&) = delete;
  ScratchAllocator& operator=(const ScratchAllocator&) = delete;
  virtual ~ScratchAllocator() = default;

  /// What may still be asked for, or none if there is no limit. Choose the algorithm by it.
  virtual std::optional<std::size_t> limit_bytes() const noexcept = 0;

  /// `count` elements. Past the limit, or when the allocator is full, it is kOutOfMemory, and the
  /// caller may ask again for less.
  template <typename T = std::byte>
  Result<DeviceMemory<T>> allocate(std::int64_t count) noexcept {
    static_assert(alignof(T) <= kMinAlignment);
    const Result<std::size_t> bytes = detail::array_bytes(count, sizeof(T));
    if (!bytes) return bytes.error();
    const Result<DeviceMemory<>> memory = do_allocate(*bytes);
    if (!memory) return memory.error();
    return memory->template as<T>();
  }

 protected:
  ScratchAllocator() = default;

  virtual Result<DeviceMemory<>> do_allocate(std::size_t bytes) noexcept = 0;
};

/// Gives any number of buffers, under a limit on their sum.
class OwningScratchAllocator : public ScratchAllocator {
 public:
  OwningScratchAllocator(std::shared_ptr<Allocator> allocator, const StreamRef& stream,
                         std::optional<std::size_t> limit_bytes = {}) noexcept;
  /// On the stream that `source`, which must outlive the requests, has bound for the device.
  OwningScratchAllocator(DeviceMemoryAllocator& source, int device_ordinal,
                         std::optional<std::size_t> limit_bytes = {}) noexcept;

  std::optional<std::size_t> limit_bytes() const noexcept override;
  std::size_t used_bytes() const noexcept { return used_bytes_; }

 protected:
  Result<DeviceMemory<>> do_allocate(std::size_t bytes) noexcept override;

 private:
  std::optional<AllocatorAdapter> own_source_;
  DeviceMemoryAllocator& source_;
  int ordinal_;
  std::optional<std::size_t> limit_;
  std::size_t used_bytes_ = 0;
  std::vector<OwningDeviceMemory> buffers_;
};

/// Gives one buffer: once it has given any bytes, its limit is 0 and a request is
/// kFailedPrecondition.
class OneTimeScratchAllocator final : public OwningScratchAllocator {
 public:
  using OwningScratchAllocator::OwningScratchAllocator;

  std::optional<std::size_t> limit_bytes() const noexcept override;

 private:
  Result<DeviceMemory<>> do_allocate(std::size_t bytes) noexcept override;
};

}  // namespace snugfit
