#include "allocator/pool/inspect/inspect.hpp"
#include "allocator/pool/policy/sizes.hpp"
#include "allocator/refusal.hpp"
#include "allocator/request.hpp"

namespace snugfit::detail {

Error explain_misuse(const Allocator& pool, const Shards& shards, const Geometry& geometry,
                     const void* pointer) {
  bool is_ours = geometry.reserved.contains(to_address(pointer));
  std::optional<BlockInfo> around;
  shards.read_each([&](const Books& books) {
    books.for_each_arena([&](const Arena& arena) {
      const NodeId id = arena.node_at(to_address(pointer));
      is_ours |= id != kNoNode;
      if (is_live(books.nodes()[id])) around = describe(books, id);
    });
  });
  if (around && around->address != pointer) return interior_pointer_error(pool, pointer, *around);
  return is_ours ? double_free_error(pool, pointer) : foreign_pointer_error(pool, pointer);
}

Error explain_refusal(const Allocator& pool, const Shards& shards, const Geometry& geometry,
                      std::size_t bytes, const Refused& refused, bool during_a_capture) {
  OutOfMemoryReport report = start_report(pool, pool.stats(), bytes, refused);
  HolderTally holders;
  std::size_t stuck_bytes = 0;
  report.live_bytes = 0;
  for_each_block(shards, [&](const Books& books, const Arena& arena, NodeId id) {
    const Node& node = books.nodes()[id];
    if (arena.group().is_asleep || (!node.is_free() && node.state == kClaimed)) return;
    const BlockInfo block = describe(books, id);
    if (block.state == BlockState::kLive) {
      report.live_bytes += block.requested_bytes;
      report.padding_bytes += node.size - block.requested_bytes;
      return holders.add(block.tag, block.requested_bytes);
    }
    const bool is_kept = !arena.is_idle(id) && !arena.is_gap(id);
    if (is_kept || arena.group().is_graph || during_a_capture)
      report.graph_bytes += block.granted_bytes;
    if (is_kept || block.state != BlockState::kPending) return;
    report.pending_bytes += node.size;
    // A capture that was not announced makes its stream's frees impossible to wait for.
    const auto is_in_reach = [](Timeline& work, Stamp stamp) {
      return work.can_be_waited_for(stamp);
    };
    if (!arena.all_work(id, is_in_reach)) stuck_bytes += node.size;
  });
  report.holders = holders.largest_first();
  report.could_map_pages = !geometry.is_paged() && pool.device()->info().page_bytes != 0;
  report.could_shrink_handles =
      geometry.is_paged() &&
      handle_bytes(geometry, reach_on(*pool.device(), report.limit_bytes)) > geometry.page_bytes;
  report.cause = find_cause(
      report,
      {.refused = refused,
       .demand_bytes = report.live_bytes + report.padding_bytes + align_up(bytes, kMinAlignment),
       .stuck_bytes = stuck_bytes,
       .page_bytes = geometry.page_bytes,
       .own_waste = geometry.is_paged() ? OutOfMemoryCause::kPartlyUsedPages
                                        : OutOfMemoryCause::kFragmentation});
  return Error(report);
}

}  // namespace snugfit::detail
