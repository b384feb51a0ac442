#pragma once

#include <algorithm>
#include <utility>

#include "core/status.hpp"
#include "snugfit/allocator.hpp"
#include "snugfit/budget.hpp"

namespace snugfit::detail {

/// The request on whose behalf this thread runs pressure callbacks. It lets another allocator wait
/// for its own pending frees exactly when that request allows it.
struct Asker {
  const Allocator* allocator = nullptr;
  bool may_block = true;
  /// Null if the device is what ran short. Otherwise only this budget's users can help.
  const Budget* spent_budget = nullptr;

  bool can_be_helped_by(const Budget& budget) const noexcept {
    return spent_budget == nullptr || spent_budget == &budget;
  }

  static Asker& current() noexcept {
    static thread_local Asker asker;
    return asker;
  }
};

/// Device::relieve_pressure on behalf of `asker`. A budget that was lowered is made good too.
inline void relieve_pressure(const Asker& asker, std::size_t bytes,
                             const std::function<bool()>& satisfied) {
  if (const Budget* budget = asker.spent_budget) {
    const std::size_t limit = budget->limit_bytes();
    bytes += std::max(budget->used_bytes(), limit) - limit;
  }
  const Asker outer = std::exchange(Asker::current(), asker);
  const ScopeExit restore([&] { Asker::current() = outer; });
  asker.allocator->device()->relieve_pressure(bytes, satisfied);
}

}  // namespace snugfit::detail
