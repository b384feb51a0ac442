// Every registered back end gets the whole suite, so a new one needs no test code to start with.
#include <cctype>

#include "conformance/whole_suite.hpp"
#include "device/backend.hpp"
#include "support/devices.hpp"

namespace snugfit::test {
namespace {

std::function<void()> stall_host(Device& device, NativeStream stream) {
  auto stall = std::make_shared<Stall>(static_cast<HostDevice&>(device), stream);
  return [stall] { stall->resume(); };
}

void expect_no_misuse_or_leak(Device& device) {
  const auto& simulated = static_cast<const SimulatedDevice&>(device);
  EXPECT_EQ(simulated.violations(), kNoViolations);
  EXPECT_EQ(simulated.usage().physical_bytes, 0U);
  EXPECT_EQ(simulated.usage().reserved_bytes, 0U);
  EXPECT_EQ(simulated.usage().events, 0U);
}

bool register_backends() {
  for (const detail::Backend* backend : detail::backends()) {
    // The machine may have none of these. Their programs in tests/device set a driver up.
    if (backend->has_ordinals) continue;
    ConformanceDevice device{std::string(backend->name), [=] { return must(backend->open({})); }};
    device.name[0] = static_cast<char>(std::toupper(device.name[0]));
    if (backend->name == "host") device.stall = stall_host;
    // Its work finishes only when waited for, so every stream is stalled as it is.
    if (backend->name == "simulated") device.verify = expect_no_misuse_or_leak;
    register_whole_suite(device);
  }
  return true;
}

const bool kRegistered = register_backends();

}  // namespace
}  // namespace snugfit::test
