#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace snugfit::detail {

/// "; did you mean 'x'?" if a known word is near `word`, and otherwise the list of them all.
std::string suggest(std::string_view word, const std::vector<std::string_view>& known);

}  // namespace snugfit::detail
