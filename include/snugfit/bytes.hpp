#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "snugfit/result.hpp"

namespace snugfit {

inline constexpr std::size_t kKiB = std::size_t{1} << 10;
inline constexpr std::size_t kMiB = std::size_t{1} << 20;
inline constexpr std::size_t kGiB = std::size_t{1} << 30;

/// Every block is aligned to at least this.
inline constexpr std::size_t kMinAlignment = 256;
/// The most that a device may demand of every block.
inline constexpr std::size_t kMaxBlockAlignment = 64 * kKiB;

/// The largest size or alignment that a request may name (128 TiB).
inline constexpr std::size_t kMaxRequestBytes = std::size_t{1} << 47;

/// A size for people to read, such as "512 B" or "1.50 GiB".
std::string format_bytes(std::size_t bytes);

/// Reads "4096", "8GiB", "8 gb", "1.5G". Every unit is a power of 1024, as on a GPU's box.
Result<std::size_t> parse_bytes(std::string_view text);

}  // namespace snugfit
