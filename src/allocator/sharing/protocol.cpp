#include "allocator/sharing/protocol.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/text.hpp"

namespace snugfit {
namespace detail {
namespace {

constexpr std::string_view kHandleStart = "snugfit-block-";
constexpr std::string_view kHandleVersion = "1";

std::string_view take_field(std::string_view& text) {
  const std::string_view field = text.substr(0, text.find(':'));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

bool take_number(std::string_view& text, std::uint64_t& number) {
  const std::string_view field = take_field(text);
  const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), number);
  return error == std::errc() && end == field.data() + field.size();
}

/// FNV-1a. Without it, a handle with one wrong digit could be another block's.
std::uint32_t checksum(std::string_view text) {
  std::uint32_t sum = 2'166'136'261;
  for (const char each : text) sum = (sum ^ static_cast<unsigned char>(each)) * 16'777'619;
  return sum;
}

}  // namespace

Result<BlockHandle> BlockHandle::parse(std::string_view text) {
  const auto refuse = [&](const char* why) {
    return Error(ErrorCode::kMalformedInput, "'" + printable(text) + "' " + why);
  };
  if (!looks_like_a_handle(text)) return refuse("is not the handle of an exported block");
  std::string_view rest = strip(text).substr(kHandleStart.size());
  if (take_field(rest) != kHandleVersion)
    return refuse("is a handle from another release of snugfit; use one release in both processes");
  BlockHandle handle;
  const bool has_numbers = text.size() <= 2 * kMaxHandleLength &&
                           take_number(rest, handle.process) && take_number(rest, handle.server) &&
                           take_number(rest, handle.ticket) && take_number(rest, handle.bytes);
  if (has_numbers) handle.device = take_field(rest);
  if (handle.bytes == 0 || handle.to_text() != strip(text))
    return refuse("is a handle that has been damaged or cut short");
  return handle;
}

std::string BlockHandle::to_text() const {
  std::string text = std::string(kHandleStart) + std::string(kHandleVersion) + ":";
  for (const std::uint64_t number : {process, server, ticket, bytes})
    text += std::to_string(number) + ":";
  text += device + ":";
  return text + std::to_string(checksum(text));
}

std::string BlockHandle::socket_name() const {
  return "snugfit-" + std::to_string(process) + "-" + std::to_string(server);
}

Result<Sharing*> sharing_of(Device& device) {
  if (Sharing* const sharing = sharing_if_any(device)) return sharing;
  return Error(
      ErrorCode::kUnsupported,
      "only CUDA device memory can be shared between processes, not that of " + device.info().name);
}

}  // namespace detail

bool looks_like_a_handle(std::string_view text) noexcept {
  return detail::strip(text).starts_with(detail::kHandleStart);
}

}  // namespace snugfit
