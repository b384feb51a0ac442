#pragma once

#include <c10/core/Event.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <set>
#include <vector>

#include "torch_history.hpp"
#include "torch_statistics.hpp"

namespace snugfit::hooks {

/// The private pools of one GPU that PyTorch's own allocator serves, since their segments come from
/// elsewhere or must keep their bounds. It hears of a pool only while it serves one request, so it
/// never has to know of captures or readers.
class NativePools {
 public:
  NativePools(caching::CUDAAllocator& native, DeviceIndex index) : native_(native), index_(index) {}

  void create(MempoolId_t id, std::shared_ptr<caching::CUDAAllocator> source = nullptr) {
    const std::lock_guard lock(mutex_);
    has_been_used_ = true;
    if (id == MempoolId_t() || pools_.contains(id)) return;
    native_.createOrIncrefPool(index_, id, std::move(source));
    pools_.insert(id);
  }

  void forbid_splits(MempoolId_t id) {
    create(id);
    native_.setNoSplit(index_, id);
  }

  void release(MempoolId_t id) {
    const std::lock_guard lock(mutex_);
    if (pools_.erase(id) > 0) native_.releasePool(index_, id);
  }

  /// From that pool, or from its default one. An `address` is on the current stream.
  void* allocate(MempoolId_t id, std::size_t bytes, cudaStream_t stream,
                 [[maybe_unused]] void* address) {
    const std::lock_guard lock(mutex_);
    create(id);
    if (id == MempoolId_t()) return native_.raw_alloc_with_stream(bytes, stream);
    native_.beginAllocateToPool(index_, id, [](cudaStream_t) { return true; });
    const auto end = c10::make_scope_exit([&] {
      native_.endAllocateToPool(index_, id);
      native_.releasePool(index_, id);
    });
#ifdef SNUGFIT_TORCH_HAS_allocateWithAddress
    if (address != nullptr) return native_.allocateWithAddress(bytes, address).release_context();
#endif
    return native_.raw_alloc_with_stream(bytes, stream);
  }

  /// Null for a pool that has no blocks here.
  std::shared_ptr<caching::AllocatorState> checkpoint(MempoolId_t id) {
    const std::lock_guard lock(mutex_);
    return pools_.contains(id) ? native_.getCheckpointState(index_, id) : nullptr;
  }

  /// Gives the checkpoint's live blocks. No reader may still be at work.
  std::vector<c10::DataPtr> restore(std::shared_ptr<caching::AllocatorState> checkpoint) {
    const std::lock_guard lock(mutex_);
    settle();
    return native_.setCheckpointPoolState(index_, std::move(checkpoint)).dataptrs_allocd;
  }

  /// Whether the pool could serve the request with no new segment.
  bool has_room(MempoolId_t id, std::size_t bytes, cudaStream_t stream) {
    const auto fits = [&](const caching::BlockInfo& block) {
      return !block.active && block.size >= bytes;
    };
    return std::ranges::any_of(native_.snapshot(id, false).segments, [&](const auto& segment) {
      return segment.device == index_ && segment.stream == stream &&
             segment.is_large != Statistics::is_small(bytes) &&
             std::ranges::any_of(segment.blocks, fits);
    });
  }

  /// With `readers`, the block goes back in a later settle().
  void free(void* address, std::vector<c10::cuda::CUDAStream> readers) {
    if (readers.empty()) return native_.raw_delete(address);
    const std::lock_guard lock(mutex_);
    awaited_.push_back({address, std::move(readers), {}});
  }

  /// Gives back the blocks whose readers have passed their free. A capture forbids it.
  void settle() {
    const std::lock_guard lock(mutex_);
    for (auto block = awaited_.begin(); block != awaited_.end();) {
      for (; !block->readers.empty(); block->readers.pop_back())
        block->events.emplace_back(c10::kCUDA).record(block->readers.back());
      while (!block->events.empty() && block->events.back().query()) block->events.pop_back();
      if (block->events.empty()) native_.raw_delete(block->address);
      block = block->events.empty() ? awaited_.erase(block) : std::next(block);
    }
  }

  /// Of the default pool and those that nobody uses. `synchronize` waits for the whole GPU.
  template <typename Synchronize>
  void empty_cache(Synchronize synchronize) {
    if (!has_been_used_) return;
    settle();
    if (!synchronize()) return;
    const std::lock_guard lock(mutex_);
    settle();
    native_.emptyCache({});
  }

 private:
  struct AwaitedBlock {
    void* address;
    std::vector<c10::cuda::CUDAStream> readers;  // That have no event yet.
    std::list<c10::Event> events;
  };

  caching::CUDAAllocator& native_;
  const DeviceIndex index_;
  std::atomic<bool> has_been_used_{false};
  // One for all GPUs, as emptyCache is, which must not meet a request. A pool's own allocator may
  // call back.
  static inline std::recursive_mutex& mutex_ = *new std::recursive_mutex;
  std::set<MempoolId_t> pools_;
  std::list<AwaitedBlock> awaited_;
};

}  // namespace snugfit::hooks
