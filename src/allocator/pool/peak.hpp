#pragma once

#include "allocator/pool/pool_state.hpp"

// An exact peak of live bytes with no counter that shards share. The peak so far is divided among
// the shards, and there can be no new one while each stays within its share. Only a shard that
// passes its share looks at the others.
namespace snugfit::detail {

/// Counts the live bytes, raises the peak to them, and shares the rest of it out again. Call it
/// with no shard's lock.
void update_peak(PoolState& pool) noexcept;

/// The same if `shard` has passed its share.
void update_peak_for(PoolState& pool, Shard& shard) noexcept;

/// Lowers the peak to the live bytes. Needs every shard's lock.
void reset_peak(PoolState& pool) noexcept;

}  // namespace snugfit::detail
