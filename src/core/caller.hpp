#pragma once

#include <chrono>
#include <functional>

#include "core/status.hpp"

namespace snugfit::detail {

/// What the runtime of a language wants done when a call of its thread blocks or is about to fail.
/// It is in force while it lives, and this one wants nothing. The library calls it under no lock,
/// but between the copies of a sleep or a wake.
class Caller {
 public:
  /// How often a wait asks is_interrupted().
  static constexpr std::chrono::milliseconds kPatience{20};

  Caller() noexcept;
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  virtual ~Caller();

  /// The innermost of this thread, or null.
  static Caller* current() noexcept;

  /// The thread is about to block. False if nothing can interrupt it.
  virtual bool prepare_to_wait() noexcept { return false; }
  /// Once true, it stays so.
  virtual bool is_interrupted() noexcept { return false; }
  /// Frees the blocks that only garbage holds. False if it did not try.
  virtual bool collect_garbage() noexcept { return false; }

 private:
  Caller* const outer_;
};

/// Tells the caller of a wait, and says whether it may interrupt that.
bool prepare_to_wait() noexcept;
/// Fails if the caller has been interrupted.
Status check_interruption() noexcept;

/// Runs a call that may block for long, and that no driver lets us end. If the caller can be
/// interrupted, another thread makes it, and may be left to finish: it must own all that it uses.
Status interruptibly(std::function<Status()> blocking_call);

}  // namespace snugfit::detail
