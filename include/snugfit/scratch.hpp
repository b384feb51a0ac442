#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "snugfit/adapter.hpp"

namespace snugfit {

/// Workspace for a kernel launch, used by one thread at a time. The memory lasts until the scratch
/// allocator is reset or destroyed, and the work queued on its stream by then has finished.
class ScratchAllocator {
 public:
  ScratchAllocator(const ScratchAllocator&) = delete;
  ScratchAllocator& operator=(const ScratchAllocator&) = delete;
  virtual ~ScratchAllocator() = default;

  /// What may still be asked for, or none if no limit is known. Choose the algorithm by it.
  virtual std::optional<std::size_t> limit_bytes() const noexcept = 0;

  /// `count` elements that the kernel can do without: the request is `optional`, so it evicts
  /// nothing. Past the limit, or when the allocator is full, it is kOutOfMemory, and the caller may
  /// ask again for less.
  template <typename T = std::byte>
  Result<DeviceMemory<T>> allocate(std::int64_t count) noexcept {
    return allocate_as<T>(count, [&](std::size_t bytes) { return do_allocate(bytes); });
  }
  /// It is `optional` whatever the options say. A stream among them replaces the bound one.
  template <typename T = std::byte>
  Result<DeviceMemory<T>> allocate(std::int64_t count, AllocationOptions options) noexcept {
    options.optional = true;
    return allocate_as<T>(
        count, [&](std::size_t bytes) { return do_allocate_with_options(bytes, options); });
  }
  /// `count` elements that the kernel cannot do without: the request is never `optional`, so caches
  /// give way to it and it can be retried. The scratch allocator's own limit still holds.
  template <typename T = std::byte>
  Result<DeviceMemory<T>> allocate_required(std::int64_t count,
                                            AllocationOptions options = {}) noexcept {
    options.optional = false;
    return allocate_as<T>(
        count, [&](std::size_t bytes) { return do_allocate_with_options(bytes, options); });
  }

 protected:
  ScratchAllocator() = default;

  /// What a subclass implements. The memory must be aligned for the caller's element type.
  virtual Result<DeviceMemory<>> do_allocate(std::size_t bytes) noexcept = 0;
  /// Unless it is overridden, both kinds of request go to do_allocate, and every option that a
  /// caller can set is kUnsupported.
  virtual Result<DeviceMemory<>> do_allocate_with_options(std::size_t bytes,
                                                          AllocationOptions& options) noexcept;

 private:
  template <typename T, typename Allocate>
  static Result<DeviceMemory<T>> allocate_as(std::int64_t count, Allocate allocate_bytes) noexcept {
    static_assert(alignof(T) <= kMinAlignment);
    if (!detail::is_array_count(count, sizeof(T))) return detail::bad_array_count(count, sizeof(T));
    const Result<DeviceMemory<>> memory =
        allocate_bytes(static_cast<std::size_t>(count) * sizeof(T));
    if (!memory) return memory.error();
    return memory->template as<T>();
  }
};

/// Gives any number of buffers, under a limit on their sum. They cannot grow, so `max_bytes` is
/// kInvalidArgument.
class OwningScratchAllocator : public ScratchAllocator {
 public:
  /// Its buffers come from `allocator`, and are made and freed on `stream`.
  OwningScratchAllocator(std::shared_ptr<Allocator> allocator, const StreamRef& stream,
                         std::optional<std::size_t> limit_bytes = {}) noexcept
      : limit_(limit_bytes), binding_(std::move(allocator), stream) {}
  /// On the stream that `source` has bound for the device. It must outlive the requests, and the
  /// calls of limit_bytes. If its class takes no options, it is not told what is `optional`.
  OwningScratchAllocator(DeviceMemoryAllocator& source, int device_ordinal,
                         std::optional<std::size_t> limit_bytes = {}) noexcept
      : source_(&source), ordinal_(device_ordinal), limit_(limit_bytes) {}
  ~OwningScratchAllocator() override {
    if (!first_.empty()) (void)binding_->deallocate(first_.data());
  }

  /// The lesser of what its own limit leaves and Allocator::available_bytes, which may ask the
  /// driver. A request does not need it.
  std::optional<std::size_t> limit_bytes() const noexcept override;
  /// The sum of its buffers since the last reset.
  std::size_t used_bytes() const noexcept { return used_bytes_; }

  /// Frees the buffers in stream order, and is as new. A buffer whose free fails is kept for the
  /// next reset, and the first error is returned.
  Status reset() noexcept;

 protected:
  /// Every request comes here, so an override sees those with options too. It honours them by
  /// calling this one.
  Result<DeviceMemory<>> do_allocate(std::size_t bytes) noexcept override;
  Result<DeviceMemory<>> do_allocate_with_options(std::size_t bytes,
                                                  AllocationOptions& options) noexcept override;

 private:
  Error past_the_limit(std::size_t bytes) const noexcept;
  Result<DeviceMemory<>> allocate_block(std::size_t bytes, AllocationOptions& options) noexcept;
  Result<DeviceMemory<>> allocate_buffer(std::size_t bytes, AllocationOptions& options) noexcept;
  Result<DeviceMemory<>> keep(Result<OwningDeviceMemory> buffer) noexcept;
  void free_buffers(Status& first_failure) noexcept;

  /// Null if it was given an allocator.
  DeviceMemoryAllocator* source_ = nullptr;
  int ordinal_ = 0;
  std::optional<std::size_t> limit_;
  std::size_t used_bytes_ = 0;
  /// Of the request that is under way, if it has any.
  AllocationOptions* options_ = nullptr;
  bool were_options_seen_ = false;
  /// Most launches take one block, on the bound stream. It needs no heap, and no buffer of its own.
  DeviceMemory<> first_;
  std::vector<OwningDeviceMemory> buffers_;
  /// That of the allocator that it was given, or else the source's while there is a first block.
  detail::BindingRef binding_;
};

/// Gives one buffer: once it has given any bytes, its limit is 0 and a request is
/// kFailedPrecondition, until it is reset.
class OneTimeScratchAllocator final : public OwningScratchAllocator {
 public:
  using OwningScratchAllocator::OwningScratchAllocator;

  /// 0 once it has given its buffer, and until then what an OwningScratchAllocator's would be.
  std::optional<std::size_t> limit_bytes() const noexcept override;

 private:
  Result<DeviceMemory<>> do_allocate(std::size_t bytes) noexcept override;
};

}  // namespace snugfit
