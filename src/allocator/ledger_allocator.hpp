#pragma once

#include <chrono>
#include <memory>

#include "allocator/block_ledger.hpp"
#include "allocator/escalation.hpp"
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
