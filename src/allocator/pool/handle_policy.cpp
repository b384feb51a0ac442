#include "allocator/pool/handle_policy.hpp"

#include <algorithm>

#include "allocator/pool/runs.hpp"
#include "allocator/request.hpp"

namespace snugfit::detail {
namespace {

constexpr std::size_t kLargestHandle = 64 * kMiB;
constexpr std::size_t kHandlesPerLimit = 256;
// Waste cannot be undone while its blocks live, and one request can be a quarter of the limit, so
// care has to start well before the limit is reached.
constexpr std::size_t kCarefulFromPercent = 70;
constexpr std::size_t kTightFromPercent = 93;
constexpr std::size_t kAllowancesPerHandle = 8;
constexpr std::size_t kTightAllowancesPerHandle = 32;
constexpr std::size_t kHeldPerGrowthAhead = 256;
// From this share of the largest handle on, a block is worth handles of its own.
constexpr std::size_t kOwnHandlesShare = 3;

bool is_careful(const PoolState& pool) {
  return pool.overhang_allowance < pool.largest_handle_bytes;
}

bool is_idle(const Arena& arena, NodeId near, Range unit) {
  const BlockMap& blocks = arena.shard->blocks;
  while (blocks[near].offset > unit.begin) near = blocks[near].before;
  while (blocks[near].end() <= unit.begin) near = blocks[near].after;
  for (; is_idle_node(arena, near); near = blocks[near].after) {
    if (blocks[near].end() >= unit.end) return true;
  }
  return false;
}

}  // namespace

std::size_t default_largest_handle(const DeviceInfo& info, std::size_t limit_bytes) {
  return info.cheap_handles ? 0 : std::min(kLargestHandle, limit_bytes / kHandlesPerLimit);
}

void update_allowance(PoolState& pool, std::size_t size) {
  if (pool.largest_handle_bytes <= pool.page_bytes) return;
  const std::size_t live = live_bytes(pool);
  const std::size_t held = pool.supply.held_bytes;
  const std::size_t demand = std::min(live, held) + size;  // Sleeping blocks hold nothing.
  pool.highest_demand = std::max(pool.highest_demand, demand);
  if (pool.refused_at && held > *pool.refused_at) pool.refused_at.reset();
  const std::size_t limit =
      reach_on(pool.supply.device(),
               pool.refused_at.value_or(held + pool.supply.budget().available_bytes()));
  const std::size_t carefree = limit / 100 * kCarefulFromPercent;
  pool.tight = pool.has_moved_pages || pool.highest_demand > limit / 100 * kTightFromPercent;
  const std::size_t allowances = pool.tight ? kTightAllowancesPerHandle : kAllowancesPerHandle;
  pool.overhang_allowance = pool.highest_demand <= carefree
                                ? pool.largest_handle_bytes
                                : round_up(pool.largest_handle_bytes / allowances, pool.page_bytes);

  // Memory that is already held serves the warm path unseen, so it must know when to stop.
  const std::size_t margin =
      is_careful(pool) ? 0 : (carefree - std::min(carefree, live)) / pool.shard_count;
  pool.for_each_shard([&](Shard& shard) {
    const std::lock_guard lock(shard.lock);
    shard.careful_above = is_careful(pool) ? 0 : shard.live_bytes + margin;
  });
}

void forget_demand(PoolState& pool) {
  const std::lock_guard lock(pool.mutex);
  pool.highest_demand = 0;
  pool.has_moved_pages = false;
  if (!is_careful(pool)) return;
  // The next large request then comes to update_allowance.
  const AllShardsLock shards(pool);
  pool.for_each_shard([](Shard& shard) { shard.careful_above = 1; });
}

std::optional<Range> overhung_handle(const Arena& arena, NodeId first, Range block,
                                     std::size_t allowance) {
  if (arena.kind != ArenaKind::kLargePages || arena.pinned) return std::nullopt;
  for (const Address edge : {block.end - 1, block.begin}) {
    const auto after = arena.units.upper_bound(edge);
    if (after == arena.units.begin()) continue;
    const auto& [address, unit] = *std::prev(after);
    const Range handle{address, address + unit.handle.bytes};
    if (handle.end <= edge) continue;
    const Range covered{std::max(handle.begin, block.begin), std::min(handle.end, block.end)};
    if (handle.size() - covered.size() > allowance && is_idle(arena, first, handle)) return handle;
  }
  return std::nullopt;
}

std::size_t growth_ahead(const PoolState& pool, const Arena& arena, std::size_t bytes,
                         std::size_t room) {
  if (arena.kind != ArenaKind::kLargePages || arena.group != Group{}) return 0;
  const std::size_t step =
      std::min(pool.overhang_allowance.load(), pool.supply.held_bytes / kHeldPerGrowthAhead);
  if (bytes >= step / kOwnHandlesShare) return 0;
  return round_down(std::min(step - bytes, room), pool.page_bytes);
}

bool is_worth_a_hole(const PoolState& pool, std::size_t bytes) {
  return bytes > pool.largest_handle_bytes / kOwnHandlesShare;
}

std::size_t next_handle_bytes(const PoolState& pool, const Arena& arena, Range gap, Range block) {
  if (arena.kind == ArenaKind::kSmallPages) return pool.page_bytes;
  const std::size_t bytes = std::min(gap.size(), pool.largest_handle_bytes);
  const bool own_handles =
      is_careful(pool) || block.size() >= pool.largest_handle_bytes / kOwnHandlesShare;
  if (arena.pinned || !own_handles) return bytes;
  // A page that the block shares with a neighbour gets a handle of its own.
  if (gap.begin < block.begin) return pool.page_bytes;
  if (gap.begin + bytes <= block.end) return bytes;
  const std::size_t inside =
      round_down(block.end - std::min(block.end, gap.begin), pool.page_bytes);
  return inside > 0 ? inside : std::min(bytes, pool.overhang_allowance.load());
}

}  // namespace snugfit::detail
