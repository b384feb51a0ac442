#include "conformance/device/device_conformance.hpp"

#include "conformance/device/checking.hpp"

namespace snugfit::conformance {

const char* to_string(Verdict verdict) noexcept {
  if (verdict == Verdict::kPassed) return "passed";
  return verdict == Verdict::kFailed ? "failed" : "not applicable";
}

std::span<const Check> device_checks() {
  static const std::vector<Check> checks = [] {
    std::vector<Check> all;
    for (const auto part : {memory_checks(), stream_checks()}) {
      all.insert(all.end(), part.begin(), part.end());
    }
    return all;
  }();
  return checks;
}

Outcome run_check(const Check& check, Device& device) {
  return outcome_of(check.name, [&] { check.body(device); });
}

std::vector<Outcome> check_device(Device& device) {
  std::vector<Outcome> outcomes;
  for (const Check& check : device_checks()) outcomes.push_back(run_check(check, device));
  return outcomes;
}

std::string failures(const std::vector<Outcome>& outcomes) {
  std::string lines;
  for (const Outcome& outcome : outcomes) {
    if (outcome.verdict == Verdict::kFailed) lines += outcome.check + ": " + outcome.reason + "\n";
  }
  return lines;
}

}  // namespace snugfit::conformance
