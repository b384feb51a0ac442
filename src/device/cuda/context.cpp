#include "device/cuda/context.hpp"

namespace snugfit::detail::cuda {

Result<Context> Context::open(const Driver& driver, CUdevice gpu, CUcontext callers) {
  if (callers == nullptr) {
    CUcontext primary = nullptr;
    SNUGFIT_TRY(SNUGFIT_CU(driver, cuDevicePrimaryCtxRetain, &primary, gpu));
    return Context(driver, gpu, primary, true);
  }
  Context context(driver, gpu, callers, false);
  CUdevice owner = 0;
  SNUGFIT_TRY(
      context.run([&](const Driver& cu) { return SNUGFIT_CU(cu, cuCtxGetDevice, &owner); }));
  if (owner != gpu) {
    return Error(ErrorCode::kInvalidArgument, "the context belongs to GPU " +
                                                  std::to_string(owner) + ", not to GPU " +
                                                  std::to_string(gpu));
  }
  return context;
}

Context::Context(Context&& other) noexcept
    : Context(other.driver_, other.gpu_, other.native_, std::exchange(other.retained_, false)) {}

Context::~Context() {
  const DriverPass pass;
  if (retained_ && pass.granted()) driver_.cuDevicePrimaryCtxRelease(gpu_);
}

}  // namespace snugfit::detail::cuda
