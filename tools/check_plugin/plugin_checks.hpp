#pragma once

#include <chrono>
#include <cstring>
#include <memory>

#include "conformance/device/checking.hpp"

// The checks that only the plug-in checker runs. Each needs a process of its own, since it may fill
// the device, touch unmapped memory or fork.
namespace snugfit::conformance {

/// The device under test, and what a check may do to it.
struct Subject {
  Device& device;
  /// Opens the same kind of memory on another of the plug-in's devices.
  std::function<Result<std::shared_ptr<Device>>(int ordinal)> open;
  std::size_t fill_limit;        ///< The most that a check may take in order to fill the device.
  std::chrono::seconds timeout;  ///< After which the check counts as hung; 0 for never.
};

struct PluginCheck {
  const char* name;
  void (*body)(const Subject& subject);
};

std::span<const PluginCheck> ordering_checks();
std::span<const PluginCheck> capacity_checks();
std::span<const PluginCheck> fork_checks();
std::span<const PluginCheck> unmapping_checks();

// Reaching the bytes by the device's copies, or failing those through the address.

inline bool has_reachable_bytes(const Device& device) {
  return device.info().has_copies || device.info().host_accessible;
}

inline void require_reachable_bytes(const Device& device) {
  require(has_reachable_bytes(device), "the device neither copies nor lets the host read");
}

inline void store(Device& device, void* address, const Bytes& bytes) {
  if (device.info().has_copies) return write(device, address, bytes);
  std::memcpy(address, bytes.data(), bytes.size());
}

inline Bytes load(Device& device, const void* address, std::size_t size) {
  if (device.info().has_copies) return read(device, address, size);
  const auto* const first = static_cast<const std::uint8_t*>(address);
  return {first, first + size};
}

}  // namespace snugfit::conformance
