// Compiled in place of the device when there is no cuda.h.
#include "snugfit/cuda_device.hpp"

namespace snugfit {

Result<int> CudaDevice::count() noexcept {
  return Error(ErrorCode::kUnsupported,
               "this build of snugfit has no CUDA back end: rebuild it with "
               "SNUGFIT_CUDA_INCLUDE_DIR set to the folder that holds cuda.h");
}

Result<std::shared_ptr<CudaDevice>> CudaDevice::open(const CudaDeviceOptions&) noexcept {
  return count().error();
}

}  // namespace snugfit
