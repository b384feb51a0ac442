#pragma once

#include <span>
#include <string>
#include <vector>

#include "snugfit/device.hpp"

// Holds any Device to its contract. Link the library snugfit_device_conformance, which needs no
// test framework.
namespace snugfit::conformance {

enum class Verdict { kPassed, kFailed, kNotApplicable };

/// "passed", "failed" or "not applicable".
const char* to_string(Verdict verdict) noexcept;

struct Outcome {
  std::string check;
  Verdict verdict = Verdict::kPassed;
  std::string reason;  ///< What went wrong, or which ability the device lacks.
};

struct Check {
  const char* name;
  void (*body)(Device& device);  ///< Throws; see run_check.
};

/// Every check, simplest first. None needs more than 16 MiB or eight pages, whichever is more, or
/// makes a call that the contract forbids.
std::span<const Check> device_checks();

/// Nothing else may use the device meanwhile. Addresses are dereferenced only if the device says
/// that they are host-accessible.
Outcome run_check(const Check& check, Device& device);

std::vector<Outcome> check_device(Device& device);

/// One line for each failed check; empty if there is none.
std::string failures(const std::vector<Outcome>& outcomes);

}  // namespace snugfit::conformance
