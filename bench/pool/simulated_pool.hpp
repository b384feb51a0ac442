#pragma once

#include <memory>
#include <string>

#include "harness/check.hpp"
#include "harness/contender.hpp"
#include "snugfit/bfc_allocator.hpp"
#include "snugfit/simulated_device.hpp"

namespace snugfit::bench {

inline StreamRef name_in_mode(const std::string& mode, const Stream& stream) {
  return mode == "bare" ? StreamRef::bare(stream.native()) : stream;
}

/// A pool with default options, but for its limit and views, on a simulated device of that size.
struct SimulatedPool {
  explicit SimulatedPool(std::size_t limit_bytes, bool views = true)
      : device(check(SimulatedDevice::create({.capacity_bytes = limit_bytes}))),
        allocator(check(
            BfcAllocator::create(device, {.limit = {.bytes = limit_bytes}, .views = views}))) {}

  DriverUse driver_use() const {
    const Calls event_calls =
        Calls::kRecordEvent | Calls::kQueryEvent | Calls::kWaitEvent | Calls::kQueryStream;
    return {.peak_held_bytes = device->usage().peak_physical_bytes,
            .memory_calls = device->calls(Calls::kMemory),
            .event_calls = device->calls(event_calls),
            .host_waits = device->calls(Calls::kHostWaits)};
  }

  std::shared_ptr<SimulatedDevice> device;
  std::shared_ptr<BfcAllocator> allocator;
};

}  // namespace snugfit::bench
