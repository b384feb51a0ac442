#pragma once

#include "allocator/pool/pool_state.hpp"

// Groups and graph captures. All of it needs the pool's mutex, unless it says otherwise.
namespace snugfit::detail {

/// Any one of the pool's locks is enough.
Result<GroupState*> find_group(PoolState& pool, Group group);

Group create_group(PoolState& pool);
Status release_group(PoolState& pool, Group group, const PendingWork& last_use);
Status begin_capture(PoolState& pool, Group graph, const std::shared_ptr<Timeline>& timeline);
Status end_capture(PoolState& pool, Group graph);

}  // namespace snugfit::detail
