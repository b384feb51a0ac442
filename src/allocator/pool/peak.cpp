#include "allocator/pool/peak.hpp"

#include <algorithm>

namespace snugfit::detail {
namespace {

void share_out_peak(PoolState& pool) noexcept {
  std::size_t live = 0;
  pool.for_each_shard([&](const Shard& shard) { live += shard.live_bytes; });
  pool.peak_live_bytes = std::max(pool.peak_live_bytes, live);
  const std::size_t room = (pool.peak_live_bytes - live) / pool.shard_count;
  pool.for_each_shard([&](Shard& shard) { shard.share_of_peak = shard.live_bytes + room; });
}

}  // namespace

void update_peak(PoolState& pool) noexcept {
  const AllShardsLock lock(pool);
  share_out_peak(pool);
}

void update_peak_for(PoolState& pool, Shard& shard) noexcept {
  std::unique_lock lock(shard.lock);
  if (shard.live_bytes <= shard.share_of_peak) return;
  lock.unlock();
  update_peak(pool);
}

void reset_peak(PoolState& pool) noexcept {
  pool.peak_live_bytes = 0;
  share_out_peak(pool);
}

}  // namespace snugfit::detail
