#include "snugfit/device_memory.hpp"

#include <string>

#include "core/status.hpp"
#include "core/text.hpp"

namespace snugfit::detail {

using std::to_string;

Error bad_array_count(std::int64_t count, std::size_t element_bytes) noexcept {
  const Status refusal = catching([&]() -> Status {
    const std::string request =
        "a request for " + to_string(count) +
        (element_bytes == 1 ? " bytes" : " elements of " + to_string(element_bytes) + " bytes");
    if (count < 0) return Error(ErrorCode::kInvalidArgument, request + " is negative");
    return Error(ErrorCode::kSizeOverflow, request + " is larger than any address space");
  });
  return refusal.error();
}

Status check_slice(std::int64_t offset, std::int64_t count, std::size_t size) noexcept {
  const auto first = static_cast<std::size_t>(offset);
  if (offset >= 0 && count >= 0 && first <= size &&
      static_cast<std::size_t>(count) <= size - first) {
    return {};
  }
  return catching([&]() -> Status {
    return Error(ErrorCode::kInvalidArgument, "a slice of " + to_string(count) + " elements from " +
                                                  to_string(offset) + " lies outside a view of " +
                                                  to_string(size));
  });
}

Error bad_cast(const void* address, std::size_t bytes, std::size_t element_bytes,
               std::size_t alignment) noexcept {
  const Status refusal = catching([&]() -> Status {
    if (bytes % element_bytes != 0) {
      return Error(ErrorCode::kInvalidArgument, to_string(bytes) +
                                                    " bytes are no whole number of elements of " +
                                                    to_string(element_bytes));
    }
    return Error(ErrorCode::kBadAlignment,
                 format_address(address) + " is not aligned to " + to_string(alignment) + " bytes");
  });
  return refusal.error();
}

}  // namespace snugfit::detail
