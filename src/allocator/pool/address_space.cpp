#include "allocator/pool/address_space.hpp"

#include <algorithm>
#include <bit>

namespace snugfit::detail {
namespace {

constexpr std::size_t kMostZones = 16384;

}  // namespace

AddressSpace::AddressSpace(Range reserved, std::size_t page_bytes)
    : reserved_(reserved),
      page_bytes_(page_bytes),
      zone_bits_(static_cast<unsigned>(
          std::countr_zero(std::bit_ceil(std::max(page_bytes, reserved.size() / kMostZones))))),
      shards_(zone_of(reserved.end - 1) + 1),
      lent_(shards_.size()),
      unlent_zones_(shards_.size()) {}

Range AddressSpace::pages_in(std::size_t first_zone, std::size_t end_zone) const noexcept {
  const Address begin = page_ceiling(reserved_.begin + (first_zone << zone_bits_));
  const Address end = page_floor(reserved_.begin + (end_zone << zone_bits_));
  return {begin, std::max(begin, std::min(end, reserved_.end))};
}

std::optional<Range> AddressSpace::lend(std::size_t needed, std::size_t wanted,
                                        unsigned shard) noexcept {
  Range best;
  for (std::size_t first = 0, end = 0; end < lent_.size() && best.size() < wanted; ++end) {
    if (lent_[end]) {
      first = end + 1;
    } else if (const Range pages = pages_in(first, end + 1); pages.size() > best.size()) {
      best = pages;
    }
  }
  if (best.size() < needed) return std::nullopt;
  for (std::size_t zone = zone_of(best.begin); zone <= zone_of(best.end - 1); ++zone) {
    lent_[zone] = true;
    --unlent_zones_;
    shards_[zone].store(static_cast<std::uint8_t>(shard), std::memory_order_release);
  }
  return best;
}

void AddressSpace::take_back(Range lent) noexcept {
  for (std::size_t zone = zone_of(lent.begin); zone <= zone_of(lent.end - 1); ++zone) {
    lent_[zone] = false;
    ++unlent_zones_;
  }
}

void AddressSpace::take_back_end(Address new_end, Address old_end) noexcept {
  const Address next_zone = reserved_.begin + ((zone_of(new_end - 1) + 1) << zone_bits_);
  if (next_zone < old_end) take_back({next_zone, old_end});
}

}  // namespace snugfit::detail
