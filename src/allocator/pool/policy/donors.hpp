#pragma once

#include <cstdint>
#include <numeric>
#include <span>
#include <tuple>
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

/// Deals `bytes` out over the donors, lowest rank first.
template <typename Rank>
Shares deal(std::span<const Donor> donors, std::size_t bytes, Rank rank) {
  std::vector<std::size_t> order(donors.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](std::size_t left, std::size_t right) {
    return rank(donors[left]) < rank(donors[right]);
  });
  Shares shares(donors.size());
  for (const std::size_t index : order) {
    shares[index] = std::min(bytes, donors[index].range.size());
    bytes -= shares[index];
  }
  return shares;
}

/// Shares that add up to `bytes`, or to all there is. Finished memory goes before any that must be
/// waited for, and that goes oldest first. Otherwise the largest goes first, as best fit would be
/// the last to use it, and small blocks' pages go last.
inline Shares shares_to_move(std::span<const Donor> donors, std::size_t bytes) {
  return deal(donors, bytes, [](const Donor& donor) {
    return std::tuple(donor.work_age, donor.holds_small_blocks, ~donor.range.size(),
                      donor.range.begin);
  });
}

/// Shares that leave `kept_bytes` idle. What stays is what best fit would use first: memory that
/// is not parked, at low addresses.
inline Shares shares_to_release(std::span<const Donor> donors, std::size_t kept_bytes) {
  Shares shares = deal(donors, kept_bytes, [](const Donor& donor) {
    return std::pair(donor.is_parked, donor.range.begin);
  });
  for (std::size_t index = 0; index < shares.size(); ++index) {
    shares[index] = donors[index].range.size() - shares[index];
  }
  return shares;
}

}  // namespace snugfit::detail
