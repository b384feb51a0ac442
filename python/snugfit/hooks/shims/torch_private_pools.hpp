#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "snugfit/bfc_allocator.hpp"
#include "torch_errors.hpp"

namespace snugfit::hooks {

using c10::MempoolId_t;

/// PyTorch's private pools on one GPU, those of CUDA graphs and torch.cuda.MemPool, each kept as a
/// group of the snugfit pool. The caller does the locking.
class PrivatePools {
 public:
  using Filter = std::function<bool(cudaStream_t)>;

  explicit PrivatePools(std::shared_ptr<BfcAllocator> pool) : pool_(std::move(pool)) {}

  void retain(MempoolId_t id) {
    if (!pool_) unsupported("CUDA graphs on the direct allocator", "use allocator=pool");
    auto found = pools_.find(id);
    if (found == pools_.end()) found = pools_.emplace(id, checked(pool_->create_group())).first;
    ++found->second.uses;
  }

  void release(MempoolId_t id) {
    TORCH_CHECK(use_count(id) > 0, "snugfit: releasing a private pool that is not in use");
    --pools_.at(id).uses;
  }

  int use_count(MempoolId_t id) const {
    const auto found = pools_.find(id);
    return found == pools_.end() ? 0 : found->second.uses;
  }

  Group group_of(MempoolId_t id) const {
    if (id == MempoolId_t()) return {};
    const auto found = pools_.find(id);
    TORCH_CHECK(found != pools_.end(), "snugfit: the private pool has been released");
    return found->second.group;
  }

  MempoolId_t id_of(Group group) const {
    for (const auto& [id, pool] : pools_) {
      if (pool.group == group) return id;
    }
    return {};
  }

  /// The pools that nobody uses. Their last replay may still be running.
  std::vector<MempoolId_t> unused() const {
    std::vector<MempoolId_t> ids;
    for (const auto& [id, pool] : pools_) {
      if (pool.uses == 0) ids.push_back(id);
    }
    return ids;
  }

  /// Forgets those of them that are still unused, and returns their groups.
  std::vector<Group> forget(const std::vector<MempoolId_t>& ids) {
    std::vector<Group> groups;
    for (const MempoolId_t& id : ids) {
      const auto found = pools_.find(id);
      if (found == pools_.end() || found->second.uses > 0) continue;
      groups.push_back(found->second.group);
      pools_.erase(found);
    }
    return groups;
  }

  /// Sends the requests that `filter` accepts to a pool, which is retained.
  void begin_route(MempoolId_t id, Filter filter, const StreamRef& current) {
    // PyTorch calls this before a capture and for plain routing alike. Only a capture's filter
    // turns down the caller's own stream, which has yet to start capturing.
    const bool accepts = filter(handle_of(current));
    const bool capture = !accepts || is_capturing(current);
    if (accepts && capture && route(current) != MempoolId_t()) {
      unsupported("use_mem_pool inside a graph capture", "pass the pool to torch.cuda.graph");
    }
    routes_.reserve(routes_.size() + 1);
    retain(id);
    Route added{id, std::move(filter), capture, {}};
    try {
      if (capture) announce(added, current);
    } catch (...) {
      release(id);
      throw;
    }
    routes_.insert(routes_.begin(), std::move(added));
  }

  void end_route(MempoolId_t id) {
    const auto found = std::find_if(routes_.begin(), routes_.end(),
                                    [id](const Route& route) { return route.id == id; });
    TORCH_CHECK(found != routes_.end(), "snugfit: no allocations are going to this private pool");
    const bool capture = found->capture;
    routes_.erase(found);
    if (capture) check(pool_->end_capture(group_of(id)));
  }

  /// The pool that the stream's requests go to, or the default id. PyTorch does not say when a
  /// side stream joins a capture, so this is also where the pool hears of it.
  MempoolId_t route(const StreamRef& stream) {
    for (Route& route : routes_) {
      if (!route.filter(handle_of(stream))) continue;
      if (route.capture) announce(route, stream);
      return route.id;
    }
    return {};
  }

 private:
  struct Pool {
    explicit Pool(Group group) : group(group) {}
    Group group;
    int uses = 0;
  };

  struct Route {
    MempoolId_t id;
    Filter filter;
    bool capture;
    std::vector<StreamRef> announced;
  };

  static cudaStream_t handle_of(const StreamRef& stream) {
    return static_cast<cudaStream_t>(stream.native());
  }

  static bool is_capturing(const StreamRef& stream) {
    cudaStreamCaptureStatus status{};
    C10_CUDA_CHECK(cudaStreamIsCapturing(handle_of(stream), &status));
    return status != cudaStreamCaptureStatusNone;
  }

  void announce(Route& route, const StreamRef& stream) {
    if (std::count(route.announced.begin(), route.announced.end(), stream) > 0) return;
    route.announced.reserve(route.announced.size() + 1);
    check(pool_->begin_capture(group_of(route.id), stream));
    route.announced.push_back(stream);
  }

  std::shared_ptr<BfcAllocator> pool_;
  std::map<MempoolId_t, Pool> pools_;
  std::vector<Route> routes_;  // Newest first.
};

}  // namespace snugfit::hooks
