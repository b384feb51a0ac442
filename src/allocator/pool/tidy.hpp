#pragma once

#include "allocator/pool/pool_state.hpp"

namespace snugfit::detail {

/// Housekeeping before a slow request: forgets dead streams and released groups, meets a lowered
/// limit, and resets an emptied shard. Needs the pool's mutex.
Status tidy(PoolState& pool);

void forget_dead_streams(PoolState& pool);

/// Turns released groups' idle memory into spares, and removes those arenas that are then empty.
Status collect_released(PoolState& pool);

}  // namespace snugfit::detail
