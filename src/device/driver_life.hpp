#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "snugfit/result.hpp"

namespace snugfit::detail {

/// Says when a loaded driver may be called: not in a forked child, where its threads are gone, and
/// not once the process exits, when its static objects may be.
class DriverLife {
 public:
  /// The one record for `driver`, made on first use and never destroyed.
  static DriverLife& of(const void* driver, bool survives_fork);

  /// Call once the driver has initialised, so that exit is noticed before it shuts down.
  void watch_for_exit() noexcept;

  bool callable() const noexcept;
  /// Fails unless callable().
  Status check(const std::string& device_name) const;

 private:
  DriverLife(const void* driver, bool survives_fork) noexcept;

  const void* const driver_;
  const bool survives_fork_;
  const std::uint64_t generation_;
  std::atomic<bool> watching_{false};
  DriverLife* next_ = nullptr;
};

}  // namespace snugfit::detail
