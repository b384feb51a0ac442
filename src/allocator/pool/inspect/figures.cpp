#include "allocator/pool/inspect/inspect.hpp"
#include "allocator/tenants.hpp"

namespace snugfit::detail {

BlockInfo describe(const Books& books, NodeId id) {
  const Node& node = books.nodes()[id];
  const Arena& arena = *books.nodes().lane_of(id).arena;
  if (is_live(node)) {
    return {to_pointer(node.offset),
            node.size,
            BlockState::kLive,
            arena.id().group,
            LiveBlocks::requested_bytes(node),
            node.stamp,
            Tag::from_id(node.previous),
            arena.max_bytes_of(node.offset)};
  }
  const bool finished = arena.is_finished(id) && arena.group().last_replay.finished();
  return {to_pointer(node.offset), arena.memory_in(id),
          finished ? BlockState::kFree : BlockState::kPending, arena.id().group};
}

void for_each_block(const Shards& shards,
                    const std::function<void(const Books&, const Arena&, NodeId)>& visit) {
  shards.read_each([&](const Books& books) {
    books.for_each_arena([&](const Arena& arena) {
      arena.for_each_node([&](NodeId id) {
        const bool has_memory =
            !arena.group().is_asleep && arena.memory_in(id) > 0 && !is_piece(books.nodes()[id]);
        if (has_memory || is_live(books.nodes()[id])) visit(books, arena, id);
      });
    });
  });
}

Stats read_stats(const Shards& shards, const MemoryUse& use, const Budget& budget,
                 const Escalation& escalation) noexcept {
  const LiveTotals live = shards.totals();
  Stats stats{.allocation_count = live.allocations,
              .live_blocks = live.blocks,
              .live_bytes = live.bytes,
              .peak_live_bytes = live.peak_bytes,
              .held_bytes = use.held_bytes,
              .largest_allocation = live.largest_block,
              .limit_bytes = budget.limit_bytes(),
              .driver_calls = use.driver_calls,
              .host_waits = escalation.host_waits(),
              .failure_count = escalation.failures()};
  stats.peak_held_bytes = std::max(stats.held_bytes, use.peak_held_bytes.load());
  shards.read_each([&](const Books& books) {
    books.for_each_arena([&stats](const Arena& arena) {
      if (arena.group().is_asleep || arena.id().kind == ArenaKind::kGrowable) return;
      stats.largest_free_block = std::max(stats.largest_free_block, arena.largest_free_block());
    });
  });
  return stats;
}

std::vector<Holder> list_holders(const Shards& shards) {
  std::vector<Holder> holders;
  shards.read_each([&](const Books& books) { books.live().list_holders(holders); });
  return largest_first(holders);
}

Snapshot take_snapshot(const Shards& shards, const Memory& memory, const Stats& stats) {
  Snapshot snapshot{.stats = stats, .regions = memory.regions()};
  HolderTally holders;
  for_each_block(shards, [&](const Books& books, const Arena&, NodeId id) {
    const BlockInfo& block = snapshot.blocks.emplace_back(describe(books, id));
    if (block.state == BlockState::kLive) holders.add(block.tag, block.requested_bytes);
  });
  sort_blocks(snapshot.blocks);
  for (const auto& [address, alias] : memory.aliases().by_address()) {
    snapshot.aliases.push_back(
        {to_pointer(address), alias.home.size(), to_pointer(alias.home.begin)});
  }
  snapshot.holders = holders.largest_first();
  return snapshot;
}

}  // namespace snugfit::detail
