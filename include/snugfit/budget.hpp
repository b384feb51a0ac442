#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

namespace snugfit {

/// A cap on the bytes taken from a device, which several allocators can share. Those that were
/// made on the same Device object give up idle memory for each other.
class Budget {
 public:
  explicit Budget(std::size_t limit_bytes) noexcept : limit_(limit_bytes) {}

  std::size_t limit_bytes() const noexcept { return limit_; }
  std::size_t used_bytes() const noexcept { return used_; }
  std::size_t available_bytes() const noexcept {
    const std::size_t limit = limit_;
    const std::size_t used = used_;
    return used < limit ? limit - used : 0;
  }

  /// A lower limit takes nothing away: allocators meet it when they next need memory, or trim.
  void set_limit(std::size_t limit_bytes) noexcept { limit_ = limit_bytes; }

  [[nodiscard]] bool try_take(std::size_t bytes) noexcept {
    std::size_t used = used_;
    do {
      const std::size_t limit = limit_;
      if (used > limit || bytes > limit - used) return false;
    } while (!used_.compare_exchange_weak(used, used + bytes));
    return true;
  }
  void give_back(std::size_t bytes) noexcept { used_ -= bytes; }

 private:
  std::atomic<std::size_t> limit_;
  std::atomic<std::size_t> used_{0};
};

/// How much an allocator may hold. Set one field at most. With none, all such allocators of a
/// device share what it has free, less max(512 MiB, 2%) of an accelerator for other libraries.
struct Limit {
  std::size_t bytes = 0;
  double fraction = 0;  ///< Of the device's total, in (0, 1].
  std::shared_ptr<Budget> budget{};
};

}  // namespace snugfit
