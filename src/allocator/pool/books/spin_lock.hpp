#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

namespace snugfit::detail {

/// Guards a few dozen instructions. A waiter backs off for long enough that the holder runs many
/// operations in a row, rather than passing the books between cores for each.
class SpinLock {
 public:
  bool try_lock() noexcept { return !held_.exchange(true, std::memory_order_acquire); }
  void lock() noexcept {
    if (!try_lock()) [[unlikely]]
      wait();
  }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  static void pause() noexcept {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#else
    std::atomic_signal_fence(std::memory_order_seq_cst);
#endif
  }

  [[gnu::noinline]] void wait() noexcept {
    for (int round = 0;; ++round) {
      if (round < 12) {
        for (int spins = 32 << std::min(round, 4); spins > 0; --spins) pause();
      } else if (round < 24) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
      if (!held_.load(std::memory_order_relaxed) && try_lock()) return;
    }
  }

  std::atomic<bool> held_{false};
};

}  // namespace snugfit::detail
