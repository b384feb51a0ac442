#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "allocator/pool/arena.hpp"

namespace snugfit::detail {

/// The pool's one reservation, lent to arenas in zones. A zone knows its shard, which is how a
/// free finds the right lock.
class AddressSpace {
 public:
  AddressSpace() = default;
  AddressSpace(Range reserved, std::size_t page_bytes);

  Range reserved() const noexcept { return reserved_; }
  Address page_floor(Address address) const noexcept {
    return reserved_.begin + round_down(address - reserved_.begin, page_bytes_);
  }
  Address page_ceiling(Address address) const noexcept {
    return page_floor(address + page_bytes_ - 1);
  }

  /// Whole pages: `wanted` bytes if it can, else the most it has, if that is `needed` at least.
  std::optional<Range> lend(std::size_t needed, std::size_t wanted, unsigned shard) noexcept;
  void take_back(Range lent) noexcept;
  /// Shortens what was lent up to `old_end`.
  void take_back_end(Address new_end, Address old_end) noexcept;
  std::size_t unlent_bytes() const noexcept { return unlent_zones_ << zone_bits_; }

  /// Needs no lock. Addresses outside the reservation belong to shard 0.
  unsigned shard_of(Address address) const noexcept {
    const std::size_t zone = zone_of(address);
    return zone < shards_.size() ? shards_[zone].load(std::memory_order_acquire) : 0;
  }

 private:
  std::size_t zone_of(Address address) const noexcept {
    return (address - reserved_.begin) >> zone_bits_;
  }
  Range pages_in(std::size_t first_zone, std::size_t end_zone) const noexcept;

  Range reserved_;
  std::size_t page_bytes_ = 1;
  unsigned zone_bits_ = 0;
  std::vector<std::atomic<std::uint8_t>> shards_;
  std::vector<bool> lent_;
  std::size_t unlent_zones_ = 0;
};

}  // namespace snugfit::detail
