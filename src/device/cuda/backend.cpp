#include "device/backend.hpp"

#include "snugfit/cuda_device.hpp"

namespace snugfit::detail {

extern const Backend kCudaBackend{
    .name = "cuda",
    .open =
        [](const DeviceChoice& choice) {
          return as_device(
              CudaDevice::open({.ordinal = choice.ordinal, .memory_type = choice.memory}));
        },
    .has_ordinals = true,
    .has_pinned = true,
    .has_unified = true,
};

}  // namespace snugfit::detail
