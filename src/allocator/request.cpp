#include "allocator/request.hpp"

#include <algorithm>
#include <bit>
#include <string>

#include "allocator/automatic_limit.hpp"
#include "core/address.hpp"
#include "core/status.hpp"
#include "core/text.hpp"
#include "device/host/system_memory.hpp"

namespace snugfit::detail {
namespace {

std::string quoted_name(const Allocator& allocator) {
  return "'" + printable(allocator.name()) + "'";
}

}  // namespace

Status check_request(std::size_t bytes, std::size_t alignment) {
  if (!std::has_single_bit(alignment)) {
    return Error(ErrorCode::kBadAlignment,
                 "alignment " + std::to_string(alignment) + " is not a power of two");
  }
  if (alignment > kMaxRequestBytes) {
    return Error(ErrorCode::kBadAlignment,
                 "alignment " + std::to_string(alignment) + " is larger than any address space");
  }
  if (bytes > kMaxRequestBytes) {
    return Error(ErrorCode::kSizeOverflow,
                 "a request for " + std::to_string(bytes) +
                     " bytes is larger than any address space; was a negative size converted?");
  }
  return {};
}

Status check_request(std::size_t bytes, const AllocationOptions& options) {
  SNUGFIT_TRY(check_request(std::max(bytes, options.max_bytes), options.alignment));
  if (options.max_bytes == 0) return {};
  if (bytes > options.max_bytes) {
    return Error(ErrorCode::kPastMaxBytes, "a block of " + std::to_string(bytes) +
                                               " bytes is larger than its max_bytes, " +
                                               std::to_string(options.max_bytes));
  }
  if (!options.shareable && options.address == nullptr) return {};
  return Error(ErrorCode::kInvalidArgument,
               "a block with max_bytes can be neither shareable nor at a chosen address");
}

Status check_resize(const BlockInfo& block, std::size_t bytes) {
  SNUGFIT_TRY(check_request(bytes, kMinAlignment));
  if (block.max_bytes != 0 && bytes > block.max_bytes) {
    return Error(ErrorCode::kPastMaxBytes, "the block at " + format_address(block.address) +
                                               " cannot grow to " + std::to_string(bytes) +
                                               " bytes: its max_bytes is " +
                                               std::to_string(block.max_bytes));
  }
  if (block.max_bytes != 0 || bytes != 0) return {};
  return Error(ErrorCode::kInvalidArgument,
               "only a block with max_bytes can have 0 bytes; free this one instead");
}

Result<std::shared_ptr<Budget>> resolve_limit(const Limit& limit,
                                              const std::shared_ptr<Device>& device) {
  if (!device) return Error(ErrorCode::kInvalidArgument, "an allocator needs a device, not null");
  if (int{limit.bytes != 0} + int{limit.fraction != 0} + int{limit.budget != nullptr} > 1) {
    return Error(ErrorCode::kInvalidArgument,
                 "give the limit in one way only: as bytes, as a fraction or as a budget");
  }
  if (limit.budget) return limit.budget;
  if (limit.bytes != 0) return std::make_shared<Budget>(limit.bytes);
  if (limit.fraction == 0) return AutomaticLimit::budget_of(device);
  if (!(limit.fraction > 0 && limit.fraction <= 1)) {
    return Error(ErrorCode::kInvalidArgument, "a limit's fraction must be above 0 and at most 1");
  }
  const std::size_t total = device->info().total_bytes;
  if (total == 0) {
    return Error(ErrorCode::kUnsupported, "device " + device->info().name +
                                              " does not know its size; give the limit in bytes");
  }
  return std::make_shared<Budget>(
      static_cast<std::size_t>(static_cast<long double>(total) * limit.fraction));
}

std::size_t cap_to_device_size(const Device& device, std::size_t limit_bytes) noexcept {
  const std::size_t total = device.info().total_bytes;
  return total != 0 ? std::min(total, limit_bytes) : limit_bytes;
}

std::optional<std::size_t> address_quota_left(const Device& device) {
  return device.info().backend != "simulated" ? unused_address_quota() : std::nullopt;
}

Error double_free_error(const Allocator& allocator, const void* pointer) {
  return Error(ErrorCode::kDoubleFree, format_address(pointer) + " is free memory of " +
                                           quoted_name(allocator) + ": it was already freed");
}

Error foreign_pointer_error(const Allocator& allocator, const void* pointer) {
  return Error(ErrorCode::kForeignPointer,
               format_address(pointer) + " does not belong to " + quoted_name(allocator));
}

Error interior_pointer_error(const Allocator& allocator, const void* pointer,
                             const BlockInfo& block) {
  return Error(ErrorCode::kInteriorPointer,
               format_address(pointer) + " is " +
                   std::to_string(to_address(pointer) - to_address(block.address)) +
                   " bytes into block " + std::to_string(block.id) + " of " +
                   quoted_name(allocator) + ", which starts at " + format_address(block.address));
}

Error no_room_in_place_error(const void* pointer, std::size_t bytes, const char* why) {
  return Error(ErrorCode::kNoRoomInPlace, "the block at " + format_address(pointer) +
                                              " cannot grow to " + format_bytes(bytes) +
                                              " in place: " + why);
}

Error changed_meanwhile_error(const void* pointer) {
  return Error(ErrorCode::kFailedPrecondition,
               "another thread or a callback has freed or resized the block at " +
                   format_address(pointer) + " during this call");
}

Error forked_error(const Device& device) {
  return Error(ErrorCode::kForked, "device " + device.info().name +
                                       " cannot be used after fork; start the child with spawn");
}

}  // namespace snugfit::detail
