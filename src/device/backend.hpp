#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "snugfit/device.hpp"

// What makes a kind of device known by name to open_device, and so to option strings, C, Python and
// the command line.
namespace snugfit::detail {

/// What "cuda:1:pinned" asks of the back end "cuda".
struct DeviceChoice {
  int ordinal = 0;
  MemoryType memory = MemoryType::kDevice;
};

using OpenedDevice = Result<std::shared_ptr<Device>>;

/// Each device's folder defines one, and backends.cpp lists them.
struct Backend {
  std::string_view name;  ///< Lower case.
  /// An ordinal past the machine's last is kNotFound. It may throw std::bad_alloc.
  OpenedDevice (*open)(const DeviceChoice&);
  bool has_ordinals = false;  ///< The machine has some number of them, rather than one.
  bool has_pinned = false;    ///< Otherwise MemoryType::kPinnedHost is never asked for.
  bool has_unified = false;   ///< The same for MemoryType::kUnified.
  bool is_made_up = false;    ///< Each opening makes a new device, under any ordinal.
};

std::span<const Backend* const> backends() noexcept;

template <typename Derived>
OpenedDevice as_device(Result<std::shared_ptr<Derived>> device) {
  if (!device) return device.error();
  return *std::move(device);
}

}  // namespace snugfit::detail
