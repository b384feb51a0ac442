#include "allocator/pool/policy/donors.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace snugfit::detail {
namespace {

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

}  // namespace

Shares shares_to_move(std::span<const Donor> donors, std::size_t bytes) {
  return deal(donors, bytes, [](const Donor& donor) {
    return std::tuple(donor.work_age, donor.holds_small_blocks, ~donor.range.size(),
                      donor.range.begin);
  });
}

Shares shares_to_release(std::span<const Donor> donors, std::size_t kept_bytes) {
  Shares shares = deal(donors, kept_bytes, [](const Donor& donor) {
    return std::pair(donor.is_parked, donor.range.begin);
  });
  for (std::size_t index = 0; index < shares.size(); ++index) {
    shares[index] = donors[index].range.size() - shares[index];
  }
  return shares;
}

}  // namespace snugfit::detail
