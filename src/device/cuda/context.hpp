#pragma once

#include "device/cuda/driver.hpp"
#include "device/cuda/process_life.hpp"

namespace snugfit::detail::cuda {

/// The caller's context, or a reference to a GPU's primary one. Every call goes through enter().
class Context {
 public:
  static Result<Context> open(const Driver& driver, CUdevice gpu, CUcontext callers);
  Context(Context&& other) noexcept;
  Context& operator=(Context&&) = delete;
  ~Context();

  CUdevice gpu() const noexcept { return gpu_; }
  CUcontext native() const noexcept { return native_; }

  /// Runs `body(driver)` with this context current, and then puts the thread's own back.
  template <typename Body>
  auto enter(Body&& body) const -> decltype(body(std::declval<const Driver&>())) {
    const DriverPass pass;
    SNUGFIT_TRY(pass.granted());

    CUcontext current = nullptr;
    SNUGFIT_TRY(SNUGFIT_CU(driver_, cuCtxGetCurrent, &current));
    const bool switches = current != native_;
    if (switches) SNUGFIT_TRY(SNUGFIT_CU(driver_, cuCtxPushCurrent, native_));
    const ScopeExit pop([&] {
      if (switches) driver_.cuCtxPopCurrent(&current);
    });
    return body(driver_);
  }

  /// The same in relaxed capture mode, without which an allocation or a query would invalidate a
  /// capture on any thread.
  template <typename Body>
  auto run(Body&& body) const {
    return enter([&](const Driver& cu) -> decltype(body(cu)) {
      CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
      SNUGFIT_TRY(SNUGFIT_CU(cu, cuThreadExchangeStreamCaptureMode, &mode));
      const ScopeExit restore([&] { cu.cuThreadExchangeStreamCaptureMode(&mode); });
      return body(cu);
    });
  }

 private:
  Context(const Driver& driver, CUdevice gpu, CUcontext native, bool retained) noexcept
      : driver_(driver), gpu_(gpu), native_(native), retained_(retained) {}

  const Driver& driver_;
  CUdevice gpu_;
  CUcontext native_;
  bool retained_;
};

}  // namespace snugfit::detail::cuda
