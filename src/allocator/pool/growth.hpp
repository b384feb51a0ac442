#pragma once

#include "allocator/pool/pool_state.hpp"

// Giving an arena more addresses or regions. All of it needs the pool's mutex.
namespace snugfit::detail {

/// Gives a paged arena new addresses, `needed` at least. False if the reservation has none left.
bool add_span(PoolState& pool, Arena& arena, std::size_t needed);

/// Gives an arena of regions one of `needed` bytes or more, free in `lane`.
Attempt add_region(PoolState& pool, Arena& arena, Lane& lane, std::size_t needed);

/// Takes the whole limit, or as much of it as the driver gives.
Status preallocate(PoolState& pool);

}  // namespace snugfit::detail
