#pragma once

#include "allocator/pool/window.hpp"

namespace snugfit::detail {

/// Serves a request from its own lane, if that is all it takes; otherwise returns 0. Needs the
/// shard's lock.
Address place_in_lane(const PoolState& pool, const Request& request, Lane& lane);

/// Does all that can be done for a request without blocking, and sets `address` if it worked:
/// other streams' finished memory, growth, reuse behind a device wait, moving idle memory. Needs
/// the pool's mutex.
Attempt place(PoolState& pool, const Request& request, Address& address);

/// The same for a request that names its address.
Attempt place_at(PoolState& pool, const Request& request, Address address);

}  // namespace snugfit::detail
