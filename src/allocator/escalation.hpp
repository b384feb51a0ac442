#pragma once

#include <atomic>
#include <chrono>
#include <functional>

#include "allocator/outcome.hpp"
#include "allocator/signal.hpp"
#include "snugfit/allocator.hpp"

namespace snugfit::detail {

/// How far one request may go for its memory.
struct Urgency {
  std::size_t bytes = 0;
  /// What to ask the device's other users for. 0 if nothing could help, or if an inner
  /// allocator has tried it all.
  std::size_t bytes_from_others = 0;
  bool may_block = true;
  bool retries = false;
};

/// The request on whose behalf a pressure callback runs.
struct Asker {
  const Allocator* allocator = nullptr;
  bool may_block = true;
  /// Null if the device is what ran short. Otherwise only this budget's users can help.
  const Budget* spent_budget = nullptr;
};

Status check_retry_time(std::chrono::milliseconds retry_time) noexcept;

/// What every allocator does when a try at memory fails. In order: it waits for queued work, runs
/// the device's pressure callbacks, spends an automatic limit's reserve, has the caller collect its
/// garbage, and waits for other threads to free something. It holds no lock of its owner's.
class Escalation {
 public:
  using Attempt = std::function<Outcome()>;

  /// `watch_frees` hears +1 before a request starts to wait for frees, and -1 afterwards.
  Escalation(const Allocator& owner, std::chrono::milliseconds retry_time,
             std::function<void(int)> watch_frees = {});

  /// Repeats `attempt` for as long as `urgency` allows. Never gives Blocked.
  Outcome run(const Urgency& urgency, const Attempt& attempt);
  /// Has `give_back` called whenever the owner's idle memory would help someone else.
  Subscription offer_memory(std::function<void(std::size_t bytes, const Asker&)> give_back) const;
  /// Wakes the requests that wait for a free.
  void note_free() noexcept;

  std::uint64_t host_waits() const noexcept { return host_waits_; }
  std::uint64_t failures() const noexcept { return failures_; }

 private:
  Outcome wait_for_work(const Urgency& urgency, const Attempt& attempt);
  Outcome ask_others(const Urgency& urgency, const Attempt& attempt);
  Outcome spend_the_reserve(const Urgency& urgency, const Attempt& attempt);
  Outcome try_everything(const Urgency& urgency, const Attempt& attempt);
  Outcome wait_for_frees(const Urgency& urgency, const Attempt& attempt);

  const Allocator& owner_;
  const std::chrono::milliseconds retry_time_;
  const std::function<void(int)> watch_frees_;
  std::atomic<int> waiters_{0};
  Signal freed_;
  std::atomic<std::uint64_t> host_waits_{0};
  std::atomic<std::uint64_t> failures_{0};
  ForkHooks fork_hooks_;
};

}  // namespace snugfit::detail
