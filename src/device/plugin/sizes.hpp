#pragma once

#include "device/plugin/connection.hpp"
#include "snugfit/device.hpp"

namespace snugfit::detail {

/// Fills in the page size, the alignments and the largest allocation that the plug-in states for
/// its own memory, or says which of them cannot be right.
Status read_plugin_sizes(const PluginConnection& plugin, DeviceInfo& info);

}  // namespace snugfit::detail
