#include "device/backend.hpp"

#include "snugfit/simulated_device.hpp"

namespace snugfit::detail {

extern const Backend kSimulatedBackend{
    .name = "simulated",
    .open =
        [](const DeviceChoice& choice) {
          return as_device(
              SimulatedDevice::create({.memory_type = choice.memory, .ordinal = choice.ordinal}));
        },
    .has_pinned = true,
    .has_unified = true,
    .is_made_up = true,
};

}  // namespace snugfit::detail
