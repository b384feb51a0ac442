#pragma once

#include <memory>
#include <vector>

#include "core/fork.hpp"
#include "device/cuda/context.hpp"
#include "snugfit/device.hpp"

namespace snugfit::detail::cuda {

/// Follows the graphs that a context's streams are found capturing, and adds no node to them.
///
/// A graph holds a user object, whose end is the graph's. The caller's stream may be gone before
/// anyone asks whether the capture is still on, so a stream of our own joins it as a witness.
class GraphWatch {
 public:
  explicit GraphWatch(const Context& context) noexcept : context_(context) {}
  GraphWatch(const GraphWatch&) = delete;
  GraphWatch& operator=(const GraphWatch&) = delete;
  ~GraphWatch();

  /// The graph of a stream that is capturing; null if its capture has been invalidated.
  Result<std::shared_ptr<CapturedGraph>> graph_on(CUstream stream);

 private:
  class Graph;
  struct Witness {
    CUstream stream = nullptr;
    cuuint64_t capture_id = 0;
    std::shared_ptr<Graph> graph;
  };

  Witness& idle_witness(const Driver& cu);

  const Context& context_;
  std::vector<Witness> witnesses_;
  ForkSafeMutex mutex_{LockRank::kDevice};
};

}  // namespace snugfit::detail::cuda
