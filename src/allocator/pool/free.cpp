#include "allocator/pool/free.hpp"

#include <algorithm>

namespace snugfit::detail {
namespace {

/// A graph may have captured work on any block that is older than its capture, declared or not.
std::vector<Group> graphs_that_may_use(const PoolState& pool, const Shard& shard, const Node& node,
                                       const Waits& waits) {
  std::vector<Group> graphs;
  const auto is_callers_to_keep = [](const auto& work) { return work.timeline->is_whole_device(); };
  if (std::any_of(waits.begin(), waits.end(), is_callers_to_keep)) return graphs;
  for (const GroupState* capture : pool.captures) {
    if (shard.lane_of(node).arena->group == capture->id) continue;
    const bool older = node.stamp <= capture->last_older_ids[shard.index];
    const bool captured = std::any_of(waits.begin(), waits.end(), [&](const PendingWork& work) {
      return std::count(capture->capturing.begin(), capture->capturing.end(), work.timeline) > 0;
    });
    if (older || captured) graphs.push_back(capture->id);
  }
  return graphs;
}

}  // namespace

Waits users_of(const Shard& shard, NodeId id) {
  Waits users = shard.blocks[id].state == kShared ? shard.uses.at(id) : Waits();
  if (const auto& own = shard.lane_of(shard.blocks[id]).timeline) add_wait(users, *own, 0);
  return users;
}

void declare_use(Shard& shard, NodeId id, const PendingWork& use) {
  const bool own = shard.lane_of(shard.blocks[id]).timeline == use.timeline;
  if (!own || !use.timeline->covers_unnamed_work()) add_user(shard, id, use);
}

void add_user(Shard& shard, NodeId id, const PendingWork& use) {
  if (shard.blocks[id].state == kShared)
    return add_wait(shard.uses.at(id), *use.timeline, use.stamp);
  shard.uses.emplace(id, Waits{use});
  shard.blocks[id].state = kShared;
}

bool free_block(const PoolState& pool, Shard& shard, NodeId& link, const Waits& waits) {
  const NodeId id = link;
  Node& node = shard.blocks[id];
  Arena& arena = *shard.lane_of(node).arena;
  std::vector<Group> graphs = graphs_that_may_use(pool, shard, node, waits);

  // The records are made before the block stops being live, as making them can fail.
  Lane* lane = nullptr;
  if (!graphs.empty()) {
    std::map<NodeId, Waits> slot{{id, {}}};
    shard.kept.emplace(id, KeptBlock{std::move(graphs), waits, slot.extract(id)});
    node.state = kKept;
  } else if (waits.size() > 1 || (!waits.empty() && waits[0].timeline->is_open(waits[0].stamp))) {
    arena.deferred.emplace(id, waits);
    node.state = kDeferred;
  } else {
    lane = &shard.lane_for(arena, waits.empty() ? nullptr : waits[0].timeline.get());
  }
  shard.uses.erase(id);  // The caller still holds the timelines, so none dies under the lock.
  shard.take_back(link);
  if (lane == nullptr) return false;
  if (waits.empty()) pool.supply.poisoner().forbid(node.offset, node.size);
  shard.give(*lane, id, waits.empty() ? 0 : waits[0].stamp);
  return true;
}

}  // namespace snugfit::detail
