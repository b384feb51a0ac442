#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "snugfit/host_device.hpp"
#include "snugfit/simulated_device.hpp"
#include "snugfit/stream.hpp"
#include "support/results.hpp"

namespace snugfit::test {

/// The page of the host, and by default of the simulated device.
inline constexpr std::size_t kPage = 2 * kMiB;

/// What SimulatedDevice::violations() should be.
inline const std::vector<std::string> kNoViolations;

inline void* advanced(const void* address, std::size_t bytes) {
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) + bytes);
}

/// A one-time signal between threads.
class Gate {
 public:
  void open() const {
    *open_ = 1;
    open_->notify_all();
  }
  void wait() const { open_->wait(0); }

 private:
  std::shared_ptr<std::atomic<int>> open_ = std::make_shared<std::atomic<int>>(0);
};

/// Holds up a host stream until it is resumed or destroyed.
class Stall {
 public:
  Stall(HostDevice& device, NativeStream stream) {
    must(device.enqueue(stream, [gate = gate_] { gate.wait(); }));
  }
  Stall(const Stall&) = delete;
  Stall& operator=(const Stall&) = delete;
  ~Stall() { resume(); }

  void resume() const { gate_.open(); }

 private:
  Gate gate_;
};

}  // namespace snugfit::test
