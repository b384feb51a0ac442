#pragma once

#include <memory>

#include "snugfit/bfc_allocator.hpp"
#include "snugfit/direct_allocator.hpp"

namespace snugfit {

/// A pool in a GPU's primary context, such as `make_cuda_pool(0, {.bytes = 8 * kGiB})`.
Result<std::shared_ptr<BfcAllocator>> make_cuda_pool(int ordinal, const Limit& limit = {}) noexcept;

/// The same with no pool: one cuMemAlloc for each request.
Result<std::shared_ptr<DirectAllocator>> make_cuda_direct_allocator(
    int ordinal, const Limit& limit = {}) noexcept;

}  // namespace snugfit
