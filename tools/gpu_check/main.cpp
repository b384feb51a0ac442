// The part of make gpu-check that needs nothing but the driver.
#include <algorithm>
#include <cstdio>

#include "conformance/device_conformance.hpp"
#include "gpu_check.hpp"

namespace gpu_check {
namespace {

using snugfit::CudaDevice;
using snugfit::MemoryType;

bool conforms(int ordinal, MemoryType type) {
  namespace conformance = snugfit::conformance;
  const auto device = must(CudaDevice::open({ordinal, type}));
  const std::vector<conformance::Outcome> outcomes = conformance::check_device(*device);
  const auto passed = std::count_if(outcomes.begin(), outcomes.end(), [](const auto& outcome) {
    return outcome.verdict == conformance::Verdict::kPassed;
  });
  const std::string failures = conformance::failures(outcomes);
  std::printf("%-16s %td checks passed%s\n%s", device->info().name.c_str(), passed,
              failures.empty() ? ", none failed" : "; FAILED:", failures.c_str());
  return failures.empty();
}

bool every_device_conforms() {
  bool all = conforms(0, MemoryType::kPinnedHost);
  all &= conforms(0, MemoryType::kUnified);
  for (int ordinal = 0; ordinal < must(CudaDevice::count()); ++ordinal) {
    all &= conforms(ordinal, MemoryType::kDevice);
  }
  return all;
}

bool run(std::string_view part, const char* trace) {
  if (part == "devices") return every_device_conforms();
  const auto device = must(CudaDevice::open());
  std::printf("%s; pages of %s\n", device->info().description.c_str(),
              snugfit::format_bytes(device->info().page_bytes).c_str());
  MUST(cuCtxPushCurrent, static_cast<CUcontext>(device->context()));
  if (part == "calls") return time_driver_calls(*device), true;
  if (part == "replay") return compare_on_trace(device, trace), true;
  if (part == "questions") return probe_unverified_points(*device, false);
  if (part == "rule-breaking") return probe_unverified_points(*device, true);
  throw std::runtime_error("there is no such part");
}

}  // namespace
}  // namespace gpu_check

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: snugfit_gpu_check PART TRACE\n", stderr);
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    return gpu_check::run(argv[1], argv[2]) ? 0 : 1;
  } catch (const std::exception& error) {
    std::printf("FAILED: %s\n", error.what());
    return 1;
  }
}
