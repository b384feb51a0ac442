#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace snugfit::detail {

/// Decides how many ticks make one period of the release policy. The period doubles whenever
/// released memory is soon needed again, so a job whose steps are longer than it stops churning.
class ReleasePace {
 public:
  explicit ReleasePace(std::int64_t longest_period) noexcept : longest_(longest_period) {}

  /// Counts a tick, and tells whether it ends a period.
  bool ends_period(std::size_t held_bytes) noexcept {
    if (held_after_release_ && held_bytes > *held_after_release_) {
      period_ = std::min(2 * period_, longest_);
      held_after_release_.reset();
    }
    if (++ticks_ < period_) return false;
    ticks_ = 0;
    if (++periods_since_release_ >= kPeriodsThatCountAsSoon) held_after_release_.reset();
    return true;
  }

  void released(std::size_t held_bytes) noexcept {
    held_after_release_ = held_bytes;
    periods_since_release_ = 0;
  }

 private:
  static constexpr int kPeriodsThatCountAsSoon = 16;

  const std::int64_t longest_;
  std::int64_t period_ = 1;
  std::int64_t ticks_ = 0;
  std::int64_t periods_since_release_ = 0;
  std::optional<std::size_t> held_after_release_;
};

}  // namespace snugfit::detail
