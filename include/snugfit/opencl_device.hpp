#pragma once

#include <memory>
#include <string>
#include <utility>

#include "snugfit/device.hpp"

namespace snugfit {

/// For OpenClDevice::open.
struct OpenClOptions {
  /// Counts through the devices of every platform, or of `context` if there is one.
  int ordinal = 0;
  /// The caller's cl_context, which is retained. With none the device makes its own.
  void* context = nullptr;
  std::string library = "libOpenCL.so.1";  ///< The loader or driver, as dlopen() takes it.
};

/// Coarse-grained shared virtual memory, for clSetKernelArgSVMPointer. A NativeStream is a
/// cl_command_queue of context(). The driver is loaded at run time.
class OpenClDevice : public Device {
 public:
  /// kUnsupported if snugfit was built without the OpenCL headers.
  static Result<std::shared_ptr<OpenClDevice>> open(const OpenClOptions& options = {}) noexcept;

  /// The cl_context, valid as long as this object.
  virtual void* context() const noexcept = 0;
  /// The cl_device_id, valid as long as this object.
  virtual void* device_id() const noexcept = 0;

 protected:
  explicit OpenClDevice(DeviceInfo info) : Device(std::move(info)) {}
};

}  // namespace snugfit
