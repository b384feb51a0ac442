#pragma once

#include "allocator/pool/pool_state.hpp"

// Frees that involve more than one stream or a capture. All of it needs the shard's lock.
namespace snugfit::detail {

/// The stream that a live block was allocated on, and its declared uses.
Waits users_of(const Shard& shard, NodeId id);

/// Adds a user, unless the block's lane says as much already.
void declare_use(Shard& shard, NodeId id, const PendingWork& use);
void add_user(Shard& shard, NodeId id, const PendingWork& use);

/// Frees the live block that `link` holds, after `waits`. True if one lane stands for them all.
bool free_block(const PoolState& pool, Shard& shard, NodeId& link, const Waits& waits);

}  // namespace snugfit::detail
