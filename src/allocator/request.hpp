#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>

#include "snugfit/allocator.hpp"
#include "snugfit/budget.hpp"

// The checks, limits and errors that every allocator shares.
namespace snugfit::detail {

/// Refuses an alignment that is no power of two and a size that nothing could hold.
Status check_request(std::size_t bytes, std::size_t alignment);

/// The same for a whole request, with its `max_bytes`.
Status check_request(std::size_t bytes, const AllocationOptions& options);
/// Refuses a size that the block may not have.
Status check_resize(const BlockInfo& block, std::size_t bytes);

/// The request's, the device's, or the least that any block gets.
inline std::size_t alignment_on(const Device& device, std::size_t alignment) noexcept {
  return std::max({alignment, device.info().block_alignment, kMinAlignment});
}
inline bool is_past_largest_allocation(const Device& device, std::size_t bytes) noexcept {
  const std::size_t largest = device.info().largest_allocation_bytes;
  return largest != 0 && bytes > largest;
}

/// The budget that `limit` means on `device`.
Result<std::shared_ptr<Budget>> resolve_limit(const Limit& limit,
                                              const std::shared_ptr<Device>& device);

/// The most that could ever be held on `device` under `limit_bytes`.
std::size_t cap_to_device_size(const Device& device, std::size_t limit_bytes) noexcept;

/// What is left of the process's quota of addresses, if it has one and the device draws on it.
std::optional<std::size_t> address_quota_left(const Device& device);

Error double_free_error(const Allocator& allocator, const void* pointer);
Error foreign_pointer_error(const Allocator& allocator, const void* pointer);
Error interior_pointer_error(const Allocator& allocator, const void* pointer,
                             const BlockInfo& block);
/// `why` ends the sentence.
Error no_room_in_place_error(const void* pointer, std::size_t bytes, const char* why);
Error changed_meanwhile_error(const void* pointer);
Error forked_error(const Device& device);

}  // namespace snugfit::detail
