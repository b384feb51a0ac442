#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace snugfit::detail {

/// Learns how much idle memory a job keeps coming back for, and spares that much for a longer
/// period. The period doubles each time, so a job whose steps are longer than a tick stops
/// churning.
class ReleasePace {
 public:
  explicit ReleasePace(std::int64_t longest_period) noexcept : longest_(longest_period) {}

  /// Counts a tick, and gives the idle bytes to leave alone in it.
  std::size_t tick(std::size_t held_bytes) noexcept {
    if (released_bytes_ > 0 && held_bytes > held_bytes_) {
      const std::size_t back = std::min(held_bytes - held_bytes_, released_bytes_);
      released_bytes_ -= back;
      spared_bytes_ += back;
      period_ = std::min(2 * period_, longest_);
    }
    held_bytes_ = held_bytes;
    if (++ticks_since_release_ > kPeriodsThatCountAsSoon * period_) {
      released_bytes_ = 0;
      if (spared_bytes_ == 0) period_ = 1;
    }
    ticks_ = (ticks_ + 1) % period_;
    return ticks_ == 0 ? 0 : spared_bytes_;
  }

  void released(std::size_t held_bytes) noexcept {
    const std::size_t bytes = held_bytes_ - held_bytes;
    held_bytes_ = held_bytes;
    released_bytes_ += bytes;
    if (ticks_ == 0) spared_bytes_ -= std::min(spared_bytes_, bytes);
    ticks_since_release_ = 0;
  }

 private:
  static constexpr int kPeriodsThatCountAsSoon = 16;

  const std::int64_t longest_;
  std::int64_t period_ = 1;
  std::int64_t ticks_ = 0;
  std::int64_t ticks_since_release_ = 0;
  std::size_t held_bytes_ = 0;
  std::size_t released_bytes_ = 0;  // Lately, and not yet needed again.
  std::size_t spared_bytes_ = 0;
};

}  // namespace snugfit::detail
