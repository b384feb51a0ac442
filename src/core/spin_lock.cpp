#include "core/spin_lock.hpp"

#include <algorithm>
#include <condition_variable>
#include <thread>

namespace snugfit::detail {
namespace {

constexpr int kSpinningRounds = 24;
// Enough that waking the next thread is a small part of a turn.
constexpr int kMostOvertakes = 2048;

void back_off(int round) noexcept {
  if (round >= kSpinningRounds) return std::this_thread::sleep_for(std::chrono::microseconds(50));
  for (int spins = 32 << std::min(round, 4); spins > 0; --spins) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#else
    std::atomic_signal_fence(std::memory_order_seq_cst);
#endif
  }
}

}  // namespace

struct SpinLock::Waiter {
  std::condition_variable called;
  bool is_head = false;
  Waiter* next = nullptr;
};

bool SpinLock::try_to_overtake() noexcept {
  if (!take()) return false;
  if (overtakes_ < kMostOvertakes) return ++overtakes_ > 0;
  unlock();
  return false;
}

void SpinLock::wait() noexcept {
  // Once there is a queue, spinning would only keep the holder or its head off a core.
  for (int round = 0; round < kSpinningRounds && last_ == nullptr; ++round) {
    back_off(round);
    if (!is_held_.load(std::memory_order_relaxed) && try_lock()) return;
  }
  if (try_to_overtake()) return;
  Waiter self;
  std::unique_lock queue(queue_mutex_);
  if (Waiter* const before = last_.exchange(&self)) {
    before->next = &self;
    self.called.wait(queue, [&] { return self.is_head; });
  }
  queue.unlock();

  for (int round = 0; is_held_ || !take(); ++round) back_off(round);
  overtakes_ = 0;

  queue.lock();
  if (self.next == nullptr) {
    last_ = nullptr;
  } else {
    self.next->is_head = true;
    self.next->called.notify_one();
  }
}

}  // namespace snugfit::detail
