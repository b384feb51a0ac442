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
  const AllShardsLock lock(pool);  // So that the live bytes are those of one moment.
  pool.for_each_shard([&](const Shard& shard) {
    stats.allocation_count += shard.last_id - shard.first_id;
    stats.live_blocks += shard.live_blocks;
    stats.live_bytes += shard.live_bytes;
    stats.largest_allocation = std::max(stats.largest_allocation, shard.largest_allocation);
    for (const auto& lane : shard.lanes) {
      if (!lane || lane->set.count == 0 || lane.get() == lane->arena->holes) continue;
      if (lane->arena->asleep) continue;
      stats.largest_free_block =
          std::max(stats.largest_free_block, shard.blocks.largest(lane->set));
    }
  });
  // A request that is still on its way out may have yet to raise the peak.
  pool.peak_live_bytes = std::max(pool.peak_live_bytes, stats.live_bytes);
  stats.peak_live_bytes = pool.peak_live_bytes;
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

}  // namespace snugfit::detail
