#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace snugfit::detail {

/// Wakes threads that wait for something to happen. A waiter reads count() before it looks, so
/// nothing between its look and its sleep is missed.
class Signal {
 public:
  std::uint64_t count() const noexcept { return count_; }

  void raise() noexcept {
    {
      const std::lock_guard lock(mutex_);
      ++count_;
    }
    raised_.notify_all();
  }

  /// False if the time ran out first.
  bool wait_past(std::uint64_t seen, std::chrono::nanoseconds longest) {
    std::unique_lock lock(mutex_);
    return raised_.wait_for(lock, longest, [&] { return count_ != seen; });
  }

  /// The threads that held or waited on it are gone, so it cannot be destroyed, only made anew.
  void reset_in_child() noexcept { new (this) Signal; }

 private:
  std::mutex mutex_;
  std::condition_variable raised_;
  std::atomic<std::uint64_t> count_{0};
};

}  // namespace snugfit::detail
