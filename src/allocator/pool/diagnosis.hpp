#pragma once

#include "allocator/pool/pool_state.hpp"

// The errors that need a look at the pool's books. Each takes the locks it needs.
namespace snugfit::detail {

/// Why `pointer` is not the start of a live block.
Error diagnose(const Allocator& allocator, const PoolState& pool, const void* pointer);

/// Why a request of `bytes` failed.
Error explain_failure(const Allocator& allocator, const PoolState& pool, std::size_t bytes,
                      const Obstacle& obstacle);

}  // namespace snugfit::detail
