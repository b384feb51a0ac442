#include "snugfit/opencl_device.hpp"

namespace snugfit {

Result<std::shared_ptr<OpenClDevice>> OpenClDevice::open(const OpenClOptions&) noexcept {
  return Error(ErrorCode::kUnsupported,
               "this snugfit was built without OpenCL; install the OpenCL headers (Debian's "
               "opencl-c-headers) and build it again");
}

}  // namespace snugfit
