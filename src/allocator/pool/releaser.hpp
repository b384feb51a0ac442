#pragma once

#include <chrono>
#include <memory>
#include <thread>

#include "allocator/pool/pool_state.hpp"
#include "allocator/pool/signal.hpp"

namespace snugfit::detail {

/// Runs the release policy on a thread of its own.
///
/// Each period it parks the idle memory above the threshold: still mapped, but out of the warm
/// path's sight. A request that needs it takes it back with no driver call, so what is still parked
/// a period later was truly unused, and goes.
class Releaser {
 public:
  Releaser(PoolState& pool, const ReleasePolicy& policy);
  ~Releaser() { stop(); }

  /// Starts the thread if there is a policy and no thread. Needs the pool's mutex.
  Status start();
  void stop() noexcept;
  void forget_thread_in_child() noexcept;

 private:
  void run() noexcept;
  Status tick();

  PoolState& pool_;
  const ReleasePolicy policy_;
  std::chrono::milliseconds period_;
  std::size_t held_after_release_ = Shard::kNever;
  int ticks_since_release_ = 0;
  Signal stop_;
  std::thread thread_;
};

}  // namespace snugfit::detail
