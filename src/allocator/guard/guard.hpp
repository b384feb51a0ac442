#pragma once

#include "allocator/guard/finding_log.hpp"
#include "allocator/guard/inspector.hpp"
#include "allocator/guard/quarantine.hpp"
#include "allocator/ledger_allocator.hpp"
#include "snugfit/guard_allocator.hpp"

namespace snugfit::detail {

/// The guard orders streams itself: the inner allocator gives it memory that is ready for anyone,
/// and gets it back only from the quarantine. An unguarded block
/// is the inner allocator's business throughout. No lock is held over a call to the inner one.
class Guard final : public LedgerAllocator<GuardAllocator> {
 public:
  Guard(std::shared_ptr<Allocator> inner, const GuardOptions& options);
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

  /// Takes mutex_ locked and leaves it so, but may unlock it meanwhile.
  Result<Entry> find_for_use(void* pointer, Lock& lock);
  bool capturing() const noexcept { return device_->active_captures() > 0; }
  bool may_touch_device() const noexcept { return !forked() && !capturing(); }
  /// Call it unlocked.
  void announce() noexcept { findings_.announce(Lock(mutex_)); }

  const std::shared_ptr<Allocator> inner_;
  const std::size_t red_zone_bytes_;
  const std::size_t quarantine_bytes_;
  FindingLog findings_;
  Inspector inspector_{*device_, findings_};
  Quarantine quarantine_{*inner_, ledger_, streams_, inspector_,
                         [this] { return may_touch_device(); }};
  Subscription pressure_;
  Subscription tenancy_;
};

}  // namespace snugfit::detail
