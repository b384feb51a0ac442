#pragma once

#include <string>

#include "snugfit/device.hpp"
#include "trace/file/descriptor.hpp"

namespace snugfit::detail {

/// Fills in the placeholders of `pattern`, and opens an empty file that no other recorder writes.
Result<Descriptor> claim_recording_file(const std::string& pattern, const DeviceInfo& device);

/// Lets other recorders have the file, and closes it.
Status release_recording_file(Descriptor& file);

}  // namespace snugfit::detail
