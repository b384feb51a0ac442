#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <cstddef>
#include <cstdint>
#include <functional>

#include "snugfit/bytes.hpp"
#include "torch_backing.hpp"

namespace snugfit::hooks {

/// What torch.cuda.memory_stats reports for one GPU. Allocated figures are PyTorch's own; reserved
/// ones are the whole pool's. Resetting them leaves the pool's own peaks alone. The caller does the
/// locking.
class Statistics {
 public:
  using DeviceStats = c10::CachingDeviceAllocator::DeviceStats;
  using Stat = c10::CachingAllocator::Stat;
  using Change = void (Stat::*)(std::size_t);

  struct Totals {
    std::size_t allocated_bytes;
    std::size_t reserved_bytes;
  };

  Statistics() { stats_.max_split_size = -1; }  // No bound.

  static std::size_t granted(std::size_t bytes) noexcept {
    return (bytes + kMinAlignment - 1) / kMinAlignment * kMinAlignment;
  }
  static bool is_small(std::size_t bytes) noexcept { return bytes <= kMiB; }

  void count_block(Change change, std::size_t bytes) {
    for (const std::size_t kind : {kAll, is_small(bytes) ? kSmall : kLarge}) {
      std::invoke(change, stats_.allocation[kind], 1);
      std::invoke(change, stats_.active[kind], 1);
      std::invoke(change, stats_.allocated_bytes[kind], granted(bytes));
      std::invoke(change, stats_.active_bytes[kind], granted(bytes));
      std::invoke(change, stats_.requested_bytes[kind], bytes);
    }
  }

  void count_memory(Change change, const Backing::Memory& memory) {
    for (const std::size_t kind : {kAll, memory.is_small ? kSmall : kLarge}) {
      std::invoke(change, stats_.segment[kind], 1);
      std::invoke(change, stats_.reserved_bytes[kind], memory.bytes);
      if (memory.pool == c10::MempoolId_t()) continue;
      with_private_pools(stats_, [&](auto& pools) {
        std::invoke(change, pools[memory.pool][kind], memory.bytes);
      });
    }
    ++(change == &Stat::increase ? stats_.num_device_alloc : stats_.num_device_free);
  }

  void set_edge_bytes(Backing::Memory& memory, std::size_t edge_bytes) {
    const std::size_t before = memory.split_bytes();
    memory.edge_bytes = edge_bytes;
    const std::size_t after = memory.split_bytes();
    const Change change = after > before ? &Stat::increase : &Stat::decrease;
    for (const std::size_t kind : {kAll, memory.is_small ? kSmall : kLarge}) {
      std::invoke(change, stats_.inactive_split_bytes[kind],
                  std::max(before, after) - std::min(before, after));
      if ((before == 0) != (after == 0)) std::invoke(change, stats_.inactive_split[kind], 1);
    }
  }

  /// PyTorch's allocator has always tried again by the time that it fails.
  void count_refusal() noexcept {
    ++stats_.num_ooms;
    ++stats_.num_alloc_retries;
  }
  void count_synchronization() noexcept { ++stats_.num_sync_all_streams; }
  /// A request waits for the whole device where PyTorch's allocator would flush its cache and
  /// retry.
  void count_host_waits(std::uint64_t so_far) noexcept {
    if (so_far <= host_waits_) return;
    const auto more = static_cast<std::int64_t>(so_far - std::exchange(host_waits_, so_far));
    stats_.num_alloc_retries += more;
    stats_.num_sync_all_streams += more;
  }

  const DeviceStats& read() const noexcept { return stats_; }
  Totals totals() const noexcept {
    return {static_cast<std::size_t>(stats_.allocated_bytes[kAll].current),
            static_cast<std::size_t>(stats_.reserved_bytes[kAll].current)};
  }

  void reset_peaks() { for_each_stat(&Stat::reset_peak); }

  void reset_accumulated() {
    for_each_stat(&Stat::reset_accumulated);
    stats_.num_ooms = stats_.num_alloc_retries = stats_.num_sync_all_streams = 0;
    stats_.num_device_alloc = stats_.num_device_free = 0;
  }

 private:
  using StatType = c10::CachingAllocator::StatType;

  static constexpr auto kAll = static_cast<std::size_t>(StatType::AGGREGATE);
  static constexpr auto kSmall = static_cast<std::size_t>(StatType::SMALL_POOL);
  static constexpr auto kLarge = static_cast<std::size_t>(StatType::LARGE_POOL);

  /// Releases before 2.13 have no such figures.
  template <typename Stats, typename Body>
  static void with_private_pools([[maybe_unused]] Stats& stats, [[maybe_unused]] Body body) {
    if constexpr (requires { stats.reserved_bytes_by_private_pools; })
      body(stats.reserved_bytes_by_private_pools);
  }

  void for_each_stat(void (Stat::*reset)()) {
    const auto reset_all = [reset](auto& stats) {
      for (Stat& stat : stats) std::invoke(reset, stat);
    };
    for (auto* stats :
         {&stats_.allocation, &stats_.active, &stats_.allocated_bytes, &stats_.active_bytes,
          &stats_.requested_bytes, &stats_.segment, &stats_.reserved_bytes, &stats_.inactive_split,
          &stats_.inactive_split_bytes})
      reset_all(*stats);
    with_private_pools(stats_, [&](auto& pools) {
      for (auto& pool : pools) reset_all(pool.second);
    });
  }

  DeviceStats stats_;
  std::uint64_t host_waits_ = 0;
};

}  // namespace snugfit::hooks
