#pragma once

#include "allocator/guard/inspector.hpp"
#include "allocator/ledger_allocator.hpp"
#include "snugfit/guard_allocator.hpp"

namespace snugfit::detail {

/// The guard orders streams itself: the inner allocator gives it memory that is ready for anyone,
/// and gets it back only from the quarantine, which is the ledger's idle blocks. An unguarded block
/// is the inner allocator's business throughout. No lock is held over a call to the inner one.
class Guard final : public LedgerAllocator<GuardAllocator> {
 public:
  Guard(std::shared_ptr<Allocator> inner, GuardOptions options);
  ~Guard() override;

  const std::string& name() const noexcept override { return inner_->name(); }
  const std::shared_ptr<Budget>& budget() const noexcept override { return inner_->budget(); }
  BfcAllocator* underlying_pool() noexcept override { return inner_->underlying_pool(); }
  Status record_use(void* pointer, const StreamRef& stream) noexcept override;
  Stats stats() const noexcept override;
  std::size_t available_bytes() const noexcept override;
  Subscription on_pressure(CacheCallback callback) override {
    return inner_->on_pressure(std::move(callback));
  }
  void reset_peaks() noexcept override;
  Result<Snapshot> snapshot() const noexcept override;
  Status check_invariants() const noexcept override;

  bool checks_bytes() const noexcept override { return inspector_.reaches_bytes(); }
  Result<std::vector<GuardFinding>> check() noexcept override;
  Result<std::vector<GuardFinding>> leaks() const noexcept override;

 private:
  using Block = BlockLedger::Block;

  Result<void*> do_allocate(std::size_t bytes, const AllocationOptions& options) noexcept override;
  Status do_deallocate(void* pointer, const StreamRef& stream) noexcept override;
  Result<std::size_t> do_trim(const TrimOptions& options) noexcept override;
  Status do_resize(void* pointer, std::size_t bytes,
                   const ResizeOptions& options) noexcept override;
  Result<void*> do_reallocate(void* pointer, std::size_t bytes,
                              std::size_t alignment) noexcept override;

  /// Repeats a request of the inner allocator, and gives it the quarantine if need be.
  Result<void*> take(Urgency urgency, std::size_t padded_bytes,
                     const std::function<Result<void*>()>& ask_inner);
  Status resize_inner(const Block& block, std::size_t bytes, const ResizeOptions& options);
  /// Returns the size of the live blocks' red zones.
  std::size_t correct(Tenant& inner) const;
  Error explain_failure(const Error& inner_error, std::size_t bytes, std::size_t padded_bytes,
                        bool may_wait) const;
  void help(const Demand& demand) noexcept;
  IdleBytes held_back() const noexcept;
  Status empty_quarantine(bool wait) noexcept;

  // These take mutex_ locked and leave it so, but may unlock it meanwhile.
  Result<Entry> find_for_use(void* pointer, Lock& lock);
  Status give_back(Entry block, const StreamRef& stream, Lock& lock) noexcept;
  Status shrink_quarantine(std::size_t keep_bytes, Lock& lock) noexcept;
  Status wait_for_freed_blocks(Lock& lock) noexcept;

  // These need mutex_.
  bool capturing() const noexcept { return device_->active_captures() > 0; }
  bool may_touch_device() const noexcept { return !forked() && !capturing(); }
  Status poison_in_stream_order(Entry block, const StreamRef& stream, Waits& waits);
  void settle(Sweep sweep) noexcept;
  void try_arm_back_zone(Block& block) noexcept;
  void quarantine(Block& block) noexcept;
  void inspect(Block& block, bool with_poison) noexcept;

  /// Logs new findings, and prints them or hands them to the callback. Call it unlocked.
  void announce() noexcept;
  void report_leaks() const;

  const std::shared_ptr<Allocator> inner_;
  const GuardOptions options_;
  Inspector inspector_;
  std::vector<GuardFinding> unannounced_;
  /// The threads that have taken findings and not yet logged and printed them. It is no lock, since
  /// fork() must not wait for standard error.
  std::atomic<int> unfinished_outputs_{0};
  ForkHooks forget_other_threads_{LockRank::kWrapper, this, nullptr, nullptr, [](void* self) {
                                    static_cast<Guard*>(self)->unfinished_outputs_ = 0;
                                  }};
  std::vector<GuardFinding> since_last_check_;
  Status inspection_failure_;
  std::atomic<std::uint64_t> evictions_{0};
  Subscription pressure_;
  Subscription tenancy_;
};

}  // namespace snugfit::detail
