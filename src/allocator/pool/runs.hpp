#pragma once

#include <algorithm>

#include "allocator/pool/shard.hpp"

namespace snugfit::detail {

/// Whether every piece of work that a freed node waits for passes `test(timeline, stamp)`. False
/// for a node that is not freed.
template <typename Test>
bool all_waits(const Arena& arena, NodeId id, Test&& test) {
  const Node& node = arena.shard->blocks[id];
  if (node.is_free()) {
    Timeline* timeline = arena.shard->lane_of(node).timeline.get();
    return timeline == nullptr || timeline->finished(node.stamp) || test(*timeline, node.stamp);
  }
  if (node.state != kDeferred) return false;
  const Waits& waits = arena.deferred.find(id)->second;
  return std::all_of(waits.begin(), waits.end(), [&](const PendingWork& work) {
    return work.finished() || test(*work.timeline, work.stamp);
  });
}

inline bool is_unbacked(const Arena& arena, const Node& node) noexcept {
  return node.is_free() ? node.set() == arena.holes->set.id : node.state == kTop;
}

/// Backed, and either free or deferred.
inline bool is_freed(const Arena& arena, NodeId id) noexcept {
  const Node& node = arena.shard->blocks[id];
  return node.is_free() ? !is_unbacked(arena, node) : node.state == kDeferred;
}

/// Freed, and no living graph's.
inline bool is_idle_node(const Arena& arena, NodeId id) {
  return is_freed(arena, id) &&
         all_waits(arena, id, [](Timeline& timeline, Stamp) { return !timeline.is_graph(); });
}

/// PyTorch's graphs may share a group on different streams, and count on sharing no block then.
inline bool stays_with_its_stream(const Arena& arena, NodeId id, const Timeline* asking) noexcept {
  if (!arena.pinned || !is_freed(arena, id)) return false;
  const Timeline* own = arena.shard->lane_of(arena.shard->blocks[id]).timeline.get();
  return own != nullptr && own != asking && own->is_whole_device();
}

/// The free or deferred node that holds `address`, or kNoNode. Reads them all.
inline NodeId freed_node_at(const Arena& arena, Address address) {
  const BlockMap& blocks = arena.shard->blocks;
  NodeId found = kNoNode;
  const auto match = [&](NodeId id) {
    if (blocks[id].offset <= address && address < blocks[id].end()) found = id;
    return found != kNoNode;
  };
  for (const Lane* lane : arena.lanes) {
    if (lane != arena.holes && blocks.any_from(lane->set, 0, match)) return found;
  }
  for (const auto& entry : arena.deferred) {
    if (match(entry.first)) break;
  }
  return found;
}

/// Adjacent nodes.
struct Run {
  NodeId first = kNoNode;
  NodeId last = kNoNode;
  Range range;
};

/// Visits each longest run of nodes that pass `usable` and cover `min_size`, until `visit` returns
/// true. Such a run is one large node or spans two lanes, so the small nodes of the fullest lane
/// are never read: the cost does not grow with them.
template <typename Usable, typename Visit>
void for_each_run(const Arena& arena, std::size_t min_size, Usable&& usable, Visit&& visit) {
  const BlockMap& blocks = arena.shard->blocks;
  const Lane* fullest = *std::max_element(
      arena.lanes.begin(), arena.lanes.end(),
      [](const Lane* left, const Lane* right) { return left->set.count < right->set.count; });

  const auto from_seed = [&](NodeId seed) {
    if (!usable(seed)) return false;
    Run run{seed, seed};
    // Each run is visited from one seed: its first node outside the fullest lane, if it has one.
    if (blocks[seed].owner == fullest->set.id) {
      if (usable(blocks[seed].before) || usable(blocks[seed].after)) return false;
    } else if (const NodeId before = blocks[seed].before; usable(before)) {
      if (blocks[before].owner != fullest->set.id || usable(blocks[before].before)) return false;
      run.first = before;
    }
    while (usable(blocks[run.last].after)) run.last = blocks[run.last].after;
    run.range = {blocks[run.first].offset, blocks[run.last].end()};
    return run.range.size() >= min_size && visit(run);
  };

  const unsigned large_enough = Bins::of(min_size);
  for (const Lane* lane : arena.lanes) {
    if (blocks.any_from(lane->set, large_enough, from_seed)) return;
  }
  for (const Lane* lane : arena.lanes) {
    if (lane == fullest) continue;
    bool stop = false;
    blocks.any_from(lane->set, 0, [&](NodeId id) {
      return blocks[id].bin >= large_enough || (stop = from_seed(id));
    });
    if (stop) return;
  }
  for (const auto& entry : arena.deferred) {
    if (from_seed(entry.first)) return;
  }
  if (arena.top != kNoNode) from_seed(arena.top);
}

}  // namespace snugfit::detail
