#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "torch_private_pools.hpp"

namespace snugfit::hooks {

/// Which private pool each request on one GPU goes to. PyTorch starts and ends a capture by the
/// same calls, so this is also where the snugfit pool hears of captures. The caller does the
/// locking.
class Routes {
 public:
  using Filter = std::function<bool(cudaStream_t)>;

  Routes(std::shared_ptr<BfcAllocator> pool, PrivatePools& pools)
      : pool_(std::move(pool)), pools_(pools) {}

  /// Sends the requests that `filter` accepts to a pool, which is retained.
  void begin(MempoolId_t id, Filter filter, const StreamRef& current) {
    end_finished_captures();
    // Only a capture's filter turns down the caller's own stream, which has yet to start capturing.
    const bool is_on = is_capturing(current);
    const bool starts_a_capture = is_on ? captures_.empty() : !filter(handle_of(current));
    routes_.reserve(routes_.size() + 1);
    captures_.reserve(captures_.size() + 1);
    pools_.retain(id);
    try {
      if (starts_a_capture) start_capture(id, current);
    } catch (...) {
      pools_.release(id);
      throw;
    }
    if (const auto resumed = capture_into(id); resumed != captures_.end())
      resumed->paused_on.reset();
    routes_.insert(routes_.begin(), {id, std::move(filter)});
  }

  /// `current` is the caller's stream, if that is one that is never destroyed.
  void end(MempoolId_t id, const std::optional<StreamRef>& current) {
    const auto found = std::ranges::find(routes_, id, &Route::id);
    TORCH_CHECK(found != routes_.end(), "snugfit: no allocations are going to this private pool");
    routes_.erase(found);
    const auto capture = capture_into(id);
    if (capture == captures_.end() || std::ranges::count(routes_, id, &Route::id) > 0) return;
    // vLLM and SGLang leave a graph's pool in the midst of its capture, and come back to it.
    if (current && capture->has(*current) && is_capturing(*current)) {
      capture->paused_on = current;
    } else {
      end_capture(capture);
    }
  }

  /// The pool that the stream's requests go to, or the default id. It sets `graph` to the pool of
  /// the stream's capture: PyTorch does not say when a side stream joins one.
  MempoolId_t route(const StreamRef& stream, MempoolId_t& graph) {
    end_finished_captures();
    const auto accepts = [&](const Route& route) { return route.filter(handle_of(stream)); };
    auto capture = std::ranges::find_if(captures_, [&](Capture& each) { return each.has(stream); });
    if (capture == captures_.end() && !captures_.empty() && is_capturing(stream)) {
      const auto joined = std::ranges::find_if(routes_, [&](const Route& route) {
        return capture_into(route.id) != captures_.end() && accepts(route);
      });
      capture = joined != routes_.end() ? capture_into(joined->id)
                                        : std::ranges::find_if(captures_, &Capture::is_paused);
      if (capture != captures_.end()) announce(*capture, stream);
    }
    graph = capture != captures_.end() ? capture->id : MempoolId_t();
    const auto route = std::ranges::find_if(routes_, accepts);
    return route != routes_.end() ? route->id : graph;
  }

  /// Those that were paused and never taken up again.
  void end_finished_captures() {
    for (std::size_t index = captures_.size(); index-- > 0;) {
      const std::optional<StreamRef> stream = captures_[index].paused_on;
      if (stream && !is_capturing(*stream))
        end_capture(captures_.begin() + static_cast<std::ptrdiff_t>(index));
    }
  }

 private:
  struct Route {
    MempoolId_t id;
    Filter filter;
  };

  struct Capture {
    bool has(const StreamRef& stream) const { return std::ranges::count(streams, stream) > 0; }
    bool is_paused() const { return paused_on.has_value(); }

    MempoolId_t id;
    std::vector<StreamRef> streams{};
    std::optional<StreamRef> paused_on{};
  };
  using Captures = std::vector<Capture>;

  static cudaStream_t handle_of(const StreamRef& stream) {
    return static_cast<cudaStream_t>(stream.native());
  }

  static bool is_capturing(const StreamRef& stream) {
    // The default stream cannot capture, and asking about it during a capture may be an error.
    if (handle_of(stream) == nullptr) return false;
    cudaStreamCaptureStatus status{};
    C10_CUDA_CHECK(cudaStreamIsCapturing(handle_of(stream), &status));
    return status != cudaStreamCaptureStatusNone;
  }

  Captures::iterator capture_into(MempoolId_t id) {
    return std::ranges::find(captures_, id, &Capture::id);
  }

  void start_capture(MempoolId_t id, const StreamRef& stream) {
    if (const auto known = capture_into(id); known != captures_.end())
      return announce(*known, stream);
    Capture capture{id};
    announce(capture, stream);
    captures_.push_back(std::move(capture));
  }

  void announce(Capture& capture, const StreamRef& stream) {
    const Group group = pools_.group_of(capture.id);
    capture.streams.reserve(capture.streams.size() + 1);
    check(pool_->begin_capture(group, stream));
    capture.streams.push_back(stream);
  }

  void end_capture(Captures::iterator capture) {
    const Group group = pools_.group_of(capture->id);
    captures_.erase(capture);
    check(pool_->end_capture(group));
  }

  std::shared_ptr<BfcAllocator> pool_;
  PrivatePools& pools_;
  std::vector<Route> routes_;  // Newest first.
  Captures captures_;
};

}  // namespace snugfit::hooks
