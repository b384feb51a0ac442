#include "snugfit/device_memory.hpp"

#include <string>

#include "core/address.hpp"
#include "core/status.hpp"
#include "core/text.hpp"
#include "snugfit/bytes.hpp"

namespace snugfit::detail {

using std::to_string;

Result<std::size_t> array_bytes(std::int64_t count, std::size_t element_bytes) noexcept {
  const auto elements = static_cast<std::size_t>(count);
  if (count >= 0 && elements <= kMaxRequestBytes / element_bytes) return elements * element_bytes;
  return catching([&]() -> Result<std::size_t> {
    const std::string request =
        "a request for " + to_string(count) +
        (element_bytes == 1 ? " bytes" : " elements of " + to_string(element_bytes) + " bytes");
    if (count < 0) return Error(ErrorCode::kInvalidArgument, request + " is negative");
    return Error(ErrorCode::kSizeOverflow, request + " is larger than any address space");
  });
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

Status check_cast(const void* address, std::size_t bytes, std::size_t element_bytes,
                  std::size_t alignment) noexcept {
  return catching([&]() -> Status {
    if (bytes % element_bytes != 0) {
      return Error(ErrorCode::kInvalidArgument, to_string(bytes) +
                                                    " bytes are no whole number of elements of " +
                                                    to_string(element_bytes));
    }
    if (to_address(address) % alignment == 0) return {};
    return Error(ErrorCode::kBadAlignment,
                 format_address(address) + " is not aligned to " + to_string(alignment) + " bytes");
  });
}

}  // namespace snugfit::detail
