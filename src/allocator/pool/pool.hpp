#pragma once

#include <array>
#include <functional>
#include <optional>

#include "allocator/pool/pool_state.hpp"
#include "allocator/pool/releaser.hpp"
#include "allocator/pool/signal.hpp"
#include "allocator/pool/window.hpp"
#include "allocator/request.hpp"

namespace snugfit::detail {

/// The public face of the pool. Its functions are defined by speed:
///   warm_path.cpp  a plain request that its stream's own free blocks can serve
///   slow_path.cpp  any other request or free
///   pressure.cpp   host waits, pressure callbacks, retries and trims
///   pool.cpp       the rest
class Pool final : public BfcAllocator {
 public:
  Pool(std::shared_ptr<Device> device, std::shared_ptr<Budget> budget, const PoolOptions& options);
  ~Pool() override;
  Status start();

  Status record_use(void* pointer, const StreamRef& stream) noexcept override;
  const std::string& name() const noexcept override { return options_.name; }
  const std::shared_ptr<Device>& device() const noexcept override { return device_; }
  Result<BlockInfo> block_info(const void* pointer) const noexcept override;
  Stats stats() const noexcept override;
  void reset_peaks() noexcept override;
  Result<Snapshot> snapshot() const noexcept override;
  Status check_invariants() const noexcept override;

  PoolMode mode() const noexcept override {
    return state_.is_paged() ? PoolMode::kPages : PoolMode::kRegions;
  }
  const std::string& fallback_reason() const noexcept override { return fallback_reason_; }
  const std::shared_ptr<Budget>& budget() const noexcept override { return budget_; }
  Result<Group> create_group() noexcept override;
  Status release_group(Group group, const StreamRef& last_use) noexcept override;
  Status sleep(Group group, SleepMode mode) noexcept override;
  Status wake(Group group) noexcept override;
  Status begin_capture(Group graph, const StreamRef& stream) noexcept override;
  Status end_capture(Group graph) noexcept override;

 private:
  static constexpr std::size_t kHomes = 256;

  Result<void*> do_allocate(std::size_t bytes, const AllocationOptions& options) noexcept override;
  Status do_deallocate(void* pointer, const StreamRef& stream) noexcept override;
  Result<std::size_t> do_trim(const TrimOptions& options) noexcept override;

  Shard& home_of(std::uint32_t slot) const noexcept {
    return *homes_[slot % kHomes].load(std::memory_order_acquire);
  }
  Shard& owner_of(Address address) const noexcept {
    if (state_.shard_count.load(std::memory_order_acquire) == 1) return state_.shard(0);
    return state_.shard(state_.addresses.shard_of(address));
  }

  Result<void*> allocate_in_slot(std::uint32_t slot, std::size_t bytes,
                                 const AllocationOptions& options) noexcept;
  Result<void*> allocate_after_a_look(std::size_t bytes, const AllocationOptions& options) noexcept;
  Result<void*> allocate_locked(Shard& shard, std::uint32_t slot, std::size_t bytes,
                                const AllocationOptions& options) noexcept;
  Result<void*> allocate_contended(Shard& shard, std::uint32_t slot, std::size_t bytes,
                                   const AllocationOptions& options) noexcept;
  void rehome(std::uint32_t slot) noexcept;
  Status deallocate_in_lane(void* pointer, const StreamRef& stream, const Timeline* timeline,
                            bool small_only) noexcept;
  /// Once half the limit is held, growth can no longer stand in for memory that is not known to be
  /// finished, and a stream that has begun a capture can no longer be asked.
  bool fences_large_frees() const noexcept {
    return state_.streams.may_meet_captures() &&
           budget_->used_bytes() > reach_on(*device_, budget_->limit_bytes()) / 2;
  }
  Status deallocate_after_a_look(void* pointer, const StreamRef& stream) noexcept;

  Result<void*> allocate_slowly(std::size_t bytes, const AllocationOptions& options) noexcept;
  Result<Address> find_memory(Request& request, const AllocationOptions& options);
  /// Picks the request's arenas, and returns with their shard locked.
  Result<ArenaSet> route(const Request& request, const AllocationOptions& options,
                         std::unique_lock<SpinLock>& lock);
  Attempt try_to_place(Request& request, const AllocationOptions& options, Address& address);
  Status deallocate_slowly(void* pointer, const StreamRef& stream) noexcept;
  /// Runs `body(shard, link)` on a live block under its shard's lock, or names the misuse.
  template <typename Body>
  Status with_live_block(const void* pointer, Body&& body);

  /// Repeats `attempt` through host waits, pressure callbacks and retries, and explains a failure.
  Status obtain(std::size_t bytes, std::size_t alignment, bool may_block, bool retry,
                const std::function<Attempt()>& attempt);
  Attempt attempt_with_waits(bool may_block, const std::function<Attempt()>& attempt);
  Attempt attempt_until_deadline(const std::function<Attempt()>& attempt);
  void answer_pressure(std::size_t bytes) noexcept;
  Result<std::size_t> give_back(std::size_t bytes, bool wait);

  Status reserve_addresses();
  Status usable() const;
  /// Runs `body` under the pool's mutex, with errors for an exhausted heap and a forked child.
  template <typename Body>
  auto exclusively(Body&& body) const noexcept -> decltype(body());
  void before_fork() noexcept;
  void after_fork(bool in_child) noexcept;

  PoolState state_;
  std::array<std::atomic<Shard*>, kHomes> homes_;  // By timeline slot.
  const std::shared_ptr<Device> device_;
  const std::shared_ptr<Budget> budget_;
  const PoolOptions options_;
  std::string fallback_reason_;
  bool lost_to_fork_ = false;
  Signal freed_;
  Releaser releaser_;
  std::optional<ForkHooks> fork_hooks_;
  Subscription pressure_;
};

}  // namespace snugfit::detail
