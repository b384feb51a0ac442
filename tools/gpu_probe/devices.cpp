// The device contract, on every GPU and each kind of memory.
#include "conformance/device/device_conformance.hpp"
#include "driver.hpp"
#include "figures.hpp"
#include "parts.hpp"

namespace gpu_probe {
namespace {

bool conforms(int ordinal, snugfit::MemoryType type) {
  using namespace snugfit::conformance;
  const auto device = must(snugfit::CudaDevice::open({ordinal, type}));
  std::vector<Outcome> outcomes;
  for (const Check& check : device_checks()) {
    const Outcome& outcome = outcomes.emplace_back(run_check(check, *device));
    std::cerr << device->info().name << ": " << outcome.check << ": " << to_string(outcome.verdict)
              << ' ' << outcome.reason << '\n';
  }
  Row row("Checks of the device contract");
  row.add("device", device->info().name);
  for (const Verdict verdict : {Verdict::kPassed, Verdict::kFailed, Verdict::kNotApplicable}) {
    row.add(to_string(verdict), std::ranges::count(outcomes, verdict, &Outcome::verdict));
  }
  row.print();
  return failures(outcomes).empty();
}

}  // namespace

bool check_devices(const Input&) {
  using snugfit::MemoryType;
  bool all = true;
  for (int ordinal = 0; ordinal < must(snugfit::CudaDevice::count()); ++ordinal) {
    all &= conforms(ordinal, MemoryType::kDevice);
  }
  all &= conforms(0, MemoryType::kPinnedHost);
  all &= conforms(0, MemoryType::kUnified);
  return all;
}

}  // namespace gpu_probe
