#include "runtime/plain_request.hpp"

#include <bit>
#include <string>

#include "core/status.hpp"

namespace snugfit::detail {

Status check_plain(const AllocationOptions& options, std::string_view taker) noexcept {
  // By structured binding, so that a new option does not compile until it is listed.
  const auto& [alignment, stream, tag, group, retry_on_failure, allow_host_wait, shareable, address,
               synchronous, optional, max_bytes] = options;
  const std::pair<const char*, bool> are_set[] = {
      {"alignment", alignment > kMinAlignment || !std::has_single_bit(alignment)},
      {"stream", !stream.is_none()},
      {"tag", tag != Tag()},
      {"group", group != Group()},
      {"retry_on_failure", retry_on_failure},
      {"allow_host_wait", !allow_host_wait},
      {"shareable", shareable},
      {"address", address != nullptr},
      {"synchronous", synchronous},
      {"optional", optional},
      {"max_bytes", max_bytes != 0}};
  for (const auto& option : are_set) {
    if (!option.second) continue;
    return catching([&]() -> Status {
      return Error(ErrorCode::kUnsupported,
                   "this " + std::string(taker) + " cannot honour the option '" + option.first +
                       "': its class does not override do_allocate_with_options");
    });
  }
  return {};
}

}  // namespace snugfit::detail
