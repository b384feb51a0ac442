#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "snugfit/device.hpp"

namespace snugfit {

/// For HostDevice::create.
struct HostDeviceOptions {
  /// The mapping granularity: a power of two from the system's page size to 1 GiB.
  std::size_t page_bytes = 2 * kMiB;
  /// Off, the device offers plain memory only.
  bool map_pages = true;
  /// Asks the kernel for transparent huge pages.
  bool huge_pages = true;
  /// The most it hands out. 0 is the machine's memory, or the cgroup's limit if that is lower.
  std::size_t capacity_bytes = 0;
};

/// Private memory from the kernel, which leaves the process when it is given back.
///
/// A stream is a thread that runs queued functions in order; the null handle names a default one.
/// In a forked child, work that was queued in the parent never runs and reads as finished.
/// Destroying the device waits for queued work.
class HostDevice : public Device {
 public:
  /// A new device each time, where `open_device("host")` gives a shared one.
  static Result<std::shared_ptr<HostDevice>> create(const HostDeviceOptions& options = {}) noexcept;

  /// Runs `work` on the stream's thread. If it throws, later work still runs, and the stream's
  /// next synchronize_stream reports the exception. It must not wait for its own stream.
  virtual Status enqueue(NativeStream stream, std::function<void()> work) noexcept = 0;

 protected:
  using Device::Device;
};

}  // namespace snugfit
