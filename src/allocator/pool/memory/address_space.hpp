#pragma once

#include <map>
#include <optional>
#include <utility>

#include "allocator/pool/policy/geometry.hpp"
#include "placement/block_map.hpp"

namespace snugfit::detail {

/// Lends the pool's one reservation to arenas, as spans of whole pages.
class AddressSpace {
 public:
  explicit AddressSpace(const Geometry& geometry)
      : geometry_(geometry), zone_bytes_(std::size_t{1} << geometry.zone_bits()) {
    if (!geometry.is_paged()) return;
    zones_.reserve(1);
    give(zones_.append(kNoNode, 0, geometry.reserved.size()));
  }

  /// `wanted` bytes if it can, or else the most it has, if that is `needed` at least.
  std::optional<Range> lend(std::size_t needed, std::size_t wanted) {
    // Pages that do not divide a zone lose up to one at each end.
    const std::size_t lost = zone_bytes_ % geometry_.page_bytes != 0 ? 2 * geometry_.page_bytes : 0;
    std::size_t bytes = std::min(std::max(needed, wanted) + lost, geometry_.reserved.size());
    bytes = align_up(bytes, zone_bytes_);
    NodeId id = zones_.find(unlent_, bytes);
    if (id == kNoNode) id = unlent_.bins.head(unlent_.bins.last_before(Bins::kLast));
    bytes = std::min<std::size_t>(bytes, zones_[id].size);
    const Address start = geometry_.reserved.begin + zones_[id].offset;
    const Range span{geometry_.page_ceiling(start), geometry_.page_floor(start + bytes)};
    if (span.begin + needed > span.end) return std::nullopt;
    zones_.reserve(1);
    NodeId& lent = spans_[span.begin];
    lent = zones_.take_front(unlent_, id, bytes);
    unlent_bytes_ -= bytes;
    return span;
  }
  void take_back(Range span) noexcept { give(spans_.extract(span.begin).mapped()); }
  /// Takes back what lies beyond the span's new end.
  void shorten(Range span) {
    NodeId& lent = spans_.at(span.begin);
    const std::size_t end = align_up(span.end - geometry_.reserved.begin, zone_bytes_);
    if (end >= zones_[lent].end()) return;
    zones_.reserve(1);
    give(std::exchange(lent, zones_.split(lent, end - zones_[lent].offset)));
  }
  std::size_t unlent_bytes() const noexcept { return unlent_bytes_; }

 private:
  void give(NodeId id) noexcept {
    unlent_bytes_ += zones_[id].size;
    zones_.give(unlent_, id, 0);
  }

  const Geometry geometry_;
  const std::size_t zone_bytes_;
  BlockMap zones_;  // By offset from the start of the reservation.
  FreeSet unlent_;
  std::size_t unlent_bytes_ = 0;
  std::map<Address, NodeId> spans_;
};

}  // namespace snugfit::detail
