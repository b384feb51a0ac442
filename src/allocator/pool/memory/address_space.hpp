#pragma once

#include <map>
#include <optional>

#include "allocator/pool/policy/geometry.hpp"
#include "placement/block_map.hpp"

namespace snugfit::detail {

/// Lends the pool's one reservation to arenas, as spans of whole pages.
class AddressSpace {
 public:
  explicit AddressSpace(const Geometry& geometry);

  /// `wanted` bytes if it can, or else the most it has, if that is `needed` at least.
  std::optional<Range> lend(std::size_t needed, std::size_t wanted);
  void take_back(Range span) noexcept;
  /// Takes back what lies beyond the span's new end.
  void shorten(Range span);
  std::size_t unlent_bytes() const noexcept { return unlent_bytes_; }

 private:
  void give(NodeId id) noexcept;

  const Geometry geometry_;
  const std::size_t zone_bytes_;
  BlockMap zones_;  // By offset from the start of the reservation.
  FreeSet unlent_;
  std::size_t unlent_bytes_ = 0;
  std::map<Address, NodeId> spans_;
};

}  // namespace snugfit::detail
