#include "snugfit/bytes.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>

#include "core/text.hpp"

namespace snugfit {
namespace {

using detail::strip;

constexpr std::string_view kPrefixes = "kmgtp";

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// The unit's size in bytes, or 0 if there is no such unit.
std::size_t unit_bytes(std::string_view text) {
  const std::string unit = detail::lower_case(text);
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const std::size_t prefix = kPrefixes.find(unit[0]);
  const std::string_view rest = std::string_view(unit).substr(1);
  if (prefix == std::string_view::npos) return 0;
  if (!rest.empty() && rest != "b" && rest != "i" && rest != "ib") return 0;
  return std::size_t{1} << (10 * (prefix + 1));
}

}  // namespace

std::string format_bytes(std::size_t bytes) {
  static constexpr const char* kUnits[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (bytes < kKiB) return std::to_string(bytes) + " B";
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1023.995; ++unit) value /= 1024;
  // Not printf: its decimal point follows the host program's locale.
  const auto hundredths = static_cast<std::uint64_t>((value * 200 + 1) / 2);
  return std::to_string(hundredths / 100) + "." + std::to_string(hundredths % 100 + 100).substr(1) +
         " " + kUnits[unit];
}

Result<std::size_t> parse_bytes(std::string_view text) {
  const auto refuse = [&](ErrorCode code, const char* why) {
    return Error(code, "'" + detail::printable(text) + "' " + why);
  };
  const std::string_view stripped = strip(text);
  const std::string_view number = stripped.substr(0, stripped.find_first_not_of("0123456789."));
  const std::size_t unit = unit_bytes(strip(stripped.substr(number.size())));
  if (unit == 0 || std::count(number.begin(), number.end(), '.') > 1 ||
      std::none_of(number.begin(), number.end(), is_digit)) {
    return refuse(ErrorCode::kInvalidArgument, "is not a size; write it like 4096, 512MiB or 1.5G");
  }
  const std::size_t point = std::min(number.find('.'), number.size());
  std::size_t fraction_bytes = 0;
  for (std::size_t index = number.size(); index > point + 1; --index) {
    if (unit == 1 && number[index - 1] != '0') {
      return refuse(ErrorCode::kInvalidArgument, "is a fraction of a byte; add a unit such as GiB");
    }
    const auto digit = static_cast<std::size_t>(number[index - 1] - '0');
    fraction_bytes = (fraction_bytes + digit * unit) / 10;
  }
  const std::size_t most = std::numeric_limits<std::size_t>::max() / unit;
  std::size_t whole = 0;
  for (const char letter : number.substr(0, point)) {
    const auto digit = static_cast<std::size_t>(letter - '0');
    if (whole > (most - digit) / 10) return refuse(ErrorCode::kSizeOverflow, "is too large a size");
    whole = whole * 10 + digit;
  }
  return whole * unit + fraction_bytes;
}

}  // namespace snugfit
