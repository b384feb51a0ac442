#include "device/backend.hpp"

#include "snugfit/host_device.hpp"

namespace snugfit::detail {

extern const Backend kHostBackend{
    .name = "host",
    .open = [](const DeviceChoice&) { return as_device(HostDevice::create()); },
};

}  // namespace snugfit::detail
