#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace snugfit::detail {

/// Without the white space at either end.
std::string_view strip(std::string_view text);

/// ASCII only, so that the host program's locale does not matter.
std::string lower_case(std::string_view text);

/// "0x7f00c0000000".
std::string format_address(const void* address);

/// Enough for a source line and a module's name.
inline constexpr std::size_t kShownTagBytes = 120;

/// Users' text made safe for one line of a terminal: control characters and broken UTF-8 become
/// \xNN, and what is past `max_bytes` becomes "...".
std::string printable(std::string_view text, std::size_t max_bytes = 60);

}  // namespace snugfit::detail
