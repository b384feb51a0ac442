#include "capi/boundary.hpp"

#include <algorithm>
#include <cstring>
#include <string>

namespace snugfit::detail {
namespace {

// Every struct grows in steps of this size, starting with its struct_size field.
constexpr std::size_t kStep = sizeof(std::size_t);
// Anything larger is a field that was never set.
constexpr std::size_t kMaxStructBytes = 4096;

}  // namespace

Error null_argument(const char* name) {
  return Error(ErrorCode::kInvalidArgument, std::string(name) + " is null");
}

Status check_flags(std::uint32_t flags, std::uint32_t known) {
  if ((flags & ~known) == 0) return {};
  return Error(ErrorCode::kUnsupported,
               "this snugfit does not know the flags " + std::to_string(flags & ~known));
}

Status check_struct_size(std::size_t struct_size) {
  if (struct_size > kStep && struct_size <= kMaxStructBytes && struct_size % kStep == 0) return {};
  return Error(ErrorCode::kInvalidArgument, "struct_size is " + std::to_string(struct_size) +
                                                "; initialise the struct with SNUGFIT_INIT");
}

Status read_struct_bytes(const void* from, std::size_t their_size, void* to, std::size_t our_size) {
  SNUGFIT_TRY(check_struct_size(their_size));
  const std::size_t common = std::min(their_size, our_size);
  const auto* bytes = static_cast<const unsigned char*>(from);
  if (std::any_of(bytes + common, bytes + their_size, [](unsigned char b) { return b != 0; })) {
    return Error(ErrorCode::kUnsupported, "an option is set that needs a newer snugfit");
  }
  std::memcpy(to, from, common);
  return {};
}

void write_struct_bytes(const void* from, std::size_t our_size, void* to, std::size_t their_size) {
  const std::size_t common = std::min(their_size, our_size);
  auto* bytes = static_cast<unsigned char*>(to);
  std::memcpy(bytes + kStep, static_cast<const unsigned char*>(from) + kStep, common - kStep);
  std::memset(bytes + common, 0, their_size - common);
}

}  // namespace snugfit::detail
