#include <algorithm>

#include "allocator/asker.hpp"
#include "allocator/pool/claim.hpp"
#include "allocator/pool/diagnosis.hpp"
#include "allocator/pool/handle_policy.hpp"
#include "allocator/pool/pool.hpp"
#include "allocator/pool/reclaim.hpp"
#include "allocator/pool/seal.hpp"
#include "allocator/pool/tidy.hpp"
#include "allocator/request.hpp"
#include "core/status.hpp"

// What a request does when the pool alone cannot serve it, and what the pool does for others.
namespace snugfit::detail {
namespace {

// Memory that is freed outside the pool comes with no signal.
constexpr std::chrono::milliseconds kRetryInterval{20};

// The pressure callback that has just run was the asking pool's own, which frees nothing.
thread_local bool was_own_turn = false;

bool is_settled(const Attempt& attempt) { return !attempt || !*attempt; }

}  // namespace

Attempt Pool::attempt_with_waits(bool may_block, const std::function<Attempt()>& attempt) {
  std::optional<std::uint64_t> allocations_at_last_wait;
  for (;;) {
    std::unique_lock lock(state_.mutex);
    const std::size_t held = state_.supply.held_bytes;
    Attempt outcome = catching(attempt);
    if (outcome && !*outcome) return outcome;
    if (!outcome || !(*outcome)->wait.timeline || !may_block) {
      if (outcome && (*outcome)->wait.timeline) seal_all_pending(state_);  // For the next request.
      // What was taken for a request that failed is of more use to the device.
      if (state_.supply.held_bytes > held && state_.may_give_back()) {
        (void)state_.supply.release_spares(Shard::kNever);
      }
      return outcome;
    }
    // If other threads allocated during the last wait, they may have undone it.
    const std::uint64_t allocations = count_allocations(state_);
    if (allocations_at_last_wait.value_or(allocations) != allocations) seal_all_pending(state_);
    allocations_at_last_wait = allocations;
    lock.unlock();
    ++state_.host_waits;
    const Status waited = (*outcome)->wait.wait();
    if (!waited) return waited.error().code() == ErrorCode::kCapturing ? outcome : waited.error();
  }
}

Attempt Pool::attempt_until_deadline(const std::function<Attempt()>& attempt) {
  const auto watch = [&](int change) {
    const std::lock_guard lock(state_.mutex);
    const AllShardsLock shards(state_);
    set_watchers(state_, state_.watchers + static_cast<std::uint32_t>(change));
  };
  watch(1);
  const ScopeExit unwatch([&] { watch(-1); });
  const auto start = std::chrono::steady_clock::now();
  for (;;) {
    const std::uint64_t frees = freed_.count();
    Attempt outcome = attempt();
    const auto waited = std::chrono::duration_cast<std::chrono::milliseconds>(
        std::chrono::steady_clock::now() - start);
    if (is_settled(outcome) || waited >= options_.retry_time) return outcome;
    freed_.wait_past(frees, std::min(options_.retry_time - waited, kRetryInterval));
  }
}

Status Pool::obtain(std::size_t bytes, std::size_t alignment, bool may_block, bool retry,
                    const std::function<Attempt()>& attempt) {
  // The most that the memory under the block can exceed it by.
  const std::size_t padding = state_.page_bytes + (state_.is_paged() ? 0 : alignment);
  const auto attempt_and_ask_others = [&] {
    Attempt outcome = attempt_with_waits(may_block, attempt);
    if (is_settled(outcome)) return outcome;
    const auto ask = [&] {
      const Asker asker{this, may_block, (*outcome)->driver_refused ? nullptr : budget_.get()};
      relieve_pressure(asker, bytes + padding, [&] {
        if (std::exchange(was_own_turn, false)) return false;
        outcome = attempt_with_waits(may_block, attempt);
        return is_settled(outcome);
      });
    };
    const bool budget_was_short = !(*outcome)->driver_refused;
    ask();
    if (budget_was_short && !is_settled(outcome) && (*outcome)->driver_refused) ask();
    return outcome;
  };

  const std::size_t most = reach_on(*device_, budget_->limit_bytes());
  const bool could_ever_fit = round_up(bytes, std::max(state_.page_bytes, kMinAlignment)) <= most;
  Attempt outcome = Obstacle{};
  if (bytes <= most) {
    outcome = could_ever_fit ? attempt_and_ask_others() : attempt_with_waits(may_block, attempt);
  }
  if (!is_settled(outcome) && retry && could_ever_fit) {
    outcome = attempt_until_deadline(attempt_and_ask_others);
  }
  if (!outcome) return outcome.error();
  if (!*outcome) return {};
  ++state_.failure_count;
  forget_demand(state_);
  return explain_failure(*this, state_, bytes, **outcome);
}

void Pool::answer_pressure(std::size_t bytes) noexcept {
  const Asker asker = Asker::current();
  was_own_turn = asker.allocator == this;
  if (was_own_turn || lost_to_fork_ || !asker.can_be_helped_by(*budget_)) return;
  (void)catching([&] { return give_back(bytes, asker.may_block); });
}

Result<std::size_t> Pool::give_back(std::size_t bytes, bool wait) {
  std::size_t given = 0;
  Waits until;  // Work that is queued after the first look is not waited for.
  for (bool first = true; given < bytes; first = false) {
    std::unique_lock lock(state_.mutex);
    const std::size_t held = state_.supply.held_bytes;
    SNUGFIT_TRY(collect_released(state_));
    const Result<PendingWork> more = give_back_idle(state_, bytes - given);
    if (!more) return more.error();
    given += held - state_.supply.held_bytes;
    if (!first || !more->timeline) break;
    seal_all_pending(state_);  // Also for the next call, if this one may not wait.
    if (!wait) break;
    for (const IdleUnit& unit : find_all_idle(state_)) {
      for (const PendingWork& work : unit.waits) add_wait(until, *work.timeline, work.stamp);
    }
    lock.unlock();
    for (const PendingWork& work : until) {
      const Status waited = work.wait();
      if (!waited && waited.error().code() != ErrorCode::kCapturing) return waited.error();
    }
  }
  return given;
}

Result<std::size_t> Pool::do_trim(const TrimOptions& options) noexcept {
  return catching([&]() -> Result<std::size_t> {
    SNUGFIT_TRY(usable());
    Result<std::size_t> released = give_back(Shard::kNever, options.wait);
    forget_demand(state_);
    const std::lock_guard lock(state_.mutex);
    forget_dead_streams(state_);
    return released;
  });
}

}  // namespace snugfit::detail
