#include "allocator/guard/guard.hpp"

#include <algorithm>

#include "allocator/request.hpp"
#include "allocator/shared_allocator.hpp"
#include "allocator/tenants.hpp"

namespace snugfit {
namespace detail {

Guard::Guard(std::shared_ptr<Allocator> inner, const GuardOptions& options)
    : LedgerAllocator(inner->device(), LockRank::kWrapper, options.retry_time),
      inner_(std::move(inner)),
      red_zone_bytes_(options.red_zone_bytes),
      quarantine_bytes_(options.quarantine_bytes),
      findings_(options.on_finding),
      pressure_(
          escalation_.offer_memory({.give_back = [this](const Demand& demand) { help(demand); },
                                    .idle = [this](std::size_t) { return held_back(); }})),
      tenancy_(enrol_tenant(*inner_, [this](Tenant& tenant) { correct(tenant); })) {}

void Guard::help(const Demand& demand) noexcept {
  // Its own allocator wants the blocks back, and a trim would undo that one's layout. Those
  // requests do their own waiting, and no longer than they must, unless a cache would pay.
  if (demand.requester == inner_.get()) {
    (void)empty_quarantine(demand.precedes_eviction && demand.may_block);
  } else {
    (void)trim({.wait = demand.may_block});
  }
}

IdleBytes Guard::held_back() const noexcept {
  const std::lock_guard lock(mutex_);
  return {.pending = forked() ? 0 : ledger_.pending_bytes() - ledger_.graph_bytes()};
}

Guard::~Guard() {
  tenancy_.cancel();
  pressure_.cancel();
  if (forked()) {
    ledger_.abandon();
    return;
  }
  (void)catching([&] {
    if (const auto found = leaks()) findings_.announce_leaks(*found);
    return Status();
  });
  Lock lock(mutex_);
  for (auto next = ledger_.live().begin(); next != ledger_.live().end();) {
    const Entry block = next++;
    if (block->guarded) ledger_.mark_abandoned(block, streams_.unnamed());
  }
  (void)quarantine_.settle_by_waiting(lock);
  (void)quarantine_.shrink(0, lock);
  lock.unlock();
  announce();
  for (const BlockLedger::Blocks* left : {&ledger_.live(), &ledger_.pending(), &ledger_.idle()}) {
    for (const Block& block : *left) {
      for (const PendingWork& use : block.uses) {
        (void)inner_->record_use(block.base, use.timeline->ref());
      }
      (void)inner_->deallocate(block.base);
    }
  }
}

Result<void*> Guard::do_allocate(std::size_t bytes, const AllocationOptions& options) noexcept {
  return catching([&]() -> Result<void*> {
    SNUGFIT_TRY(check_request(bytes, options));
    if (bytes == 0 && options.max_bytes == 0) return inner_->allocate(0, options);
    // A group's bytes may be asleep, and a capture would replay the fills.
    Block block{.guarded = checks_bytes() && options.group == Group{} &&
                           options.address == nullptr && !capturing()};
    AllocationOptions inner_options = options;
    std::size_t front_bytes = 0;
    block.base_bytes = bytes;
    if (block.guarded) {
      // What is exported to another process must start where the driver's allocation does.
      if (!options.shareable) {
        front_bytes = align_up(red_zone_bytes_, alignment_on(*device_, options.alignment));
      }
      block.base_bytes += front_bytes + red_zone_bytes_;
      if (options.max_bytes != 0) {
        inner_options.max_bytes =
            std::min(options.max_bytes + block.base_bytes - bytes, kMaxRequestBytes);
      }
      inner_options.stream = {};
      inner_options.synchronous = true;
      const Result<CallStream> stream = streams_.for_allocation(options.stream);
      if (!stream) return stream.error();
      if (stream->user()) block.uses.push_back({stream->user()});
    }
    inner_options.retry_on_failure = false;
    const Result<void*> base =
        take({.bytes = bytes,
              .may_block = options.allow_host_wait,
              .retries = options.retry_on_failure,
              .is_optional = options.optional},
             block.base_bytes, [&] { return inner_->allocate(block.base_bytes, inner_options); });
    announce();
    if (!base) return base;

    ScopeExit undo([&] { (void)inner_->deallocate(*base, inner_options.stream); });
    void* const address = to_pointer(to_address(*base) + front_bytes);
    block.base = *base;
    block.info = {.address = address, .granted_bytes = bytes, .requested_bytes = bytes};
    const std::lock_guard lock(mutex_);
    if (block.guarded) SNUGFIT_TRY(inspector_.arm(block));
    ledger_.add(std::move(block), options);
    undo.dismiss();
    return address;
  });
}

Result<void*> Guard::take(Urgency urgency, std::size_t padded_bytes,
                          const std::function<Result<void*>()>& ask_inner) {
  // The inner allocator has asked the device's other users by the time that it refuses.
  const auto ceiling = [&] {
    return budget() ? budget()->ceiling_bytes() : inner_->stats().limit_bytes;
  };
  urgency.retries = urgency.retries && padded_bytes <= cap_to_device_size(*device_, ceiling());
  Result<void*> base = nullptr;
  Sweep sweep = Sweep::kAll;
  const Outcome outcome = escalation_.run(urgency, [&]() -> Outcome {
    for (;; sweep = Sweep::kFew) {
      const std::uint64_t evictions_before = quarantine_.evictions();
      base = ask_inner();
      if (base) return Served{to_address(*base)};
      if (base.error().code() != ErrorCode::kOutOfMemory) return base.error();
      if (!may_touch_device()) return Refused{};
      Lock lock(mutex_);
      quarantine_.settle(sweep);
      SNUGFIT_TRY(quarantine_.shrink(0, lock));
      if (quarantine_.evictions() != evictions_before) continue;
      const OutOfMemoryReport* const report = base.error().report();
      // To the inner allocator, the blocks that the guard holds back are live.
      const bool hopeless =
          report != nullptr && minus(report->live_bytes, ledger_.freed_bytes()) + padded_bytes >
                                   cap_to_device_size(*device_, report->limit_bytes);
      if (hopeless || !ledger_.can_wait()) return Refused{};
      return Blocked{{ledger_.next_wait()}};
    }
  });
  if (const auto* error = std::get_if<Error>(&outcome)) return *error;
  if (!is<Refused>(outcome)) return base;
  return escalation_.announce(
      explain_failure(base.error(), urgency.bytes, padded_bytes, urgency.may_block));
}

/// During an announced capture only the pool knows when a block is safe to reuse, so the guard lets
/// go of it.
Result<Guard::Entry> Guard::find_for_use(void* pointer, Lock& lock) {
  Result<Entry> block = ledger_.find_live(pointer);
  if (!block || !(*block)->guarded || !capturing() || forked()) return block;
  const Waits uses = (*block)->uses;
  void* const base = (*block)->base;
  lock.unlock();
  Status handed_over;
  for (const PendingWork& use : uses) {
    if (handed_over) handed_over = inner_->record_use(base, use.timeline->ref());
  }
  lock.lock();
  if (!handed_over) return handed_over.error();
  block = ledger_.find_live(pointer);
  if (block) (*block)->guarded = false;
  return block;
}

Status Guard::record_use(void* pointer, const StreamRef& stream) noexcept {
  if (pointer == nullptr) return {};
  return catching([&]() -> Status {
    Lock lock(mutex_);
    const Result<Entry> block = find_for_use(pointer, lock);
    if (!block) return block.error();
    if (forked()) return {};
    if ((*block)->guarded) return declare_use(*block, stream);
    void* const base = (*block)->base;
    lock.unlock();
    return inner_->record_use(base, stream);
  });
}

Status Guard::do_deallocate(void* pointer, const StreamRef& stream) noexcept {
  if (pointer == nullptr) return {};
  const ScopeExit afterwards([&] {
    escalation_.note_free();
    announce();
  });
  return catching([&]() -> Status {
    Lock lock(mutex_);
    const Result<Entry> block = find_for_use(pointer, lock);
    if (!block) return block.error();
    if (forked()) {
      ledger_.mark_freed(*block, (*block)->uses);
      return {};
    }
    if ((*block)->is_shrinking) return changed_meanwhile_error(pointer);
    if (!(*block)->guarded) return quarantine_.give_back(*block, stream, lock);
    const std::size_t known = findings_.unannounced().size();
    SNUGFIT_TRY(quarantine_.admit(*block, stream));
    Status verdict;
    if (const auto found = findings_.unannounced().subspan(known); !found.empty()) {
      verdict = Error(ErrorCode::kCorruption, found.front().message);
    }
    quarantine_.settle(Sweep::kFew);
    (void)quarantine_.shrink(quarantine_bytes_, lock);
    return verdict;
  });
}

Status Guard::empty_quarantine(bool wait) noexcept {
  const ScopeExit afterwards([&] { announce(); });
  Lock lock(mutex_);
  quarantine_.settle(Sweep::kAll);
  if (wait) SNUGFIT_TRY(quarantine_.settle_by_waiting(lock));
  return quarantine_.shrink(0, lock);
}

Result<std::size_t> Guard::do_trim(const TrimOptions& options) noexcept {
  const std::size_t held_before = inner_->stats().held_bytes;
  SNUGFIT_TRY(empty_quarantine(options.wait));
  // A direct allocator has given the quarantine's memory back by now.
  const std::size_t given = minus(held_before, inner_->stats().held_bytes);
  const Result<std::size_t> trimmed = inner_->trim(options);
  if (!trimmed) return trimmed.error();
  return given + *trimmed;
}

Result<std::vector<GuardFinding>> Guard::check() noexcept {
  const ScopeExit afterwards([&] {
    announce();
    // Another thread may have taken the findings, and the process may end once this returns.
    findings_.wait_for_output();
  });
  return catching([&]() -> Result<std::vector<GuardFinding>> {
    Lock lock(mutex_);
    if (forked()) return forked_error(*device_);
    SNUGFIT_TRY(quarantine_.settle_by_waiting(lock));
    if (capturing()) {
      return Error(ErrorCode::kCapturing, "blocks cannot be inspected during a graph capture");
    }
    for (Block& block : ledger_.live()) inspector_.inspect(block, Inspector::kRedZones);
    for (Block& block : ledger_.idle()) inspector_.inspect(block, Inspector::kRedZonesAndPoison);
    return findings_.take();
  });
}

Result<std::vector<GuardFinding>> Guard::leaks() const noexcept {
  return catching([&]() -> Result<std::vector<GuardFinding>> {
    std::vector<GuardFinding> leaks;
    const std::lock_guard lock(mutex_);
    for (const Block& block : ledger_.live()) {
      leaks.push_back(make_finding(GuardFault::kLeak, block.info, 0));
    }
    std::sort(leaks.begin(), leaks.end(), [](const GuardFinding& left, const GuardFinding& right) {
      return std::pair(right.block.requested_bytes, left.block.id) <
             std::pair(left.block.requested_bytes, right.block.id);
    });
    return leaks;
  });
}

Stats Guard::stats() const noexcept {
  const Stats inner = inner_->stats();
  const std::lock_guard lock(mutex_);
  Stats stats = ledger_.stats();
  stats.held_bytes = inner.held_bytes;
  stats.peak_held_bytes = inner.peak_held_bytes;
  stats.largest_free_block = inner.largest_free_block;
  stats.limit_bytes = inner.limit_bytes;
  stats.driver_calls = inner.driver_calls;
  stats.host_waits = inner.host_waits + escalation_.host_waits();
  stats.failure_count = escalation_.failures();
  return stats;
}

std::size_t Guard::available_bytes() const noexcept {
  // The quarantine is left out: whether emptying it would free whole pages is unknown.
  const std::size_t zones = align_up(red_zone_bytes_, alignment_on(*device_, 1)) + red_zone_bytes_;
  return minus(inner_->available_bytes(), checks_bytes() ? zones : 0);
}

void Guard::reset_peaks() noexcept {
  inner_->reset_peaks();
  const std::lock_guard lock(mutex_);
  ledger_.reset_peaks();
}

Result<Snapshot> Guard::snapshot() const noexcept {
  return catching([&]() -> Result<Snapshot> {
    Result<Snapshot> inner = inner_->snapshot();
    if (!inner) return inner;
    Lock lock(mutex_);
    Snapshot snapshot = ledger_.snapshot();
    lock.unlock();
    snapshot.stats = stats();
    snapshot.regions = std::move(inner->regions);
    snapshot.aliases = std::move(inner->aliases);
    for (const BlockInfo& block : inner->blocks) {
      if (block.state != BlockState::kLive) snapshot.blocks.push_back(block);
    }
    sort_blocks(snapshot.blocks);
    return snapshot;
  });
}

Status Guard::check_invariants() const noexcept {
  SNUGFIT_TRY(inner_->check_invariants());
  return catching([&] {
    const std::lock_guard lock(mutex_);
    return ledger_.check_invariants();
  });
}

}  // namespace detail

Result<std::shared_ptr<GuardAllocator>> GuardAllocator::create(
    std::shared_ptr<Allocator> inner, const GuardOptions& options) noexcept {
  return detail::catching([&]() -> Result<std::shared_ptr<GuardAllocator>> {
    if (!inner) return Error(ErrorCode::kInvalidArgument, "a guard needs an allocator, not null");
    if (options.red_zone_bytes > kGiB) {
      return Error(ErrorCode::kInvalidArgument, "a red zone may be 1 GiB at most");
    }
    SNUGFIT_TRY(detail::check_retry_time(options.retry_time));
    return detail::make_shared_allocator<detail::Guard>(std::move(inner), options);
  });
}

}  // namespace snugfit
