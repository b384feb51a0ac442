#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "snugfit/simulated_device.hpp"

namespace snugfit::detail {

/// Counts a simulated device's calls, fails the chosen ones, and keeps its callers' faults. Not
/// thread-safe.
class CallLog {
 public:
  /// `call` is a single kind.
  Status enter(Calls call) noexcept {
    ++counts_[static_cast<std::size_t>(std::countr_zero(bits(call)))];
    if ((bits(call) & bits(fault_.calls)) == 0) return {};
    if (++matched_ < fault_.nth || failed_ >= fault_.times) return {};
    ++failed_;
    return Error(fault_.code, "the simulated device was told to fail this call");
  }

  std::uint64_t count(Calls kinds) const noexcept {
    std::uint64_t total = 0;
    for (std::uint32_t rest = bits(kinds); rest != 0; rest &= rest - 1) {
      total += counts_[static_cast<std::size_t>(std::countr_zero(rest))];
    }
    return total;
  }

  /// Returns how many calls the last fault failed.
  std::uint64_t replace_fault(const Fault& fault) noexcept {
    fault_ = fault;
    matched_ = 0;
    return std::exchange(failed_, 0);
  }

  void add_violation(std::string what) {
    if (violations_.size() < kMaxViolations) violations_.push_back(std::move(what));
  }
  const std::vector<std::string>& violations() const noexcept { return violations_; }

 private:
  static constexpr std::size_t kMaxViolations = 100;
  static constexpr std::uint32_t bits(Calls calls) { return static_cast<std::uint32_t>(calls); }

  std::array<std::uint64_t, 32> counts_{};
  Fault fault_{.times = 0};
  std::uint64_t matched_ = 0;
  std::uint64_t failed_ = 0;
  std::vector<std::string> violations_;
};

}  // namespace snugfit::detail
