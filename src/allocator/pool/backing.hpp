#pragma once

#include <optional>
#include <vector>

#include "allocator/pool/reclaim.hpp"

// Putting memory under addresses. All of it needs the pool's mutex.
namespace snugfit::detail {

/// What could be mapped without taking it from an arena.
std::size_t room_for_pages(const PoolState& pool, bool driver_refused);

/// Takes `bytes` of idle memory out of the arenas, or takes nothing and says what is in the way.
Attempt make_room(PoolState& pool, std::size_t bytes);

/// New handles for some gaps. Unless they are taken from it, it unmaps them and keeps them as
/// spares.
class Backing {
 public:
  explicit Backing(PoolState& pool, std::size_t largest_handle = Shard::kNever) noexcept
      : pool_(pool), largest_handle_(largest_handle) {}
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;
  ~Backing();

  /// Maps memory under all the gaps, from spares and from the driver. `block` is what they are for.
  Attempt fill(const Arena& arena, const std::vector<Range>& gaps, Range block);
  /// The two steps of fill().
  Attempt add_handles(const Arena& arena, Range gap, Range block);
  Attempt map(const std::vector<Range>& gaps);
  Units& mapped() noexcept { return mapped_; }

 private:
  Attempt add_handle(Address address, std::size_t wanted, std::size_t gap_bytes);

  PoolState& pool_;
  Units unmapped_;
  Units mapped_;
  std::size_t largest_handle_;  // Lowered when the driver refuses one.
};

/// Replaces an idle handle with handles of `piece_bytes` at the same addresses, which leaves
/// placement as it was. If their memory cannot be had, it leaves a hole.
Status subdivide(PoolState& pool, const IdleUnit& unit, std::size_t piece_bytes);

}  // namespace snugfit::detail
