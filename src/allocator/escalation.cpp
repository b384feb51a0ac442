#include "allocator/escalation.hpp"

#include <algorithm>
#include <utility>

#include "allocator/automatic_limit.hpp"
#include "core/caller.hpp"

namespace snugfit::detail {
namespace {

// Memory that another allocator or process frees comes with no signal.
constexpr std::chrono::milliseconds kRetryInterval{20};

thread_local Asker current_asker;
// The callback that has just run was the asker's own, which frees nothing.
thread_local bool was_askers_turn = false;

/// A budget that was lowered is made good too.
std::size_t overdraft(const Budget* budget) {
  return budget != nullptr ? minus(budget->used_bytes(), budget->limit_bytes()) : 0;
}

/// An automatic limit is short because the device is, so any of its users can help.
bool is_below_its_ceiling(const Budget* budget) {
  return budget != nullptr && budget->limit_bytes() < budget->ceiling_bytes();
}

}  // namespace

Status check_retry_time(std::chrono::milliseconds retry_time) noexcept {
  if (retry_time.count() >= 0) return {};
  return Error(ErrorCode::kInvalidArgument, "retry_time cannot be negative");
}

Escalation::Escalation(const Allocator& owner, std::chrono::milliseconds retry_time,
                       std::function<void(int)> watch_frees)
    : owner_(owner),
      retry_time_(retry_time),
      watch_frees_(std::move(watch_frees)),
      // The threads that were waiting do not come along into a child.
      fork_hooks_(LockRank::kLeaf, this, nullptr, nullptr, [](void* escalation) {
        static_cast<Escalation*>(escalation)->waiters_ = 0;
        static_cast<Escalation*>(escalation)->freed_.reset_in_child();
      }) {}

Outcome Escalation::run(const Urgency& urgency, const Attempt& attempt) {
  Outcome outcome = try_everything(urgency, attempt);
  if (is<Refused>(outcome) && urgency.retries) outcome = wait_for_frees(urgency, attempt);
  if (is<Refused>(outcome)) ++failures_;
  return outcome;
}

Outcome Escalation::wait_for_work(const Urgency& urgency, const Attempt& attempt) {
  for (;;) {
    Outcome outcome = attempt();
    const Blocked* const blocked = std::get_if<Blocked>(&outcome);
    if (blocked == nullptr) return outcome;
    const Refused without_the_wait{.by_driver = blocked->by_driver,
                                   .for_queued_work = true,
                                   .fits_in_place = blocked->fits_in_place};
    if (!urgency.may_block) return without_the_wait;
    ++host_waits_;
    for (const PendingWork& work : blocked->work) {
      // A wait for the whole device may have seen to the rest.
      const Status waited = work.poll() ? Status() : work.wait();
      if (waited) continue;
      if (waited.error().code() == ErrorCode::kCapturing) return without_the_wait;
      return waited.error();
    }
  }
}

Outcome Escalation::ask_others(const Urgency& urgency, const Attempt& attempt) {
  Outcome outcome = wait_for_work(urgency, attempt);
  if (urgency.bytes_from_others == 0) return outcome;
  // Once the budget's other users have made room in it, the device may turn out to be full too.
  for (const bool device_is_short : {false, true}) {
    const Refused* const refused = std::get_if<Refused>(&outcome);
    if (refused == nullptr || refused->by_driver != device_is_short) continue;
    const Budget* const budget = owner_.budget().get();
    const Asker asker{&owner_, urgency.may_block,
                      device_is_short || is_below_its_ceiling(budget) ? nullptr : budget};
    const Asker outer = std::exchange(current_asker, asker);
    const ScopeExit restore([&] { current_asker = outer; });
    owner_.device()->relieve_pressure(urgency.bytes_from_others + overdraft(asker.spent_budget),
                                      [&] {
                                        if (!std::exchange(was_askers_turn, false))
                                          outcome = wait_for_work(urgency, attempt);
                                        return !is<Refused>(outcome);
                                      });
  }
  return outcome;
}

Outcome Escalation::spend_the_reserve(const Urgency& urgency, const Attempt& attempt) {
  Outcome outcome = ask_others(urgency, attempt);
  const Budget* const budget = owner_.budget().get();
  const auto is_short_of_room = [&] {
    const Refused* const refused = std::get_if<Refused>(&outcome);
    return refused != nullptr && !refused->by_driver && !refused->for_addresses;
  };
  if (urgency.bytes_from_others == 0 || budget == nullptr || budget->automatic() == nullptr ||
      !is_short_of_room())
    return outcome;
  if (follow_device(*budget)) outcome = wait_for_work(urgency, attempt);
  const Stats stats = owner_.stats();
  AutomaticLimit::Loan loan(*budget->automatic(),
                            minus(urgency.bytes, minus(stats.held_bytes, stats.live_bytes)));
  while (is_short_of_room() && loan.extend()) outcome = wait_for_work(urgency, attempt);
  return outcome;
}

Outcome Escalation::try_everything(const Urgency& urgency, const Attempt& attempt) {
  Outcome outcome = spend_the_reserve(urgency, attempt);
  if (!is<Refused>(outcome) || urgency.bytes_from_others == 0) return outcome;
  // The interruption may have ended a wait in a pressure callback, which cannot say so.
  SNUGFIT_TRY(check_interruption());
  Caller* const caller = Caller::current();
  return caller != nullptr && caller->collect_garbage() ? spend_the_reserve(urgency, attempt)
                                                        : outcome;
}

Outcome Escalation::wait_for_frees(const Urgency& urgency, const Attempt& attempt) {
  const auto watch = [&](int change) {
    waiters_ += change;
    if (watch_frees_) watch_frees_(change);
  };
  watch(1);
  const ScopeExit unwatch([&] { watch(-1); });
  const auto start = std::chrono::steady_clock::now();
  for (;;) {
    const std::uint64_t frees = freed_.count();
    Outcome outcome = try_everything(urgency, attempt);
    const auto waited = std::chrono::duration_cast<std::chrono::milliseconds>(
        std::chrono::steady_clock::now() - start);
    if (!is<Refused>(outcome) || waited >= retry_time_) return outcome;
    SNUGFIT_TRY(check_interruption());
    freed_.wait_past(frees, std::min(retry_time_ - waited, kRetryInterval));
  }
}

Subscription Escalation::offer_memory(
    std::function<void(std::size_t, const Asker&)> give_back) const {
  return owner_.device()->on_pressure([this, give_back = std::move(give_back)](std::size_t bytes) {
    const Asker asker = current_asker;
    was_askers_turn = asker.allocator == &owner_;
    const Budget* const own = owner_.budget().get();
    const bool could_help = !asker.spent_budget || !own || asker.spent_budget == own;
    if (!was_askers_turn && could_help) give_back(bytes, asker);
  });
}

void Escalation::note_free() noexcept {
  if (waiters_ > 0) freed_.raise();
}

}  // namespace snugfit::detail
