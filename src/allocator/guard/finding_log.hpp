#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "core/fork.hpp"
#include "snugfit/guard_allocator.hpp"

namespace snugfit::detail {

/// What a guard has found, until the program has been told. The owner locks, but where noted.
class FindingLog {
 public:
  using Listener = std::function<void(const GuardFinding&)>;

  /// Without a listener, findings are printed.
  explicit FindingLog(Listener listener) : listener_(std::move(listener)) {}

  void add(const GuardFinding& finding);
  /// Notes that a block could not be inspected, if `inspected` is an error.
  void note(const Status& inspected) noexcept;
  std::span<const GuardFinding> unannounced() const noexcept { return unannounced_; }
  /// The findings since the last call, or the reason why some may be missing.
  Result<std::vector<GuardFinding>> take();

  /// Logs new findings, and prints them or hands them to the listener, with the lock released.
  void announce(std::unique_lock<std::mutex> lock) noexcept;
  /// Returns once other threads have logged and printed what they took. Call it unlocked.
  void wait_for_output() const noexcept;
  /// Call it unlocked.
  void announce_leaks(std::span<const GuardFinding> leaks) const;

 private:
  const Listener listener_;
  std::vector<GuardFinding> unannounced_;
  std::vector<GuardFinding> untaken_;
  Status failure_;
  /// The threads that have taken findings and not yet logged and printed them. It is no lock, since
  /// fork() must not wait for standard error.
  std::atomic<int> unfinished_outputs_{0};
  ForkHooks forget_other_threads_{LockRank::kWrapper, this, nullptr, nullptr, [](void* self) {
                                    static_cast<FindingLog*>(self)->unfinished_outputs_ = 0;
                                  }};
};

}  // namespace snugfit::detail
