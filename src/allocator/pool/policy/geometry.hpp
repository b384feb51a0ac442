#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <span>

#include "core/address.hpp"
#include "snugfit/bytes.hpp"

namespace snugfit::detail {

struct Range {
  std::size_t size() const noexcept { return end - begin; }
  bool contains(Address address) const noexcept { return begin <= address && address < end; }
  friend bool operator==(const Range&, const Range&) = default;

  Address begin = 0;
  Address end = 0;
};

/// Whether `range` shares a byte with any of `others`, which are by address and disjoint.
inline bool overlaps_any(Range range, std::span<const Range> others) noexcept {
  const auto next = std::ranges::upper_bound(others, range.begin, {}, &Range::end);
  return next != others.end() && next->begin < range.end;
}

/// Where a pool's pages lie. It is fixed when the pool is made, and a pool of regions has none.
struct Geometry {
  bool is_paged() const noexcept { return page_bytes != 0; }
  /// Small blocks are kept apart, or each could pin a large handle.
  std::size_t largest_small_block() const noexcept { return page_bytes / 2; }
  std::size_t size_of(std::size_t bytes) const noexcept { return align_up(bytes, block_alignment); }
  Address page_floor(Address address) const noexcept {
    // Growable blocks lie in other reservations, with their pages in step with these.
    if (address < reserved.begin)
      return reserved.begin - round_up(reserved.begin - address, page_bytes);
    return reserved.begin + round_down(address - reserved.begin, page_bytes);
  }
  Address page_ceiling(Address address) const noexcept {
    return page_floor(address + page_bytes - 1);
  }
  /// Addresses are lent in zones of 2^this bytes, so that a small table can tell a block's shard.
  unsigned zone_bits() const noexcept {
    constexpr std::size_t kMostZones = 1 << 18;
    const std::size_t bytes = std::max(page_bytes, reserved.size() / kMostZones);
    return static_cast<unsigned>(std::countr_zero(std::bit_ceil(bytes)));
  }

  Range reserved;
  std::size_t page_bytes = 0;
  std::size_t largest_handle_bytes = 0;
  /// Every size is a multiple of it, and so every address is.
  std::size_t block_alignment = kMinAlignment;
};

}  // namespace snugfit::detail
