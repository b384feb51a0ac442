#pragma once

#include <chrono>
#include <memory>

#include "allocator/block_ledger.hpp"
#include "allocator/escalation.hpp"
#include "allocator/put_off_free.hpp"
#include "allocator/reallocation.hpp"
#include "core/fork.hpp"
#include "core/status.hpp"

namespace snugfit::detail {

/// The part of `Interface` that the direct allocator and the guard answer from their books alike.
template <typename Interface>
class LedgerAllocator : public Interface {
 public:
  const std::shared_ptr<Device>& device() const noexcept final { return device_; }

  Result<BlockInfo> block_info(const void* pointer) const noexcept final {
    return catching([&]() -> Result<BlockInfo> {
      const std::lock_guard lock(mutex_);
      const auto block = ledger_.find_live(pointer);
      if (!block) return block.error();
      return (*block)->info;
    });
  }

  Result<std::vector<Holder>> holders() const noexcept final {
    return catching([&]() -> Result<std::vector<Holder>> {
      const std::lock_guard lock(mutex_);
      return ledger_.holders();
    });
  }

  Subscription on_failure(FailureObserver observer) final {
    return escalation_.on_failure(std::move(observer));
  }

 protected:
  using Lock = std::unique_lock<std::mutex>;
  using Entry = BlockLedger::Entry;
  using Sweep = BlockLedger::Sweep;

  LedgerAllocator(std::shared_ptr<Device> device, LockRank rank,
                  std::chrono::milliseconds retry_time)
      : device_(std::move(device)),
        streams_(device_, Captures::kDetected),
        mutex_(rank),
        escalation_(*this, retry_time) {}

  /// Needs the lock.
  Status declare_use(Entry block, const StreamRef& stream) {
    const Result<PendingWork> use = streams_.declared_use(stream);
    if (!use) return use.error();
    BlockLedger::add_use(block, *use);
    if (!PutOffFree::is_being_asked()) return {};
    const Result<Waits> graphs = streams_.graphs_at_free(block->uses, stream);
    if (!graphs) return graphs.error();
    for (const PendingWork& graph : *graphs) BlockLedger::add_use(block, graph);
    return {};
  }

  /// Resizes in place, or else copies.
  Result<void*> reallocate_from_ledger(void* pointer, std::size_t bytes, std::size_t alignment) {
    SNUGFIT_TRY(check_reallocation(*device_, bytes, alignment));
    if (pointer == nullptr) return this->allocate(bytes, {.alignment = alignment});
    const Result<BlockInfo> info = block_info(pointer);
    if (!info) return info.error();
    if (to_address(pointer) % alignment == 0 && !is_a_remnant(*this, *info, bytes, 0)) {
      const Status resized = this->resize(pointer, bytes, {.synchronous = true});
      if (resized) return pointer;
      if (!calls_for_a_move(resized.error())) return resized.error();
    }
    Lock lock(mutex_);
    const Result<Entry> block = ledger_.find_live(pointer);
    if (!block) return block.error();
    const BlockToMove old{(*block)->info, (*block)->uses, (*block)->shareable};
    lock.unlock();
    SNUGFIT_TRY(wait_for_users(streams_, old.users));
    return move_by_copying(*this, old, bytes, alignment);
  }

  /// This is a forked child that must not call the driver.
  bool forked() const noexcept {
    return generation_ != fork_generation() && !device_->info().survives_fork;
  }

  const std::shared_ptr<Device> device_;
  StreamTracker streams_;
  mutable ForkSafeMutex mutex_;
  BlockLedger ledger_{*this};
  Escalation escalation_;

 private:
  const std::uint64_t generation_ = fork_generation();
};

}  // namespace snugfit::detail
