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

/// Time on a GPU is scarce, so one part's failure does not stop the others.
template <typename Part>
bool run(const char* title, Part part) {
  std::printf("\n== %s\n", title);
  try {
    return part();
  } catch (const std::exception& error) {
    std::printf("FAILED: %s\n", error.what());
    return false;
  }
}

bool check(const char* trace) {
  const auto device = must(CudaDevice::open());
  std::printf("%s; pages of %s\n", device->info().description.c_str(),
              snugfit::format_bytes(device->info().page_bytes).c_str());
  bool passed = run("Device conformance", every_device_conforms);
  MUST(cuCtxPushCurrent, static_cast<CUcontext>(device->context()));
  passed &= run("Driver calls", [&] { return time_driver_calls(*device), true; });
  passed &= run("Replay", [&] { return compare_on_trace(device, trace), true; });
  // Last, because it makes calls that the driver may not survive.
  passed &=
      run("What the driver does not promise", [&] { return probe_unverified_points(*device); });
  MUST(cuCtxPopCurrent, nullptr);
  return passed;
}

}  // namespace
}  // namespace gpu_check

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: snugfit_gpu_check TRACE\n", stderr);
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  return gpu_check::run("Driver", [&] { return gpu_check::check(argv[1]); }) ? 0 : 1;
}
