#include "allocator/pool/releaser.hpp"

#include <algorithm>
#include <system_error>

#include "allocator/pool/reclaim.hpp"
#include "allocator/pool/seal.hpp"
#include "allocator/pool/tidy.hpp"
#include "core/status.hpp"

namespace snugfit::detail {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kFirstPeriod{100};
constexpr milliseconds kLongestAdaptivePeriod{60'000};
constexpr milliseconds kLongestPeriod = std::chrono::hours(24 * 365);
constexpr int kTicksThatCountAsSoon = 16;

}  // namespace

Releaser::Releaser(PoolState& pool, const ReleasePolicy& policy)
    : pool_(pool),
      policy_(policy),
      period_(
          std::clamp(policy.idle_time.value_or(kFirstPeriod), milliseconds(1), kLongestPeriod)) {}

Status Releaser::start() {
  if (thread_.joinable() || (!policy_.idle_threshold_bytes && !policy_.idle_time)) return {};
  try {
    thread_ = std::thread([this] { run(); });
  } catch (const std::system_error& error) {
    return Error(ErrorCode::kHostMemoryExhausted,
                 std::string("cannot start the release policy's thread: ") + error.what());
  }
  return {};
}

void Releaser::stop() noexcept {
  if (!thread_.joinable()) return;
  stop_.raise();
  thread_.join();
}

void Releaser::forget_thread_in_child() noexcept {
  new (&thread_) std::thread;
  stop_.reset_in_child();
}

void Releaser::run() noexcept {
  while (!stop_.wait_past(0, period_)) {
    // Nobody is there to tell of a failure, and the next period tries again.
    (void)catching([&] { return tick(); });
  }
}

Status Releaser::tick() {
  const std::lock_guard lock(pool_.mutex);
  Supply& supply = pool_.supply;
  if (!supply.may_give_back()) return {};
  if (++ticks_since_release_ > kTicksThatCountAsSoon) held_after_release_ = Shard::kNever;
  if (!policy_.idle_time && supply.held_bytes > held_after_release_) {
    period_ = std::min(2 * period_, kLongestAdaptivePeriod);
    held_after_release_ = Shard::kNever;
  }
  const std::size_t threshold = policy_.idle_threshold_bytes.value_or(0);
  const std::size_t held = supply.held_bytes;
  if (held <= threshold) return {};

  SNUGFIT_TRY(collect_released(pool_));
  SNUGFIT_TRY(supply.release_spares(Shard::kNever));
  poll_all_streams(pool_);
  std::vector<IdleUnit> idle = find_all_idle(pool_);
  // Best fit prefers low addresses, so those are the ones to keep.
  std::sort(idle.begin(), idle.end(), [](const IdleUnit& left, const IdleUnit& right) {
    return std::pair(left.parked, left.range.begin) < std::pair(right.parked, right.range.begin);
  });
  std::size_t kept = 0;
  bool excess_is_pending = false;
  for (const IdleUnit& unit : idle) {
    kept += unit.range.size();
    if (kept <= threshold) continue;
    if (!unit.waits.empty()) {
      excess_is_pending = true;
    } else if (unit.parked) {
      SNUGFIT_TRY(evict(pool_, unit));
    } else {
      park(unit);
    }
  }
  if (excess_is_pending) seal_all_pending(pool_);
  SNUGFIT_TRY(supply.release_spares(Shard::kNever));
  if (supply.held_bytes < held) {
    held_after_release_ = supply.held_bytes;
    ticks_since_release_ = 0;
  }
  return {};
}

}  // namespace snugfit::detail
