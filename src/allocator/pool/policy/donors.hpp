#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "allocator/pool/policy/geometry.hpp"

// Which idle memory goes, when some must.
namespace snugfit::detail {

/// Adjacent handles, or a region, that no live block touches.
struct Donor {
  Range range;
  /// 0 if no queued work uses it. Otherwise the place of that work in a process-wide order.
  std::uint64_t work_age = 0;
  bool holds_small_blocks = false;
  bool is_parked = false;
};

/// For each donor, how much to take from its end: best fit fills a free block from the front.
using Shares = std::vector<std::size_t>;

/// Shares that add up to `bytes`, or to all there is. Finished memory goes before any that must be
/// waited for, and that goes oldest first. Otherwise the largest goes first, as best fit would be
/// the last to use it, and small blocks' pages go last.
Shares shares_to_move(std::span<const Donor> donors, std::size_t bytes);

/// Shares that leave `kept_bytes` idle. What stays is what best fit would use first: memory that
/// is not parked, at low addresses.
Shares shares_to_release(std::span<const Donor> donors, std::size_t kept_bytes);

}  // namespace snugfit::detail
