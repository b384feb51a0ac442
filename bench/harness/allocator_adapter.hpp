#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "harness/check.hpp"
#include "harness/contender.hpp"
#include "snugfit/allocator.hpp"

namespace snugfit::bench {

/// snugfit as users get it, on any device: the public, thread-safe interface.
class AllocatorAdapter {
 public:
  AllocatorAdapter(std::shared_ptr<Allocator> allocator, std::vector<StreamRef> streams)
      : allocator_(std::move(allocator)), streams_(std::move(streams)) {}

  void* allocate(std::size_t bytes, std::uint32_t stream) {
    const Result<void*> block = allocator_->allocate(bytes, {.stream = streams_[stream]});
    if (block) return *block;
    if (block.error().code() != ErrorCode::kOutOfMemory) fail(block.error());
    return nullptr;
  }
  void deallocate(void* block, std::uint32_t stream) {
    check(allocator_->deallocate(block, streams_[stream]));
  }
  /// By the allocator's own account.
  DriverUse driver_use() const {
    const Stats stats = allocator_->stats();
    return {.peak_held_bytes = stats.peak_held_bytes,
            .memory_calls = stats.driver_calls,
            .host_waits = stats.host_waits};
  }

 private:
  std::shared_ptr<Allocator> allocator_;
  std::vector<StreamRef> streams_;
};

}  // namespace snugfit::bench
