#pragma once

#include <memory>

#include "snugfit/device.hpp"

namespace snugfit {

/// For CudaDevice::open.
struct CudaDeviceOptions {
  int ordinal = 0;
  /// kDevice, kPinnedHost or kUnified. Only device memory maps pages.
  MemoryType memory_type = MemoryType::kDevice;
  /// A CUcontext of that GPU, which must outlive the device. Null is the primary context, which
  /// the CUDA runtime uses too.
  void* context = nullptr;
};

/// One kind of memory of one NVIDIA GPU. The driver is loaded when first needed.
///
/// A native stream is a CUstream or cudaStream_t of the device's context; null is the legacy
/// stream. Every call leaves the thread's current context as it was. In a forked child calls fail
/// with kForked, and once exit has begun with kFailedPrecondition; neither reaches the driver.
class CudaDevice : public Device {
 public:
  /// The number of GPUs, which is never 0. Fails with kUnsupported if the library was built without
  /// the CUDA headers, and with kNotFound if there is no driver or no GPU.
  static Result<int> count() noexcept;

  /// Equal options give the same object for as long as it lives. Mapped memory, old and new, can
  /// be reached from every peer GPU that has been opened during the device's life.
  static Result<std::shared_ptr<CudaDevice>> open(const CudaDeviceOptions& options = {}) noexcept;

  /// The CUcontext.
  virtual void* context() const noexcept = 0;

 protected:
  using Device::Device;
};

}  // namespace snugfit
