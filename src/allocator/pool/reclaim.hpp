#pragma once

#include <vector>

#include "allocator/pool/claim.hpp"
#include "allocator/pool/pool_state.hpp"

// Finding idle memory and taking it out of its arena. All of it needs the pool's mutex.
namespace snugfit::detail {

/// A unit that no live block touches.
struct IdleUnit {
  Arena* arena = nullptr;
  Range range;
  NodeId first = kNoNode;  ///< The node that held its first byte when it was found.

  bool parked = false;
  Waits waits{};  ///< Empty if no queued work uses it.
};

/// Asks the driver how far the streams that the arena's freed blocks wait for have come.
void poll_streams(Arena& arena);
/// The same for a request that may yet do without: it skips `own`, and holds no stream up.
void poll_other_streams(Arena& arena, const Timeline* own);
void poll_all_streams(PoolState& pool);

/// Appends the arena's idle units that overlap `within`. Takes the shard's lock.
void find_idle(const PoolState& pool, Arena& arena, std::vector<IdleUnit>& idle,
               Range within = {0, ~Address{0}});
/// Those of every arena that may give memory up, but for sleeping units, which hold none.
std::vector<IdleUnit> find_all_idle(const PoolState& pool);

/// Leaves `claim` empty if the unit is no longer idle.
void claim_unit(const IdleUnit& unit, std::optional<Claim>& claim);

/// Frees a region, or unmaps a handle and keeps it as a spare. False if it is no longer idle.
Result<bool> evict(PoolState& pool, const IdleUnit& unit);

/// Hides a unit from the warm path, so that whether it is needed again can be seen.
void park(const IdleUnit& unit);

Status evict_all_finished(PoolState& pool, const std::vector<IdleUnit>& idle);
/// Evicts finished units, best donors first, until `bytes` have gone. Returns how many did.
Result<std::size_t> evict_finished(PoolState& pool, std::vector<IdleUnit>& idle, std::size_t bytes);

/// The work that has waited longest and that the host may wait for; none if there is none.
PendingWork oldest_wait(const Waits& waits);
PendingWork oldest_wait(const std::vector<IdleUnit>& idle);

/// Gives the device `bytes` of idle memory whose work has finished, or all there is. If that falls
/// short, returns work after which there will be more.
Result<PendingWork> give_back_idle(PoolState& pool, std::size_t bytes);

}  // namespace snugfit::detail
