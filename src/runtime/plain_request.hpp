#pragma once

#include <string_view>

#include "snugfit/allocator.hpp"

namespace snugfit::detail {

/// For a class that takes no options: kUnsupported, with the name of the first that is set.
Status check_plain(const AllocationOptions& options, std::string_view taker) noexcept;

}  // namespace snugfit::detail
