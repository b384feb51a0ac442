#pragma once

#include "allocator/pool/pool_state.hpp"

// Frees that involve more than one stream or a capture. Both need the shard's lock.
namespace snugfit::detail {

/// Declares that `timeline` uses a live block.
void declare_use(Shard& shard, NodeId id, Timeline& timeline);

/// Frees the live block that `link` holds, after the work of its own stream, of `also` and of its
/// declared uses. Returns the work that should be fenced now.
Waits free_block(const PoolState& pool, Shard& shard, NodeId& link, Timeline* also);

}  // namespace snugfit::detail
