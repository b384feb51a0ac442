#pragma once

#include "allocator/pool/pool_state.hpp"

// Reading the pool's books. Each takes the locks it needs, unless it says otherwise.
namespace snugfit::detail {

/// Needs the shard's lock.
BlockInfo describe(const Shard& shard, NodeId id);
Stats read_stats(const PoolState& pool) noexcept;
Snapshot take_snapshot(const PoolState& pool);

/// Why `pointer` is not the start of a live block.
Error diagnose(const Allocator& allocator, const PoolState& pool, const void* pointer);

/// Why a request of `bytes` failed.
Error explain_failure(const Allocator& allocator, const PoolState& pool, std::size_t bytes,
                      const Obstacle& obstacle);

/// Needs the pool's mutex.
Status audit(const PoolState& pool);

}  // namespace snugfit::detail
