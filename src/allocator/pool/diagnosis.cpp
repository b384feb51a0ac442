#include "allocator/pool/diagnosis.hpp"

#include <algorithm>

#include "allocator/pool/inspect.hpp"
#include "allocator/request.hpp"

namespace snugfit::detail {
namespace {

OutOfMemoryCause find_cause(const OutOfMemoryReport& report, const PoolState& pool,
                            const Obstacle& obstacle, std::size_t stuck_bytes) {
  const std::size_t demand =
      report.live_bytes + report.padding_bytes + align_up(report.requested_bytes, kMinAlignment);
  if (demand > reach_on(pool.supply.device(), report.limit_bytes))
    return OutOfMemoryCause::kTooMuchLiveData;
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
  const bool capturing = !pool.may_give_back();
  report.live_bytes = 0;
  std::size_t stuck_bytes = 0;
  for_each_block(pool, [&](const Arena& arena, NodeId id) {
    const Node& node = arena.shard->blocks[id];
    if (arena.asleep || (!node.is_free() && node.state == kClaimed)) return;
    const BlockInfo block = describe(*arena.shard, id);
    if (block.state == BlockState::kLive) {
      report.live_bytes += block.requested_bytes;
      report.padding_bytes += node.padding;
      return holders.add(block.tag, block.requested_bytes);
    }
    const bool kept = !is_idle_node(arena, id);
    if (arena.pinned || kept || capturing) report.graph_bytes += node.size;
    if (block.state == BlockState::kPending && !kept) report.pending_bytes += node.size;
    const auto waitable = [](Timeline& timeline, Stamp stamp) {
      return timeline.can_be_waited_for(stamp);
    };
    if (!kept && !all_waits(arena, id, waitable)) stuck_bytes += node.size;
  });
  report.holders = holders.largest_first();
  report.driver_refused = obstacle.driver_refused;
  report.could_map_pages = !pool.is_paged() && supply.device().info().page_bytes != 0;
  report.could_shrink_handles = pool.largest_handle_bytes > pool.page_bytes;
  report.cause = find_cause(report, pool, obstacle, stuck_bytes);
  return Error(report);
}

}  // namespace snugfit::detail
