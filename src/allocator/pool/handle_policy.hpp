#pragma once

#include <optional>
#include <vector>

#include "allocator/pool/window.hpp"

// How large physical handles are.
//
// A handle is mapped whole, so one live byte pins all of it: large handles save driver calls and
// cost capacity. Large blocks get handles cut to their size, with single pages at shared edges;
// lesser ones share a handle that is made ahead. Capacity matters only near the limit. Until demand
// has come near it, the warm path never looks at handles. From then on the pool is careful: an
// idle handle that a new block would overhang by more than a small allowance is cut again. While
// there is room it is cut into pieces where it lies, so a job that repeats settles and the calls
// stop. Once the pool is tight the allowance shrinks, and the handle's memory moves elsewhere.
namespace snugfit::detail {

std::size_t default_largest_handle(const DeviceInfo& info, std::size_t limit_bytes);

/// Notes a request of `size`, and tells the shards when to be careful. Needs the pool's mutex.
void update_allowance(PoolState& pool, std::size_t size);

/// After a refusal or a trim, so that one oversized attempt does not leave the pool tight for good.
/// Takes the pool's mutex.
void forget_demand(PoolState& pool);

/// An idle handle that the block covers in part, leaving more than `allowance` of it unused. Needs
/// the shard's lock.
std::optional<Range> overhung_handle(const Arena& arena, NodeId first, Range block,
                                     std::size_t allowance);

/// How far to extend a growth of `bytes` at the arena's end, given `room` for more.
std::size_t growth_ahead(const PoolState& pool, const Arena& arena, std::size_t bytes,
                         std::size_t room);

/// Whether the rest of a handle that was cut is better left unbacked. Small holes split the free
/// space, and each gap that follows wastes part of a page.
bool is_worth_a_hole(const PoolState& pool, std::size_t bytes);

/// The size of the next handle for the unbacked `gap` under `block`.
std::size_t next_handle_bytes(const PoolState& pool, const Arena& arena, Range gap, Range block);

}  // namespace snugfit::detail
