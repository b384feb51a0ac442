#pragma once

#include <mutex>
#include <new>
#include <utility>

// Clang's thread-safety analysis reads these; other compilers ignore them.
#ifdef __clang__
#define SNUGFIT_LOCKING(attribute) __attribute__((attribute))
#else
#define SNUGFIT_LOCKING(attribute)
#endif

#define SNUGFIT_LOCKABLE SNUGFIT_LOCKING(capability("lock"))
#define SNUGFIT_EXCLUDES(lock) SNUGFIT_LOCKING(locks_excluded(lock))
/// For what the analysis cannot follow: a number of locks, or a lock that is held across fork().
#define SNUGFIT_UNCHECKED_LOCKS SNUGFIT_LOCKING(no_thread_safety_analysis)

namespace snugfit::detail {

/// A value that can be reached only while its lock is held: through with(), or through value(),
/// whose callers the analysis checks.
template <typename T, typename Lock = std::mutex>
class SNUGFIT_LOCKABLE Guarded {
 public:
  template <typename... Arguments>
  explicit Guarded(Arguments&&... arguments) : value_(std::forward<Arguments>(arguments)...) {}

  void lock() const SNUGFIT_LOCKING(acquire_capability()) SNUGFIT_UNCHECKED_LOCKS { lock_.lock(); }
  bool try_lock() const SNUGFIT_LOCKING(try_acquire_capability(true)) { return lock_.try_lock(); }
  void unlock() const SNUGFIT_LOCKING(release_capability()) SNUGFIT_UNCHECKED_LOCKS {
    lock_.unlock();
  }
  /// In a forked child, where the threads that were waiting for the lock are gone.
  void unlock_in_child() const SNUGFIT_LOCKING(release_capability()) SNUGFIT_UNCHECKED_LOCKS {
    new (&lock_) Lock;
  }

  T& value() noexcept SNUGFIT_LOCKING(requires_capability(this)) { return value_; }

  template <typename Body>
  decltype(auto) with(Body&& body) SNUGFIT_EXCLUDES(this) {
    const std::lock_guard held(lock_);
    return std::forward<Body>(body)(value_);
  }
  template <typename Body>
  decltype(auto) with(Body&& body) const SNUGFIT_EXCLUDES(this) {
    const std::lock_guard held(lock_);
    return std::forward<Body>(body)(value_);
  }

 private:
  mutable Lock lock_;
  T value_;
};

}  // namespace snugfit::detail
