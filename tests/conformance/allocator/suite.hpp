#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "snugfit/device.hpp"

// The checks that every allocator must pass, on any device. Link a GoogleTest program to
// snugfit_allocator_conformance, and write at namespace scope:
//
//   const bool kRegistered = register_allocator_conformance({"MyDevice", [] { return ...; }});
namespace snugfit::test {

struct ConformanceDevice {
  /// Starts the names of the test suites: letters and digits.
  std::string name;
  /// Called once a test, and may throw. The device needs room for kConformanceLimit.
  std::function<std::shared_ptr<Device>()> open;
  /// Optional. Keeps the stream's later work from finishing until the function that it returns is
  /// called, from any thread. Without it, the checks of stream order rely on the device running
  /// behind the host.
  std::function<std::function<void()>(Device&, NativeStream)> stall{};
  /// Optional. Runs once the test's allocator and streams are gone, to check for leaks and misuse.
  std::function<void(Device&)> verify{};
  /// Optional. Queues a copy between blocks, for a device whose own would wait out a stall.
  std::function<void(Device&, void* to, const void* from, std::size_t, NativeStream)> queue_copy{};
};

inline constexpr std::size_t kConformanceLimit = 32 * kMiB;

/// Registers every check for the pool in both modes, the direct allocator, the guard over each and
/// the recorder. On a device that cannot map pages, the pool's default mode is regions too.
bool register_allocator_conformance(const ConformanceDevice& device);

}  // namespace snugfit::test
