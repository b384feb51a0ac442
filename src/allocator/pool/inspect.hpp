#pragma once

#include "allocator/pool/pool_state.hpp"
#include "allocator/pool/runs.hpp"

// Reading the pool's books. Each takes the locks it needs, unless it says otherwise.
namespace snugfit::detail {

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

/// Needs the shard's lock.
BlockInfo describe(const Shard& shard, NodeId id);
Stats read_stats(const PoolState& pool) noexcept;
Snapshot take_snapshot(const PoolState& pool);

/// Needs the pool's mutex.
Status audit(const PoolState& pool);

}  // namespace snugfit::detail
