#include "allocator/escalation.hpp"

#include <algorithm>
#include <utility>

#include "allocator/automatic_limit.hpp"
#include "allocator/request.hpp"
#include "allocator/sharing/export_server.hpp"
#include "core/caller.hpp"

namespace snugfit::detail {
namespace {

// Memory that another allocator or process frees comes with no signal.
constexpr std::chrono::milliseconds kRetryInterval{20};

std::atomic<std::uint64_t> last_owner_id{0};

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
      observers_(std::make_shared<CallbackList<FailureObserver>>()),
      // The threads that were waiting do not come along into a child.
      fork_hooks_(LockRank::kLeaf, this, nullptr, nullptr, [](void* escalation) {
        static_cast<Escalation*>(escalation)->waiters_ = 0;
        static_cast<Escalation*>(escalation)->freed_.reset_in_child();
      }) {}

Outcome Escalation::run(const Urgency& urgency, const Attempt& attempt) {
  Outcome outcome =
      urgency.is_optional ? ask_others(urgency, attempt) : try_everything(urgency, attempt);
  if (is<Refused>(outcome) && urgency.retries && !urgency.is_optional)
    outcome = wait_for_frees(urgency, attempt);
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
                                   .fits_in_place = blocked->fits_in_place,
                                   .bytes_at_hand = blocked->bytes_at_hand};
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

Demand Escalation::demand_for(const Urgency& urgency, const Refused& refused) const {
  const Budget* const budget = owner_.budget().get();
  if (refused.by_driver || is_below_its_ceiling(budget))
    return {urgency.bytes_from_others, &owner_, urgency.may_block};
  return {urgency.bytes_from_others + overdraft(*budget), &owner_, urgency.may_block, budget};
}

Outcome Escalation::ask_others(const Urgency& urgency, const Attempt& attempt) {
  Outcome outcome = wait_for_work(urgency, attempt);
  if (urgency.bytes_from_others == 0) return outcome;
  if (is<Refused>(outcome) && hear_from_importers(*owner_.device())) {
    wait_for_abandonment_callbacks();
    outcome = wait_for_work(urgency, attempt);
  }
  // Once the budget's other users have made room in it, the device may turn out to be full too.
  for (const bool device_is_short : {false, true}) {
    const auto is_that_short = [&] {
      return is<Refused>(outcome) && is_drivers_refusal(outcome) == device_is_short;
    };
    if (!is_that_short()) continue;
    if (const PressureListeners::Round round; !round.is_nested()) {
      const Demand demand = demand_for(urgency, std::get<Refused>(outcome));
      pressure_listeners_of(*owner_.device())->offers.visit([&](const Offer& offer) {
        if (offer.owner == &owner_ || !could_help(offer, demand)) return false;
        offer.give_back(demand);
        outcome = wait_for_work(urgency, attempt);
        return !is<Refused>(outcome);
      });
    }
    if (is_that_short()) evict(urgency, attempt, outcome);
  }
  return outcome;
}

void Escalation::evict(const Urgency& urgency, const Attempt& attempt, Outcome& outcome) {
  const PressureListeners::Round round;
  const Refused* const refused = std::get_if<Refused>(&outcome);
  if (refused == nullptr || urgency.is_optional || round.is_nested()) return;
  Eviction(offer_, urgency, demand_for(urgency, *refused), *refused, [&] {
    outcome = wait_for_work(urgency, attempt);
    return std::get_if<Refused>(&outcome);
  }).run();
}

Outcome Escalation::spend_the_reserve(const Urgency& urgency, const Attempt& attempt) {
  Outcome outcome = ask_others(urgency, attempt);
  const Budget* const budget = owner_.budget().get();
  const auto is_short_of_room = [&] {
    const Refused* const refused = std::get_if<Refused>(&outcome);
    return refused != nullptr && !refused->by_driver && !refused->for_addresses;
  };
  if (urgency.bytes_from_others == 0 || budget == nullptr ||
      AutomaticLimit::of(*budget) == nullptr || !is_short_of_room())
    return outcome;
  if (follow_device(*budget)) outcome = wait_for_work(urgency, attempt);
  const Usage usage = offer_.usage();
  AutomaticLimit::Loan loan(*AutomaticLimit::of(*budget),
                            minus(urgency.bytes, minus(usage.held_bytes, usage.live_bytes)));
  while (is_short_of_room() && loan.extend()) outcome = wait_for_work(urgency, attempt);
  // A cache that could not cover the whole shortfall may cover what the reserve leaves of it.
  evict(urgency, attempt, outcome);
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

Subscription Escalation::offer_memory(Offer offer) {
  offer_ = std::move(offer);
  offer_.owner = &owner_;
  offer_.owner_id = ++last_owner_id;
  const std::shared_ptr<PressureListeners> listeners = pressure_listeners_of(*owner_.device());
  return subscribe<Offer>({listeners, &listeners->offers}, offer_);
}

Subscription Escalation::on_pressure(CacheCallback callback) const {
  const std::shared_ptr<PressureListeners> listeners = pressure_listeners_of(*owner_.device());
  return subscribe<Cache>({listeners, &listeners->caches}, {std::move(callback), offer_.owner_id});
}

Subscription Escalation::on_failure(FailureObserver observer) const {
  return subscribe(observers_, std::move(observer));
}

Error Escalation::announce(Error failure) const {
  // An observer whose own request fails would otherwise hear of that, without end.
  static thread_local bool is_announcing = false;
  if (std::exchange(is_announcing, true)) return failure;
  const ScopeExit done([] { is_announcing = false; });
  observers_->visit([&](const FailureObserver& observer) {
    try {
      if (observer) observer(failure);
    } catch (const std::exception&) {
      // The caller is owed its own error, and the other observers their call.
    }
    return false;
  });
  return failure;
}

Error Escalation::explain_briefly(const Urgency& urgency, const Refused& refused) const {
  const Usage usage = offer_.usage();
  const Budget& budget = *owner_.budget();
  const bool is_too_much = usage.live_bytes + urgency.bytes >
                           cap_to_device_size(*owner_.device(), budget.ceiling_bytes());
  const auto idle_bytes = [&] {
    if (refused.idle_bytes) return *refused.idle_bytes;
    // No count is needed to tell by how much the live bytes are too many.
    if (is_too_much) return minus(usage.held_bytes, usage.live_bytes + refused.bytes_at_hand);
    const IdleBytes idle = offer_.idle(urgency.bytes);
    return idle.finished + (urgency.may_block ? idle.pending : 0);
  };
  const std::size_t shortfall = shortfall_of(owner_, urgency, refused, idle_bytes());
  OutOfMemoryReport report;
  report.is_optional = true;
  report.allocator = owner_.name();
  report.device = owner_.device()->info().name;
  report.requested_bytes = report.padded_bytes = urgency.bytes;
  report.shortfall_bytes = shortfall != 0 ? shortfall : urgency.bytes;
  report.live_bytes = usage.live_bytes;
  report.held_bytes = usage.held_bytes;
  report.shared_bytes = minus(budget.used_bytes(), usage.held_bytes);
  report.limit_bytes = budget.limit_bytes();
  report.device_total_bytes = owner_.device()->info().total_bytes;
  report.cause = is_too_much ? OutOfMemoryCause::kTooMuchLiveData : OutOfMemoryCause::kOptional;
  if (refused.for_addresses && !is_too_much) {
    report.cause = OutOfMemoryCause::kAddressSpace;
    report.max_bytes = urgency.max_bytes;
    report.shortfall_bytes = 0;
  }
  return Error(report);
}

void Escalation::note_free() noexcept {
  if (waiters_ > 0) freed_.raise();
}

}  // namespace snugfit::detail
