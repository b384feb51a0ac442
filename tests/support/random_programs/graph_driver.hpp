#pragma once

#include <memory>

#include "snugfit/simulated_device.hpp"
#include "support/random_programs/expect.hpp"

namespace snugfit::test {

/// The driver's own calls around a capture, of which the allocator hears nothing.
class GraphDriver {
 public:
  virtual ~GraphDriver() = default;

  virtual void begin(NativeStream stream) = 0;
  /// The graph dies with the result.
  virtual std::shared_ptr<void> end(NativeStream stream) = 0;
};

class SimulatedGraphDriver final : public GraphDriver {
 public:
  explicit SimulatedGraphDriver(SimulatedDevice& device) : device_(device) {}

  void begin(NativeStream stream) override { must(device_.set_capturing(stream, true)); }
  std::shared_ptr<void> end(NativeStream stream) override {
    std::shared_ptr<void> graph = must(device_.hold_graph(stream));
    must(device_.set_capturing(stream, false));
    return graph;
  }

 private:
  SimulatedDevice& device_;
};

}  // namespace snugfit::test
