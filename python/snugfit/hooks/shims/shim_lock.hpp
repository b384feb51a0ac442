#pragma once

#include <pthread.h>

#include <mutex>

namespace snugfit::hooks {

/// Holds the one lock of a shim's small books. fork() takes it before the library's locks, so a
/// child inherits those books whole. Hold it briefly, and never over a request.
class ShimLock {
 public:
  ShimLock() noexcept { take(); }
  ShimLock(const ShimLock&) = delete;
  ShimLock& operator=(const ShimLock&) = delete;
  ~ShimLock() { give(); }

 private:
  static void take() noexcept { mutex_.lock(); }
  static void give() noexcept { mutex_.unlock(); }

  static inline constinit std::mutex mutex_;
  static inline const bool is_held_over_forks_ = pthread_atfork(take, give, give) == 0;
};

}  // namespace snugfit::hooks
