#include "device/backend.hpp"

#include "snugfit/opencl_device.hpp"

namespace snugfit::detail {

extern const Backend kOpenClBackend{
    .name = "opencl",
    .open =
        [](const DeviceChoice& choice) {
          return as_device(OpenClDevice::open({.ordinal = choice.ordinal}));
        },
    .has_ordinals = true,
};

}  // namespace snugfit::detail
