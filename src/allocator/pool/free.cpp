#include "allocator/pool/free.hpp"

#include <algorithm>

#include "allocator/pool/claim.hpp"

namespace snugfit::detail {
namespace {

Waits work_on(const Shard& shard, NodeId id, Timeline* also) {
  Waits waits;
  for (Timeline* timeline : {shard.lane_of(shard.blocks[id]).timeline.get(), also}) {
    if (timeline != nullptr) add_wait(waits, *timeline, timeline->now());
  }
  if (shard.blocks[id].state != kShared) return waits;
  for (const PendingWork& use : shard.uses.at(id)) {
    add_wait(waits, *use.timeline, use.timeline->is_bare() ? use.stamp : use.timeline->now());
  }
  return waits;
}

/// A graph may have captured work on any block that is older than its capture, declared or not.
std::vector<Group> graphs_that_may_use(const PoolState& pool, const Shard& shard, const Node& node,
                                       const Waits& waits) {
  std::vector<Group> graphs;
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

void declare_use(Shard& shard, NodeId id, Timeline& timeline) {
  if (shard.lane_of(shard.blocks[id]).timeline.get() == &timeline) return;
  if (shard.blocks[id].state == kShared)
    return add_wait(shard.uses.at(id), timeline, timeline.now());
  shard.uses.emplace(id, Waits{{timeline.shared_from_this(), timeline.now()}});
  shard.blocks[id].state = kShared;
}

Waits free_block(const PoolState& pool, Shard& shard, NodeId& link, Timeline* also) {
  const NodeId id = link;
  Node& node = shard.blocks[id];
  Arena& arena = *shard.lane_of(node).arena;
  Waits waits = work_on(shard, id, also);
  std::vector<Group> graphs = graphs_that_may_use(pool, shard, node, waits);

  // The records are made before the block stops being live, as making them can fail.
  Lane* lane = nullptr;
  if (!graphs.empty()) {
    std::map<NodeId, Waits> slot{{id, {}}};
    shard.kept.emplace(id, KeptBlock{std::move(graphs), waits, slot.extract(id)});
    node.state = kKept;
  } else if (waits.size() > 1) {
    arena.deferred.emplace(id, waits);
    node.state = kDeferred;
  } else {
    lane = &shard.lane_for(arena, waits.empty() ? nullptr : waits[0].timeline.get());
  }
  shard.uses.erase(id);
  shard.take_back(link);
  if (lane == nullptr) return waits;
  if (waits.empty()) pool.supply.poisoner().forbid(node.offset, node.size);
  shard.give(*lane, id, waits.empty() ? 0 : waits[0].stamp);
  return {};
}

}  // namespace snugfit::detail
