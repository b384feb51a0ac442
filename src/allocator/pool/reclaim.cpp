#include "allocator/pool/reclaim.hpp"

#include <algorithm>
#include <optional>

#include "allocator/pool/claim.hpp"
#include "allocator/pool/runs.hpp"

#include "core/status.hpp"

namespace snugfit::detail {
namespace {

/// The addresses of a unit that blocks can have: all but a misaligned region's ends.
Range usable_range(Address address, const Unit& unit) {
  return {align_up(address, kMinAlignment), round_down(address + unit.handle.bytes, kMinAlignment)};
}

void find_idle_locked(const PoolState& pool, Arena& arena, std::vector<IdleUnit>& idle,
                      Range within) {
  const BlockMap& blocks = arena.shard->blocks;
  const auto visit = [&](const Run& run) {
    NodeId first = run.first;
    for (auto unit = arena.units.upper_bound(run.range.begin - kMinAlignment);
         unit != arena.units.end(); ++unit) {
      const Range range = usable_range(unit->first, unit->second);
      if (range.end > run.range.end || range.begin >= within.end) break;
      if (range.end <= within.begin) continue;
      while (blocks[first].end() <= range.begin) first = blocks[first].after;
      IdleUnit found{&arena, range, first};
      found.parked =
          blocks[first].owner == arena.parked->set.id && blocks[first].end() >= range.end;
      for (NodeId id = first; id != kNoNode && blocks[id].offset < range.end;
           id = blocks[id].after) {
        all_waits(arena, id, [&](Timeline& timeline, Stamp stamp) {
          add_wait(found.waits, timeline, stamp);
          return true;
        });
      }
      if (!arena.last_replay.finished()) found.waits.push_back(arena.last_replay);
      idle.push_back(std::move(found));
    }
    return false;
  };
  for_each_run(
      arena, arena.is_paged() ? pool.page_bytes : kMinAlignment,
      [&](NodeId id) { return is_idle_node(arena, id); }, visit);
}

/// The node that starts the unit, or kNoNode if the unit is no longer idle and finished.
NodeId recheck(const IdleUnit& unit) {
  const Arena& arena = *unit.arena;
  const BlockMap& blocks = arena.shard->blocks;
  // Other threads may have split and merged nodes since.
  const Node& seen = blocks[unit.first];
  const bool unchanged = blocks[seen.before].after == unit.first &&
                         seen.offset <= unit.range.begin && unit.range.begin < seen.end();
  const NodeId first = unchanged ? unit.first : freed_node_at(arena, unit.range.begin);
  const bool asleep = arena.unit_at(unit.range.begin)->second.asleep;
  for (NodeId id = first; id != kNoNode && blocks[id].offset < unit.range.end;
       id = blocks[id].after) {
    if (!all_waits(arena, id, [&](Timeline&, Stamp) { return asleep; })) return kNoNode;
  }
  return first;
}

/// Returns deferred blocks to their lanes once only their own stream's work is left.
void settle_deferred(Arena& arena, Waits& dropped) {
  Shard& shard = *arena.shard;
  for (auto entry = arena.deferred.begin(); entry != arena.deferred.end();) {
    Lane& lane = shard.lane_of(shard.blocks[entry->first]);
    Stamp own = 0;
    const bool settled = all_waits(arena, entry->first, [&](Timeline& timeline, Stamp stamp) {
      own = std::max(own, stamp);
      // An open stamp may last, and would hold back all that the block merged with.
      return &timeline == lane.timeline.get() && !timeline.is_open(stamp);
    });
    if (!settled) {
      ++entry;
      continue;
    }
    dropped.insert(dropped.end(), entry->second.begin(), entry->second.end());
    shard.give(lane, entry->first, own);
    entry = arena.deferred.erase(entry);
  }
}

void poll_with(bool (Timeline::*poll)(Stamp) noexcept, Arena& arena, const Timeline* except) {
  Waits waits;  // Declared first: a timeline that dies here calls the driver, so not under a lock.
  std::unique_lock lock(arena.shard->lock);
  const auto note = [&](Timeline* timeline, Stamp stamp) {
    if (timeline == nullptr || timeline == except || timeline->finished(stamp)) return;
    waits.push_back({timeline->shared_from_this(), stamp});
  };
  for (const Lane* lane : arena.lanes) {
    if (lane->set.count > 0) note(lane->timeline.get(), lane->latest_stamp);
  }
  for (const auto& entry : arena.deferred) {
    for (const PendingWork& work : entry.second) note(work.timeline.get(), work.stamp);
  }
  note(arena.last_replay.timeline.get(), arena.last_replay.stamp);
  if (!waits.empty()) {
    lock.unlock();
    merge_waits(waits);
    for (const PendingWork& work : waits) (*work.timeline.*poll)(work.stamp);
    lock.lock();
  }
  settle_deferred(arena, waits);
}

}  // namespace

void poll_streams(Arena& arena) { poll_with(&Timeline::poll, arena, nullptr); }

void poll_other_streams(Arena& arena, const Timeline* own) {
  poll_with(&Timeline::poll_in_passing, arena, own);
}

void poll_all_streams(PoolState& pool) {
  pool.for_each_shard([](Shard& shard) {
    for (const auto& arena : shard.arenas) {
      if (!arena->pinned && !arena->units.empty()) poll_streams(*arena);
    }
  });
}

void find_idle(const PoolState& pool, Arena& arena, std::vector<IdleUnit>& idle, Range within) {
  const std::lock_guard lock(arena.shard->lock);
  find_idle_locked(pool, arena, idle, within);
}

std::vector<IdleUnit> find_all_idle(const PoolState& pool) {
  std::vector<IdleUnit> idle;
  pool.for_each_arena([&](Arena& arena) {
    if (arena.pinned || arena.asleep || arena.units.empty()) return;
    find_idle_locked(pool, arena, idle, {0, ~Address{0}});
  });
  return idle;
}

void claim_unit(const IdleUnit& unit, std::optional<Claim>& claim) {
  const std::lock_guard lock(unit.arena->shard->lock);
  const NodeId first = recheck(unit);
  if (first != kNoNode) claim.emplace(*unit.arena, first, unit.range);
}

void park(const IdleUnit& unit) {
  std::optional<Claim> claim;
  claim_unit(unit, claim);
  if (claim) claim->end_in(*unit.arena->parked);
}

Result<bool> evict(PoolState& pool, const IdleUnit& unit) {
  Arena& arena = *unit.arena;
  std::optional<Claim> claim;
  claim_unit(unit, claim);
  if (!claim) return false;
  const auto& [address, held] = *arena.unit_at(unit.range.begin);
  const bool mapped = arena.is_paged() && !held.asleep;
  if (mapped) SNUGFIT_TRY(pool.supply.unmap(address, held.handle));
  if (!arena.is_paged()) SNUGFIT_TRY(pool.supply.free_region(address, held.handle.bytes));
  Supply::UnitNode node = claim->end_as_hole();
  if (mapped) pool.supply.add_spare(std::move(node));
  return true;
}

Result<std::size_t> evict_finished(PoolState& pool, std::vector<IdleUnit>& idle,
                                   std::size_t bytes) {
  // Largest first, for the fewest calls. Then lowest, as the node that was found for one unit of a
  // run then still holds the next.
  std::sort(idle.begin(), idle.end(), [](const IdleUnit& left, const IdleUnit& right) {
    return std::pair(right.range.size(), left.range.begin) <
           std::pair(left.range.size(), right.range.begin);
  });
  std::size_t evicted = 0;
  const auto take = [&](IdleUnit& unit) -> Status {
    const Result<bool> gone = evict(pool, unit);
    if (!gone) return gone.error();
    if (*gone) evicted += unit.range.size();
    unit.arena = nullptr;
    return {};
  };
  const auto available = [](const IdleUnit& unit) { return unit.arena && unit.waits.empty(); };
  for (IdleUnit& unit : idle) {
    if (evicted >= bytes) break;
    if (available(unit) && unit.range.size() <= bytes - evicted) SNUGFIT_TRY(take(unit));
  }
  while (evicted < bytes) {
    // What is left is less than any of them: the smallest that covers it, or else the largest.
    IdleUnit* best = nullptr;
    const auto rank = [&](const IdleUnit& unit) {
      const bool covers = unit.range.size() >= bytes - evicted;
      return std::pair(!covers, covers ? unit.range.size() : ~unit.range.size());
    };
    for (IdleUnit& unit : idle) {
      if (available(unit) && (best == nullptr || rank(unit) < rank(*best))) best = &unit;
    }
    if (best == nullptr) break;
    SNUGFIT_TRY(take(*best));
  }
  return evicted;
}

PendingWork oldest_wait(const Waits& waits) {
  PendingWork oldest;
  std::uint64_t oldest_age = 0;
  for (const PendingWork& work : waits) {
    if (!work.timeline->can_be_waited_for(work.stamp)) continue;
    const std::uint64_t age = work.timeline->age(work.stamp);
    if (oldest.timeline && age >= oldest_age) continue;
    oldest = work;
    oldest_age = age;
  }
  return oldest;
}

PendingWork oldest_wait(const std::vector<IdleUnit>& idle) {
  Waits earliest;
  for (const IdleUnit& unit : idle) {
    for (const PendingWork& work : unit.waits) {
      const auto same =
          std::find_if(earliest.begin(), earliest.end(),
                       [&](const PendingWork& seen) { return seen.timeline == work.timeline; });
      if (same == earliest.end()) {
        earliest.push_back(work);
      } else {
        same->stamp = std::min(same->stamp, work.stamp);
      }
    }
  }
  return oldest_wait(earliest);
}

Status evict_all_finished(PoolState& pool, const std::vector<IdleUnit>& idle) {
  for (const IdleUnit& unit : idle) {
    const bool asleep = unit.arena->unit_at(unit.range.begin)->second.asleep;
    if (asleep || unit.waits.empty()) SNUGFIT_TRY(evict(pool, unit));
  }
  return {};
}

Result<PendingWork> give_back_idle(PoolState& pool, std::size_t bytes) {
  if (!pool.may_give_back()) return PendingWork{};
  const std::size_t held = pool.supply.held_bytes;
  poll_all_streams(pool);
  std::vector<IdleUnit> idle = find_all_idle(pool);
  if (bytes >= held) {
    SNUGFIT_TRY(evict_all_finished(pool, idle));
  } else if (bytes > pool.supply.spare_bytes()) {
    SNUGFIT_TRY(evict_finished(pool, idle, bytes - pool.supply.spare_bytes()));
  }
  SNUGFIT_TRY(pool.supply.release_spares(Shard::kNever));
  return held - pool.supply.held_bytes < bytes ? oldest_wait(idle) : PendingWork{};
}

}  // namespace snugfit::detail
