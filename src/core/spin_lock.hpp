#pragma once

#include <atomic>
#include <mutex>

namespace snugfit::detail {

/// Guards a few dozen instructions, for one atomic exchange and one store. A waiter first backs off
/// for long enough that the holder runs many operations in a row, rather than passing the books
/// between cores for each. If that fails it sleeps in a queue, which others may overtake
/// only so often, so that no thread starves.
class SpinLock {
 public:
  bool try_lock() noexcept {
    if (!take()) return false;
    if (last_.load(std::memory_order_relaxed) == nullptr) [[likely]]
      return true;
    unlock();
    return false;
  }
  void lock() noexcept {
    if (!try_lock()) [[unlikely]]
      wait();
  }
  void unlock() noexcept { is_held_.store(false, std::memory_order_release); }

 private:
  struct Waiter;

  bool take() noexcept { return !is_held_.exchange(true, std::memory_order_acquire); }
  bool try_to_overtake() noexcept;
  void wait() noexcept;

  std::mutex queue_mutex_;
  std::atomic<Waiter*> last_{nullptr};
  int overtakes_ = 0;  // Of the head of the queue. The lock itself guards it.
  std::atomic<bool> is_held_{false};
};

}  // namespace snugfit::detail
