#pragma once

#include "allocator/pool/engine/groups.hpp"
#include "allocator/pool/engine/growth.hpp"

namespace snugfit::detail {

/// Finds memory for one request that its own lane could not serve, without blocking.
class Placement {
 public:
  struct Parts {
    const Shards& shards;
    Memory& memory;
    Growth& growth;
    Reclaimer& reclaimer;
    const Groups& groups;
    Survey& survey;  ///< Scratch space, kept so that a request seldom needs the heap.
  };

  Placement(const Parts& parts, Shard& shard, const Request& request, ArenaId arena) noexcept
      : parts_(parts), shard_(shard), request_(request), arena_(arena), room_(parts.memory) {}

  Outcome run();

 private:
  /// A rung of the ladder gives nothing if the next one should be tried.
  using Rung = std::optional<Outcome>;

  Outcome climb();
  Rung reuse(ArenaId arena, Reuse reuse, std::size_t new_bytes);
  void poll(ArenaId arena);
  Rung grow();
  Rung add_region();
  Rung borrow();
  Rung make_room();
  Rung move_idle_memory();
  Rung free_regions();
  Rung wait_in_place(ArenaId arena, std::size_t new_bytes);
  Outcome at_its_address();

  template <typename Use>
  auto with_window(ArenaId arena, Reuse reuse, std::size_t new_bytes, Use use);
  std::optional<Claim> claim(ArenaId arena, Reuse reuse, std::size_t new_bytes);
  void put_back(const Claim& claim) noexcept;
  Rung finish(const Claim& claim);
  Status queue_waits(const Waits& waits) const;
  std::size_t region_bytes() const noexcept;
  bool is_paged() const noexcept {
    return parts_.memory.geometry().is_paged() && !request_.shareable;
  }
  bool is_hopeless() const noexcept;

  const Parts parts_;
  Shard& shard_;
  const Request& request_;
  const ArenaId arena_;
  Room room_;
  Depth depth_ = Depth::kBounded;
};

}  // namespace snugfit::detail
