#include "allocator/pool/seal.hpp"

#include "core/status.hpp"

namespace snugfit::detail {
namespace {

// Smaller blocks hide little memory, and there may be very many of them.
constexpr std::size_t kSmallestSealed = kMiB;

void seal_pending(Arena& arena) {
  BlockMap& blocks = arena.shard->blocks;
  // Blocks that were deferred already leave too, or they would settle beside later frees.
  const ScopeExit leave_lanes([&] {
    for (const auto& entry : arena.deferred)
      blocks[entry.first].owner = arena.ready->set.id | Node::kTaken;
  });
  for (Lane* lane : arena.lanes) {
    if (!lane->timeline || lane->timeline->is_graph()) continue;
    std::vector<NodeId> pending;
    blocks.any_from(lane->set, Bins::of(kSmallestSealed), [&](NodeId id) {
      if (!lane->timeline->finished(blocks[id].stamp)) pending.push_back(id);
      return false;
    });
    for (const NodeId id : pending) {
      arena.deferred.emplace(id, Waits{{lane->timeline, blocks[id].stamp}});
      blocks.take(lane->set, id);
      blocks[id].state = kDeferred;
    }
  }
}

}  // namespace

void seal_all_pending(PoolState& pool) {
  pool.for_each_arena([](Arena& arena) {
    if (!arena.pinned && !arena.asleep) seal_pending(arena);
  });
}

}  // namespace snugfit::detail
