#pragma once

#include "allocator/pool/pool_state.hpp"

// All of it needs the pool's mutex.
namespace snugfit::detail {

/// The queued work that may use the group's memory, which must finish before it sleeps.
Result<Waits> work_before_sleep(PoolState& pool, Group group);
Status put_to_sleep(PoolState& pool, Group group, SleepMode mode);

/// What waking the group has to find. Forgets first the memory that was freed during the sleep.
Result<std::size_t> bytes_to_wake(PoolState& pool, Group group);
Attempt wake(PoolState& pool, Group group);

}  // namespace snugfit::detail
