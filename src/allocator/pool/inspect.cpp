#include "allocator/pool/inspect.hpp"

#include <algorithm>

#include "allocator/pool/runs.hpp"
#include "allocator/request.hpp"

namespace snugfit::detail {
namespace {

BlockState state_of(const Arena& arena, NodeId id) {
  if (is_live(arena.shard->blocks[id])) return BlockState::kLive;
  const bool finished = all_waits(arena, id, [](Timeline&, Stamp) { return false; });
  return finished && arena.last_replay.finished() ? BlockState::kFree : BlockState::kPending;
}

/// Visits every block that has memory, and the live ones of sleeping groups.
template <typename Visit>
void for_each_block(const PoolState& pool, Visit&& visit) {
  pool.for_each_arena([&](const Arena& arena) {
    arena.shard->for_each_node(arena, [&](NodeId id) {
      const Node& node = arena.shard->blocks[id];
      if (is_live(node) || !(arena.asleep || is_unbacked(arena, node))) visit(arena, id);
    });
  });
}

OutOfMemoryCause cause_of(const OutOfMemoryReport& report, const PoolState& pool,
                          const Obstacle& obstacle, std::size_t stuck_bytes) {
  const std::size_t demand = report.live_bytes + report.requested_bytes;
  const bool beyond_device = report.device_total_bytes != 0 && demand > report.device_total_bytes;
  if (demand > report.limit_bytes || beyond_device) return OutOfMemoryCause::kTooMuchLiveData;
  if (obstacle.wait.timeline) return OutOfMemoryCause::kPendingFrees;
  std::size_t reach = report.limit_bytes - std::min(report.limit_bytes, report.shared_bytes);
  if (obstacle.driver_refused) {
    // A driver that reports enough and still refuses has nothing to give.
    const std::size_t free = report.device_free_bytes.value_or(0);
    reach = std::min(reach, report.held_bytes + (free < report.requested_bytes ? free : 0));
  }
  if (demand > reach) return OutOfMemoryCause::kOutsideMemory;
  if (obstacle.no_addresses) return OutOfMemoryCause::kAddressSpace;
  reach = round_down(reach, std::max<std::size_t>(pool.page_bytes, 1));
  const auto is_in_the_way = [&](std::size_t bytes) { return bytes > 0 && demand + bytes > reach; };
  if (is_in_the_way(report.graph_bytes)) return OutOfMemoryCause::kGraphMemory;
  // A capture that was not announced makes its stream's frees impossible to wait for.
  if (is_in_the_way(stuck_bytes)) return OutOfMemoryCause::kPendingFrees;
  return pool.is_paged() ? OutOfMemoryCause::kPartlyUsedPages : OutOfMemoryCause::kFragmentation;
}

}  // namespace

BlockInfo describe(const Shard& shard, NodeId id) {
  const Node& node = shard.blocks[id];
  const Arena& arena = *shard.lane_of(node).arena;
  BlockInfo block{to_pointer(node.offset), node.size, state_of(arena, id), arena.group};
  if (block.state == BlockState::kLive) {
    block.requested_bytes = node.size - node.padding;
    block.id = node.stamp;
    block.tag = Tag::from_id(node.previous);
  }
  return block;
}

Stats read_stats(const PoolState& pool) noexcept {
  Stats stats;
  // All the locks at once, in order, so that the live bytes are those of one moment.
  const unsigned count = pool.shard_count;
  for (unsigned index = 0; index < count; ++index) pool.shard(index).lock.lock();
  for (unsigned index = 0; index < count; ++index) {
    Shard& shard = pool.shard(index);
    stats.allocation_count += shard.last_id - shard.first_id;
    stats.live_blocks += shard.live_blocks;
    stats.live_bytes += shard.live_bytes;
    stats.peak_live_bytes += shard.peak_live_bytes;
    stats.largest_allocation = std::max(stats.largest_allocation, shard.largest_allocation);
    for (const auto& lane : shard.lanes) {
      if (!lane || lane->set.count == 0 || lane.get() == lane->arena->holes) continue;
      if (lane->arena->asleep) continue;
      stats.largest_free_block =
          std::max(stats.largest_free_block, shard.blocks.largest(lane->set));
    }
    shard.lock.unlock();
  }
  stats.held_bytes = pool.supply.held_bytes;
  stats.peak_held_bytes = std::max(stats.held_bytes, pool.supply.peak_held_bytes.load());
  stats.limit_bytes = pool.supply.budget().limit_bytes();
  stats.driver_calls = pool.supply.driver_calls;
  stats.host_waits = pool.host_waits;
  stats.failure_count = pool.failure_count;
  return stats;
}

Snapshot take_snapshot(const PoolState& pool) {
  Snapshot snapshot;
  HolderTally holders;
  {
    const std::lock_guard lock(pool.mutex);
    snapshot.stats = read_stats(pool);
    for_each_block(pool, [&](const Arena& arena, NodeId id) {
      const BlockInfo& block = snapshot.blocks.emplace_back(describe(*arena.shard, id));
      if (block.state == BlockState::kLive) holders.add(block.tag, block.requested_bytes);
    });
    pool.for_each_arena([&](const Arena& arena) {
      for (const auto& [address, unit] : arena.units) {
        if (unit.asleep) continue;
        snapshot.regions.push_back({to_pointer(address), unit.handle.bytes, arena.group});
      }
    });
  }
  const auto by_address = [](const auto& left, const auto& right) {
    return to_address(left.address) < to_address(right.address);
  };
  std::sort(snapshot.blocks.begin(), snapshot.blocks.end(), by_address);
  std::sort(snapshot.regions.begin(), snapshot.regions.end(), by_address);
  snapshot.holders = holders.largest_first();
  return snapshot;
}

Error diagnose(const Allocator& allocator, const PoolState& pool, const void* pointer) {
  const Address address = to_address(pointer);
  const Range reserved = pool.addresses.reserved();
  bool ours = reserved.begin <= address && address < reserved.end;
  std::optional<BlockInfo> around;
  pool.for_each_arena([&](const Arena& arena) {
    const auto after = arena.spans.upper_bound(address);
    if (after == arena.spans.begin()) return;
    const auto& [begin, span] = *std::prev(after);
    if (address - begin >= span.bytes) return;
    ours = true;
    const BlockMap& blocks = arena.shard->blocks;
    NodeId id = span.wall;
    while (blocks[id].end() <= address) id = blocks[id].after;
    if (is_live(blocks[id])) around = describe(*arena.shard, id);
  });
  if (around && around->address != pointer)
    return interior_pointer_error(allocator, pointer, *around);
  return ours ? double_free_error(allocator, pointer) : foreign_pointer_error(allocator, pointer);
}

Error explain_failure(const Allocator& allocator, const PoolState& pool, std::size_t bytes,
                      const Obstacle& obstacle) {
  const Supply& supply = pool.supply;
  OutOfMemoryReport report = start_report(allocator, read_stats(pool), supply.budget(), bytes);
  HolderTally holders;
  const bool capturing = !supply.may_give_back();
  report.live_bytes = 0;
  std::size_t stuck_bytes = 0;
  for_each_block(pool, [&](const Arena& arena, NodeId id) {
    const Node& node = arena.shard->blocks[id];
    if (arena.asleep || (!node.is_free() && node.state == kClaimed)) return;
    const BlockInfo block = describe(*arena.shard, id);
    if (block.state == BlockState::kLive) {
      report.live_bytes += block.requested_bytes;
      return holders.add(block.tag, block.requested_bytes);
    }
    const bool kept = !node.is_free() && node.state == kKept;
    if (arena.pinned || kept || capturing) report.graph_bytes += node.size;
    if (block.state == BlockState::kPending && !kept) report.pending_bytes += node.size;
    const auto waitable = [](Timeline& timeline, Stamp) { return timeline.can_be_waited_for(); };
    if (!kept && !all_waits(arena, id, waitable)) stuck_bytes += node.size;
  });
  report.holders = holders.largest_first();
  report.driver_refused = obstacle.driver_refused;
  report.could_map_pages = !pool.is_paged() && supply.device().info().page_bytes != 0;
  report.could_shrink_handles = pool.largest_handle_bytes > pool.page_bytes;
  report.cause = cause_of(report, pool, obstacle, stuck_bytes);
  return Error(report);
}

}  // namespace snugfit::detail
