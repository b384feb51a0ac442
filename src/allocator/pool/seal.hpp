#pragma once

#include "allocator/pool/pool_state.hpp"

// A merge keeps the later stamp, so a busy stream that reuses the edge of a large free block keeps
// all of it pending for ever. Sealing takes such a block out of its lane, so that it merges with
// nothing and is free for all once the work queued so far has finished. Its own stream can still
// have it, on the slow path.
namespace snugfit::detail {

/// Seals the large pending blocks of every arena that may give memory up. Needs the pool's mutex.
void seal_all_pending(PoolState& pool);

}  // namespace snugfit::detail
