#pragma once

#include <atomic>

#include "snugfit/result.hpp"

namespace snugfit::detail::cuda {

/// Leave to call the driver, which a forked child and an exiting process do not get: there the
/// driver can hang or crash. Exit waits a short while for the passes that other threads hold.
class DriverPass {
 public:
  DriverPass() noexcept;
  DriverPass(const DriverPass&) = delete;
  DriverPass& operator=(const DriverPass&) = delete;
  ~DriverPass();

  Status granted() const noexcept;

  /// From now on a fork or an exit ends the driver's use. Call it once cuInit has succeeded.
  static void driver_started() noexcept;

 private:
  enum class Verdict { kGranted, kForked, kExiting };
  std::atomic<int>& passes_;
  Verdict verdict_;
};

}  // namespace snugfit::detail::cuda
