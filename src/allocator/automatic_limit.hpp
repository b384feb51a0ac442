#pragma once

#include <memory>

#include "core/fork.hpp"
#include "snugfit/budget.hpp"
#include "snugfit/device.hpp"

namespace snugfit::detail {

/// Keeps the budget of an accelerator's allocators in step with what the driver has free.
///
/// The limit lies at a *line* that leaves a reserve to the libraries that allocate for themselves.
/// A request that would fail takes a Loan from the reserve, and what is held past the line is owed.
class AutomaticLimit {
 public:
  /// Raises the limit by steps. When it ends, the limit falls back to what was taken.
  class Loan {
   public:
    /// The request cannot be served with less than `fewest_bytes` of new memory.
    Loan(AutomaticLimit& limit, std::size_t fewest_bytes) noexcept;
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

    /// False once it has been at the ceiling, or at all that the driver will give.
    bool extend() noexcept;

   private:
    AutomaticLimit& limit_;
    const std::size_t fewest_bytes_;
    std::size_t bytes_ = 0;
    bool has_met_the_top_ = false;
  };

  /// The one that all of the device's allocators without a limit share, or together they would use
  /// up the reserve. It is fixed for memory that has no reserve.
  static std::shared_ptr<Budget> budget_of(const std::shared_ptr<Device>& device);
  /// Null unless the budget follows a device.
  static AutomaticLimit* of(const Budget& budget) noexcept { return budget.automatic_; }

  explicit AutomaticLimit(const std::shared_ptr<Device>& device);

  /// Asks the driver what it has free. True if the limit rose.
  bool follow_device() noexcept;
  std::size_t owed_bytes() const noexcept;

 private:
  std::size_t smallest_step() const noexcept;
  void end_unused_loans() noexcept;
  bool driver_would_give(std::size_t bytes) const noexcept;

  const std::weak_ptr<Device> device_;
  const std::size_t reserve_bytes_;
  Budget budget_;
  std::size_t reach_bytes_ = 0;  // What is used, and what the driver last said was free.
  std::size_t line_ = 0;
  std::size_t lent_bytes_ = 0;
  int borrowers_ = 0;
  mutable ForkSafeMutex mutex_{LockRank::kLeaf};
  ForkHooks fork_hooks_;
};

/// Call it before taking memory from the driver, and before doing without. True if the limit rose.
inline bool follow_device(const Budget& budget) noexcept {
  AutomaticLimit* const limit = AutomaticLimit::of(budget);
  return limit != nullptr && limit->follow_device();
}

inline std::size_t owed_bytes(const Budget& budget) noexcept {
  const AutomaticLimit* const limit = AutomaticLimit::of(budget);
  return limit != nullptr ? limit->owed_bytes() : 0;
}

}  // namespace snugfit::detail
