#pragma once

#include <optional>
#include <vector>

#include "allocator/pool/window.hpp"

// How large physical handles are.
//
// A handle is mapped whole, so one live byte pins all of it: large handles save driver calls and
// cost capacity. Capacity matters only near the limit, so one figure governs the trade, the
// overhang allowance: how many idle bytes a block may pin at its edge. It is a fixed share of the
// room between the highest demand seen and the limit. While it exceeds the largest handle the pool
// grows ahead in large handles and the warm path never looks at them. Below that, handles are cut
// to the block, and an idle one that a new block would overhang by more is cut again.
namespace snugfit::detail {

std::size_t default_largest_handle(const DeviceInfo& info, std::size_t limit_bytes);

/// Notes a request of `size`, and tells the shards when to be careful. Needs the pool's mutex.
void update_allowance(PoolState& pool, std::size_t size);

/// An idle handle that the block covers in part, leaving more than `allowance` of it unused. Needs
/// the shard's lock.
std::optional<Range> overhung_handle(const Arena& arena, NodeId first, Range block,
                                     std::size_t allowance);

/// How far to extend a growth of `bytes` at the arena's end, given `room` for more.
std::size_t growth_ahead(const PoolState& pool, const Arena& arena, std::size_t bytes,
                         std::size_t room);

/// The size of the next handle for the unbacked `gap` under `block`.
std::size_t next_handle_bytes(const PoolState& pool, const Arena& arena, Range gap, Range block);

}  // namespace snugfit::detail
