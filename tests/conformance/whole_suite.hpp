#pragma once

#include "conformance/allocator/suite.hpp"

namespace snugfit::test {

/// Registers all that a device must pass: the device and allocator conformance
/// checks, and with both the pool and the direct allocator, random programs and every trace.
bool register_whole_suite(const ConformanceDevice& device);

}  // namespace snugfit::test
