#include "allocator/pool/groups.hpp"

#include <algorithm>

#include "allocator/pool/claim.hpp"
#include "allocator/pool/reclaim.hpp"
#include "allocator/pool/tidy.hpp"
#include "core/status.hpp"

namespace snugfit::detail {
namespace {

// Process-wide, so that one pool never takes another's group for its own.
std::atomic<std::uint64_t> last_group{0};

/// Nothing may be unmapped during a capture, so when the limit is near, idle memory is unmapped
/// before it. The graph can then map it.
Status loosen_idle_memory(PoolState& pool) {
  if (!pool.may_give_back()) return {};
  poll_all_streams(pool);
  const std::vector<IdleUnit> idle = find_all_idle(pool);
  std::size_t idle_bytes = 0;
  for (const IdleUnit& unit : idle) idle_bytes += unit.range.size();
  if (idle_bytes < pool.supply.budget().available_bytes() / 4 && !pool.refused_at) return {};
  SNUGFIT_TRY(give_back_idle(pool, Shard::kNever));
  return {};
}

bool has_sleeping_blocks(const GroupState& group) {
  bool found = false;
  group.arenas.for_each([&](const Arena& arena) {
    if (!arena.asleep) return;
    arena.shard->for_each_node(arena,
                               [&](NodeId id) { found |= is_live(arena.shard->blocks[id]); });
  });
  return found;
}

/// Frees the blocks that were kept for the graph alone. What can fail comes first, and only adds
/// waits.
void release_kept(PoolState& pool, Group graph, const PendingWork& last_use) {
  const auto is_kept_for_graph = [&](const KeptBlock& block) {
    return std::find(block.graphs.begin(), block.graphs.end(), graph) != block.graphs.end();
  };
  pool.for_each_shard([&](Shard& shard) {
    for (auto& [id, block] : shard.kept) {
      if (!is_kept_for_graph(block)) continue;
      if (last_use.timeline) add_wait(block.waits, *last_use.timeline, last_use.stamp);
    }
  });
  pool.for_each_shard([&](Shard& shard) {
    for (auto entry = shard.kept.begin(); entry != shard.kept.end();) {
      KeptBlock& block = entry->second;
      std::erase(block.graphs, graph);
      if (!block.graphs.empty()) {
        ++entry;
        continue;
      }
      Node& node = shard.blocks[entry->first];
      node.state = kDeferred;
      block.slot.key() = entry->first;
      block.slot.mapped() = std::move(block.waits);
      shard.lane_of(node).arena->deferred.insert(std::move(block.slot));
      entry = shard.kept.erase(entry);
    }
  });
}

}  // namespace

Result<GroupState*> find_group(PoolState& pool, Group group) {
  const auto found = pool.groups.find(group);
  if (found != pool.groups.end()) return &found->second;
  return Error(ErrorCode::kNotFound, "group " + std::to_string(static_cast<std::uint64_t>(group)) +
                                         " is not this pool's, or was released");
}

Group create_group(PoolState& pool) {
  const Group id{++last_group};
  const AllShardsLock lock(pool);
  GroupState& group = pool.groups[id];
  ScopeExit undo([&] { pool.groups.erase(id); });
  group.id = id;
  group.arenas = pool.main.add_arenas(pool.is_paged(), id);
  undo.dismiss();
  return id;
}

Status release_group(PoolState& pool, Group group, const PendingWork& last_use) {
  const Result<GroupState*> found = find_group(pool, group);
  if (!found) return found.error();
  if (!(*found)->capturing.empty()) {
    return Error(ErrorCode::kCapturing, "end the graph's capture before releasing it");
  }
  {
    const AllShardsLock lock(pool);
    if (has_sleeping_blocks(**found)) {
      return Error(
          ErrorCode::kFailedPrecondition,
          "the group is asleep with live blocks; wake it or free them before releasing it");
    }
    release_kept(pool, group, last_use);
    (*found)->arenas.for_each([&](Arena& arena) {
      arena.released = true;
      arena.pinned = false;
      arena.last_replay = last_use;
      ++pool.released_arenas;
    });
    pool.groups.erase(group);
  }
  // The group is gone either way; a later slow request collects what is left.
  (void)catching([&] { return collect_released(pool); });
  return {};
}

Status begin_capture(PoolState& pool, Group graph, const std::shared_ptr<Timeline>& timeline) {
  const Result<GroupState*> found = find_group(pool, graph);
  if (!found) return found.error();
  GroupState& group = **found;
  if (const GroupState* current = pool.capture_of(timeline.get())) {
    if (current == &group) return {};
    return Error(ErrorCode::kFailedPrecondition, "the stream is capturing another graph");
  }
  if (group.arenas.large->asleep) {
    return Error(ErrorCode::kFailedPrecondition, "wake the group before capturing into it");
  }
  const bool first = group.capturing.empty();
  if (first) SNUGFIT_TRY(loosen_idle_memory(pool));
  SNUGFIT_TRY(timeline->begin_capture());
  if (first) begin_announced_capture(pool.supply.device());
  ScopeExit undo([&] {
    timeline->end_capture();
    if (first) end_announced_capture(pool.supply.device());
  });

  const AllShardsLock lock(pool);
  pool.captures.reserve(pool.captures.size() + 1);
  group.capturing.push_back(timeline);
  undo.dismiss();
  pool.for_each_shard([](Shard& shard) { shard.forget_routes(); });
  if (!first) return {};
  pool.for_each_shard([&](Shard& shard) { group.last_older_ids[shard.index] = shard.last_id; });
  group.arenas.for_each([](Arena& arena) { arena.pinned = true; });
  pool.captures.push_back(&group);
  set_watchers(pool, pool.watchers + 1);
  return {};
}

Status end_capture(PoolState& pool, Group graph) {
  const Result<GroupState*> found = find_group(pool, graph);
  if (!found) return found.error();
  std::vector<std::shared_ptr<Timeline>> timelines;
  {
    const AllShardsLock lock(pool);
    if (std::erase(pool.captures, *found) == 0) {
      return Error(ErrorCode::kFailedPrecondition, "the group has no capture to end");
    }
    timelines.swap((*found)->capturing);
    set_watchers(pool, pool.watchers - 1);
  }
  for (const auto& timeline : timelines) timeline->end_capture();
  end_announced_capture(pool.supply.device());
  return {};
}

}  // namespace snugfit::detail
