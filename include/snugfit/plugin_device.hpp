#pragma once

#include <memory>
#include <string>

#include "snugfit/device.hpp"

struct snugfit_plugin;

namespace snugfit {

/// For open_plugin_device.
struct PluginOptions {
  int ordinal = 0;
  /// The plug-in's pinned host memory, with the same streams, instead of its own memory.
  bool pinned_host = false;
};

/// Loads a shared library that implements snugfit/plugin.h, and never unloads it. A path without
/// a slash is looked up as dlopen() does.
Result<std::shared_ptr<Device>> open_plugin_device(const std::string& path,
                                                   const PluginOptions& options = {}) noexcept;

/// The same for a plug-in that is linked into the program. The table must outlive the device.
Result<std::shared_ptr<Device>> open_plugin_device(const snugfit_plugin& table,
                                                   const PluginOptions& options = {}) noexcept;

}  // namespace snugfit
