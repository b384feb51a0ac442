#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace snugfit {

namespace detail {
class AutomaticLimit;
}

/// A cap on the bytes taken from a device, which several allocators can share. Those that were
/// made on the same Device object give up idle memory for each other.
class Budget {
 public:
  /// To share it, name it in each allocator's Limit.
  explicit Budget(std::size_t limit_bytes) noexcept : ceiling_(limit_bytes) {}

  /// What its allocators may hold together just now.
  std::size_t limit_bytes() const noexcept { return std::min(ceiling_.load(), share_.load()); }
  /// The same, except that an automatic limit may rise as far as this.
  std::size_t ceiling_bytes() const noexcept { return ceiling_; }
  /// What its allocators hold, live or idle.
  std::size_t used_bytes() const noexcept { return used_; }
  std::size_t available_bytes() const noexcept {
    const std::size_t limit = limit_bytes();
    const std::size_t used = used_;
    return used < limit ? limit - used : 0;
  }

  /// A lower limit takes nothing away: allocators meet it when they next need memory, or trim. An
  /// automatic limit goes on following its device, below this one.
  void set_limit(std::size_t limit_bytes) noexcept { ceiling_ = limit_bytes; }

  /// Charges `bytes`, or returns false and charges nothing if they do not fit under the limit.
  [[nodiscard]] bool try_take(std::size_t bytes) noexcept {
    std::size_t used = used_;
    do {
      const std::size_t limit = limit_bytes();
      if (used > limit || bytes > limit - used) return false;
    } while (!used_.compare_exchange_weak(used, used + bytes));
    return true;
  }
  /// Undoes a try_take.
  void give_back(std::size_t bytes) noexcept { used_ -= bytes; }

 private:
  friend class detail::AutomaticLimit;

  std::atomic<std::size_t> ceiling_;
  std::atomic<std::size_t> share_{SIZE_MAX};  // Of the device, just now.
  std::atomic<std::size_t> used_{0};
  detail::AutomaticLimit* automatic_ = nullptr;
};

/// How much an allocator may hold. Set one field at most. With none, all such allocators of a
/// device share what it has free. They leave max(512 MiB, 2%) of an accelerator to other libraries,
/// unless a request would otherwise fail.
struct Limit {
  std::size_t bytes = 0;
  double fraction = 0;  ///< Of the device's total, in (0, 1].
  std::shared_ptr<Budget> budget{};
};

}  // namespace snugfit
