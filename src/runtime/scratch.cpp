#include "snugfit/scratch.hpp"

#include <string>

#include "core/status.hpp"

namespace snugfit {

OwningScratchAllocator::OwningScratchAllocator(std::shared_ptr<Allocator> allocator,
                                               const StreamRef& stream,
                                               std::optional<std::size_t> limit_bytes) noexcept
    : own_source_(std::in_place, std::move(allocator), stream),
      source_(*own_source_),
      ordinal_(own_source_->device_ordinal()),
      limit_(limit_bytes) {}

OwningScratchAllocator::OwningScratchAllocator(DeviceMemoryAllocator& source, int device_ordinal,
                                               std::optional<std::size_t> limit_bytes) noexcept
    : source_(source), ordinal_(device_ordinal), limit_(limit_bytes) {}

std::optional<std::size_t> OwningScratchAllocator::limit_bytes() const noexcept {
  if (!limit_) return std::nullopt;
  return *limit_ - used_bytes_;
}

Result<DeviceMemory<>> OwningScratchAllocator::do_allocate(std::size_t bytes) noexcept {
  return detail::catching([&]() -> Result<DeviceMemory<>> {
    if (limit_ && bytes > *limit_ - used_bytes_) {
      return Error(ErrorCode::kOutOfMemory, "out of scratch memory: cannot allocate " +
                                                format_bytes(bytes) + " (" + std::to_string(bytes) +
                                                " bytes) with " + format_bytes(used_bytes_) +
                                                " used of a limit of " + format_bytes(*limit_));
    }
    auto buffer = source_.allocate(ordinal_, static_cast<std::int64_t>(bytes));
    if (!buffer) return buffer.error();
    const DeviceMemory<> memory = buffer->memory();
    if (bytes > 0) buffers_.push_back(*std::move(buffer));
    used_bytes_ += bytes;
    return memory;
  });
}

std::optional<std::size_t> OneTimeScratchAllocator::limit_bytes() const noexcept {
  return used_bytes() > 0 ? 0 : OwningScratchAllocator::limit_bytes();
}

Result<DeviceMemory<>> OneTimeScratchAllocator::do_allocate(std::size_t bytes) noexcept {
  if (used_bytes() == 0) return OwningScratchAllocator::do_allocate(bytes);
  return Error(ErrorCode::kFailedPrecondition,
               "a one-time scratch allocator has given its buffer already; use an "
               "OwningScratchAllocator for several");
}

}  // namespace snugfit
