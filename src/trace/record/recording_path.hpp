#pragma once

#include <string>

#include "core/descriptor.hpp"
#include "snugfit/device.hpp"

namespace snugfit::detail {

/// Fills in the placeholders of `pattern`, and opens an empty file that no other recorder writes.
/// Only the trace of a job that has ended is replaced. A running job's makes it take another name,
/// and a file that snugfit did not write is an error.
Result<Descriptor> claim_recording_file(const std::string& pattern, const DeviceInfo& device);

/// Finds what claim_recording_file would refuse in `pattern`, and changes no file.
Status check_recording_path(const std::string& pattern, const DeviceInfo& device);

/// The rows that a claimed file must start with, which tell other recorders whose it is.
void append_recording_opening(std::string& text);

/// Lets other recorders have the file, and closes it.
Status release_recording_file(Descriptor& file);

}  // namespace snugfit::detail
