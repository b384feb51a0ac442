#pragma once

#include <functional>

#include "allocator/pool/pool_state.hpp"

namespace snugfit::detail {

struct QueuedWork {
  Waits waits;  ///< Without the graphs, which nobody can wait for.
  /// False if a live block's stream is out of the device's reach.
  bool is_complete = true;
};

/// All that may be queued on the blocks of some arenas, live or freed. Needs the pool's mutex.
QueuedWork work_in(const PoolState& pool, const std::function<bool(const Arena&)>& wanted);

}  // namespace snugfit::detail
