#pragma once

#include <atomic>
#include <chrono>
#include <functional>

#include "allocator/eviction.hpp"
#include "allocator/signal.hpp"
#include "snugfit/allocator.hpp"

namespace snugfit::detail {

Status check_retry_time(std::chrono::milliseconds retry_time) noexcept;

/// What every allocator does when a try at memory fails. In order: it waits for queued work, takes
/// other allocators' idle memory, has the program's caches evict, spends an automatic limit's
/// reserve, has the caller collect its garbage, and waits for other threads to free something. An
/// optional request stops after the second. It holds no lock of its owner's.
class Escalation {
 public:
  using Attempt = std::function<Outcome()>;

  /// `watch_frees` hears +1 before a request starts to wait for frees, and -1 afterwards.
  Escalation(const Allocator& owner, std::chrono::milliseconds retry_time,
             std::function<void(int)> watch_frees = {});

  /// Repeats `attempt` for as long as `urgency` allows. Never gives Blocked.
  Outcome run(const Urgency& urgency, const Attempt& attempt);
  /// Lets others have the owner's idle memory whenever that would help them. Call it once, before
  /// any request.
  Subscription offer_memory(Offer offer);
  Subscription on_pressure(CacheCallback callback) const;
  Subscription on_failure(FailureObserver observer) const;
  /// Tells the observers of the error that explains a refusal.
  Error announce(Error failure) const;
  /// The error of an optional request, which reads no block.
  Error explain_briefly(const Urgency& urgency, const Refused& refused) const;
  /// Wakes the requests that wait for a free.
  void note_free() noexcept;

  std::uint64_t host_waits() const noexcept { return host_waits_; }
  std::uint64_t failures() const noexcept { return failures_; }

 private:
  Outcome wait_for_work(const Urgency& urgency, const Attempt& attempt);
  Outcome ask_others(const Urgency& urgency, const Attempt& attempt);
  void evict(const Urgency& urgency, const Attempt& attempt, Outcome& outcome);
  Demand demand_for(const Urgency& urgency, const Refused& refused) const;
  Outcome spend_the_reserve(const Urgency& urgency, const Attempt& attempt);
  Outcome try_everything(const Urgency& urgency, const Attempt& attempt);
  Outcome wait_for_frees(const Urgency& urgency, const Attempt& attempt);

  const Allocator& owner_;
  const std::chrono::milliseconds retry_time_;
  const std::function<void(int)> watch_frees_;
  Offer offer_;
  const std::shared_ptr<CallbackList<FailureObserver>> observers_;
  std::atomic<int> waiters_{0};
  Signal freed_;
  std::atomic<std::uint64_t> host_waits_{0};
  std::atomic<std::uint64_t> failures_{0};
  ForkHooks fork_hooks_;
};

}  // namespace snugfit::detail
