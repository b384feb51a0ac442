#include "allocator/pool/tidy.hpp"

#include <algorithm>

#include "allocator/pool/free.hpp"
#include "allocator/pool/reclaim.hpp"
#include "core/status.hpp"

namespace snugfit::detail {
namespace {

constexpr std::size_t kLanesBeforeFirstSweep = 32;

std::size_t count_lanes(const PoolState& pool) {
  std::size_t count = 0;
  pool.for_each_arena([&](const Arena& arena) { count += arena.lanes.size() - 3; });
  return count;
}

/// The work after which a lane that no Stream vouches for has no reason to stay.
PendingWork last_work_of(const Lane& lane) {
  const auto& timeline = lane.timeline;
  if (!timeline) return {};
  if (timeline->is_bare()) return {timeline, lane.latest_stamp};
  return timeline->is_retired() || timeline->is_graph() ? PendingWork{timeline, timeline->now()}
                                                        : PendingWork{};
}

/// Merges the lanes of dead streams, dead graphs and bare handles, once finished, into the ready
/// one.
void sweep_lanes(Arena& arena) {
  Shard& shard = *arena.shard;
  Waits candidates;
  std::vector<std::unique_ptr<Lane>> removed;  // Outlives the lock, as timelines die with it.
  std::unique_lock lock(shard.lock);
  for (const Lane* lane : arena.lanes) {
    if (PendingWork work = last_work_of(*lane); work.timeline)
      candidates.push_back(std::move(work));
  }
  if (candidates.empty()) return;
  lock.unlock();
  for (const PendingWork& work : candidates) work.poll();
  lock.lock();

  std::vector<bool> goes(shard.lanes.size());
  for (const Lane* lane : arena.lanes) {
    const PendingWork work = last_work_of(*lane);
    goes[lane->set.id] = work.timeline && work.finished();
  }
  removed.reserve(arena.lanes.size());
  shard.for_each_node(arena, [&](NodeId id) {
    Node& node = shard.blocks[id];
    if (id == arena.top || node.is_free() || !goes[node.set()]) return;
    // More work may yet be queued on a live block, unless its Stream has died.
    const std::shared_ptr<Timeline>& own = shard.lane_of(node).timeline;
    if (is_live(node) && !own->is_retired()) add_user(shard, id, {own});
    node.owner = arena.ready->set.id | Node::kTaken;
  });
  for (std::size_t index = arena.lanes.size(); index-- > 0;) {
    Lane& lane = *arena.lanes[index];
    if (!goes[lane.set.id]) continue;
    shard.move_finished(lane, *arena.ready);
    removed.push_back(shard.remove_lane(lane));
  }
}

/// So that a job that is run again gets the same addresses, and needs no more memory.
void start_afresh(Shard& shard) {
  std::unique_lock lock(shard.lock);
  if (!std::exchange(shard.start_afresh, false)) return;
  lock.unlock();
  shard.plain.for_each([](Arena& arena) { poll_streams(arena); });
  lock.lock();
  shard.plain.for_each([&](Arena& arena) {
    // Memory that is still in use could not be shared out again, and each start would add more.
    const auto is_busy = [](const Lane* lane) {
      return lane->set.count > 0 && lane->timeline && !lane->timeline->finished(lane->latest_stamp);
    };
    if (std::any_of(arena.lanes.begin(), arena.lanes.end(), is_busy)) return;
    arena.first_taker = nullptr;
    shard.set_growing_end(arena, arena.top, false);
  });
}

void remove_if_empty(PoolState& pool, Arena& arena) {
  if (!arena.units.empty()) return;
  Shard& shard = *arena.shard;
  Waits timelines{arena.last_replay};  // Outlives the lock.
  const std::lock_guard lock(shard.lock);
  for (const Lane* lane : arena.lanes) timelines.push_back({lane->timeline});
  for (const auto& [address, span] : arena.spans) {
    shard.blocks.erase_chain(span.wall);
    pool.addresses.take_back({address, address + span.bytes});
  }
  shard.remove_arena(arena);
  --pool.released_arenas;
}

}  // namespace

Status collect_released(PoolState& pool) {
  if (pool.released_arenas == 0 || !pool.may_give_back()) return {};
  for (std::size_t index = pool.main.arenas.size(); index-- > 0;) {
    Arena& arena = *pool.main.arenas[index];
    if (!arena.released) continue;
    poll_streams(arena);
    std::vector<IdleUnit> idle;
    find_idle(pool, arena, idle);
    SNUGFIT_TRY(evict_all_finished(pool, idle));
    remove_if_empty(pool, arena);
  }
  return {};
}

void forget_dead_streams(PoolState& pool) {
  pool.for_each_shard([](Shard& shard) {
    for (const auto& arena : shard.arenas) sweep_lanes(*arena);
  });
  pool.lanes_at_last_sweep = count_lanes(pool);
}

Status tidy(PoolState& pool) {
  if (count_lanes(pool) >= 2 * pool.lanes_at_last_sweep + kLanesBeforeFirstSweep) {
    forget_dead_streams(pool);
  }
  pool.for_each_shard(start_afresh);
  SNUGFIT_TRY(collect_released(pool));
  const Budget& budget = pool.supply.budget();
  if (const std::size_t used = budget.used_bytes(); used > budget.limit_bytes()) {
    SNUGFIT_TRY(give_back_idle(pool, used - budget.limit_bytes()));
  }
  return {};
}

}  // namespace snugfit::detail
