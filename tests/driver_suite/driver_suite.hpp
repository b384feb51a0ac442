#pragma once

#include "allocator_conformance/suite.hpp"

namespace snugfit::test {

/// Registers all that a device with real memory must pass: the device and allocator conformance
/// checks, and with both the pool and the direct allocator, random programs and every trace.
bool register_driver_suite(const ConformanceDevice& device);

}  // namespace snugfit::test
