#include "allocator_conformance/suite.hpp"
#include "support/devices.hpp"

namespace snugfit::test {
namespace {

const bool kHost = register_allocator_conformance({
    .name = "Host",
    .open = [] { return must(HostDevice::create()); },
    .stall =
        [](Device& device, NativeStream stream) {
          auto stall = std::make_shared<Stall>(static_cast<HostDevice&>(device), stream);
          return [stall] { stall->resume(); };
        },
});

// Its work finishes only when waited for, so every stream is stalled as it is.
const bool kSimulated = register_allocator_conformance({
    .name = "Simulated",
    .open = [] { return must(SimulatedDevice::create()); },
    .verify =
        [](Device& device) {
          const auto& simulated = static_cast<const SimulatedDevice&>(device);
          EXPECT_EQ(simulated.violations(), kNoViolations);
          EXPECT_EQ(simulated.usage().physical_bytes, 0U);
          EXPECT_EQ(simulated.usage().reserved_bytes, 0U);
          EXPECT_EQ(simulated.usage().events, 0U);
        },
});

}  // namespace
}  // namespace snugfit::test
