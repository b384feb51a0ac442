#pragma once

#include <chrono>
#include <thread>

#include "allocator/pool/engine/engine.hpp"
#include "allocator/pool/policy/release_pace.hpp"
#include "allocator/signal.hpp"

namespace snugfit::detail {

/// Runs the release policy on a thread of its own.
///
/// Each period it parks the idle memory above the threshold: still mapped, but out of the warm
/// path's sight. A request that needs it takes it back with no driver call, so what is still parked
/// a period later was truly unused, and goes.
class Releaser {
 public:
  Releaser(Guarded<Engine>& engine, const Shards& shards, const PoolOptions& options,
           const DeviceInfo& device);
  ~Releaser() { stop(); }

  /// Nobody asked for the policy: it is the host's own.
  bool is_automatic() const noexcept { return automatic_; }
  /// Starts the thread if there is a policy and no thread. Needs the engine's lock.
  Status start();
  void stop() noexcept;
  bool was_lost_to_fork() const noexcept { return lost_to_fork_; }
  void forget_thread_in_child() noexcept;

 private:
  void run() noexcept;
  Status tick(Engine& engine);

  Guarded<Engine>& engine_;
  const Shards& shards_;
  const ReleasePolicy policy_;
  bool automatic_;
  std::atomic<bool> lost_to_fork_{false};
  const std::chrono::milliseconds tick_;
  ReleasePace pace_;
  std::uint64_t allocations_ = 0;
  Signal stop_;
  std::thread thread_;
};

}  // namespace snugfit::detail
