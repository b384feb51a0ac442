#include "allocator/pool/engine/repayment.hpp"

#include "allocator/automatic_limit.hpp"

namespace snugfit::detail {
namespace {

// Beside this many frees, the few hundred driver calls of repaying and borrowing again are nothing.
constexpr std::uint64_t kLongestWindow = 1 << 20;

std::uint64_t frees_in(const LiveTotals& totals) { return totals.allocations - totals.blocks; }

}  // namespace

/// With fewer live bytes than this, it is time to repay.
std::size_t Repayment::floor_bytes() const noexcept {
  const std::size_t owed = owed_bytes(memory_.budget());
  if (owed == 0) return repaid_ ? repaid_->fewest_bytes : 0;
  return minus(std::min(memory_.held_bytes() + memory_.sleeping_bytes(), came_back_from_) + 1,
               owed);
}

void Repayment::open_window(std::uint64_t frees, const LiveTotals& now) noexcept {
  window_frees_ = std::clamp<std::uint64_t>(frees, 1, kLongestWindow);
  window_end_ = frees_in(now) + window_frees_;
  shards_.restart_recent_peak();
}

void Repayment::set_alarm(std::size_t floor_bytes, const LiveTotals& now) noexcept {
  Alarm alarm{floor_bytes};
  if (keeps()) alarm.frees = minus(window_end_, frees_in(now));
  shards_.set_alarm(alarm);
}

void Repayment::note_borrowing() noexcept {
  const LiveTotals now = shards_.totals();
  borrowed_at_ = repaid_ ? now.bytes : std::min(borrowed_at_, now.bytes);
  if (const std::optional<Repaid> repaid = std::exchange(repaid_, std::nullopt)) {
    const std::uint64_t away = frees_in(now) - repaid->frees_before;
    came_back_from_ =
        away < kLongestWindow ? std::min(came_back_from_, repaid->fewest_bytes) : SIZE_MAX;
    open_window(2 * std::max(away, window_frees_), now);
  }
  set_alarm(floor_bytes(), now);
}

Status Repayment::answer_alarm() {
  const LiveTotals now = shards_.totals();
  if (keeps() && frees_in(now) >= window_end_) {
    if (now.recent_peak_bytes >= borrowed_at_) {
      open_window(2 * window_frees_, now);
    } else {
      came_back_from_ = SIZE_MAX;
    }
  }
  const std::size_t held = memory_.held_bytes();
  const std::size_t owed = owed_bytes(memory_.budget());
  const bool is_due = owed > 0 && now.bytes < floor_bytes();
  const Result<Waits> unfinished = is_due ? reclaimer_.give_back(owed, Depth::kBounded) : Waits();
  if (memory_.held_bytes() < held) {
    follow_device(memory_.budget());
    if (!repaid_) repaid_ = {frees_in(now), now.bytes};
  }
  if (repaid_) repaid_->fewest_bytes = std::min(repaid_->fewest_bytes, now.bytes);
  // Behind queued work the next free tries again. Behind live blocks, only a lower one does.
  const bool is_pinned = is_due && unfinished && unfinished->empty();
  set_alarm(is_pinned ? std::min(floor_bytes(), now.bytes) : floor_bytes(), now);
  return unfinished ? Status() : unfinished.error();
}

}  // namespace snugfit::detail
