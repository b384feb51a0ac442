#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <new>
#include <unordered_map>

#include "snugfit/config.hpp"

namespace snugfit::hooks {

/// What torch.cuda.memory_stats reports for one GPU. Allocated figures are PyTorch's own; reserved
/// ones are the whole pool's. Resetting them leaves the pool's own peaks alone.
class Statistics {
 public:
  using DeviceStats = c10::CachingDeviceAllocator::DeviceStats;
  using Stat = c10::CachingAllocator::Stat;

  struct Totals {
    std::size_t allocated_bytes;
    std::size_t reserved_bytes;
  };

  explicit Statistics(const AllocatorStack& stack) {
    stats_.max_split_size = -1;  // No bound.
    const Snapshot earlier = stack.top->snapshot().value();
    for (const RegionInfo& region : earlier.regions) {
      if (region.handle) homes_.emplace(*region.handle, region.address);
      count_region(&Stat::increase, region.bytes);
    }
    regions_ = stack.top->device()->observe(region_counter());
  }

  static std::size_t granted(std::size_t bytes) noexcept {
    return (bytes + kMinAlignment - 1) / kMinAlignment * kMinAlignment;
  }

  Totals allocated(std::size_t bytes) { return count_block(&Stat::increase, bytes); }
  Totals freed(std::size_t bytes) { return count_block(&Stat::decrease, bytes); }

  Totals refused() {
    const std::lock_guard lock(mutex_);
    ++stats_.num_ooms;
    return totals();
  }

  DeviceStats read() {
    const std::lock_guard lock(mutex_);
    return stats_;
  }

  void reset_peaks() {
    const std::lock_guard lock(mutex_);
    for_each_stat(&Stat::reset_peak);
  }

  void reset_accumulated() {
    const std::lock_guard lock(mutex_);
    for_each_stat(&Stat::reset_accumulated);
    stats_.num_ooms = stats_.num_device_alloc = stats_.num_device_free = 0;
  }

 private:
  using Change = void (Stat::*)(std::size_t);
  using StatType = c10::CachingAllocator::StatType;

  static constexpr auto kAll = static_cast<std::size_t>(StatType::AGGREGATE);
  static constexpr auto kSmall = static_cast<std::size_t>(StatType::SMALL_POOL);
  static constexpr auto kLarge = static_cast<std::size_t>(StatType::LARGE_POOL);

  Totals count_block(Change change, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    for (const std::size_t kind : {kAll, bytes <= kMiB ? kSmall : kLarge}) {
      std::invoke(change, stats_.allocation[kind], 1);
      std::invoke(change, stats_.active[kind], 1);
      std::invoke(change, stats_.allocated_bytes[kind], granted(bytes));
      std::invoke(change, stats_.active_bytes[kind], granted(bytes));
      std::invoke(change, stats_.requested_bytes[kind], bytes);
    }
    return totals();
  }

  /// Only a handle's mapping at home counts: one in a view shows the same bytes again.
  RegionObserver region_counter() {
    const auto counting = [this](Change change) {
      return [this, change](void*, std::size_t bytes) {
        const std::lock_guard lock(mutex_);
        count_region(change, bytes);
      };
    };
    RegionObserver observer{counting(&Stat::increase), counting(&Stat::decrease)};
    observer.mapped = [this](void* address, PhysicalHandle handle) {
      const std::lock_guard lock(mutex_);
      try {
        if (!homes_.emplace(handle.value, address).second) return;
      } catch (const std::bad_alloc&) {
        return;  // An observer may not throw, so the figures go without this handle.
      }
      count_region(&Stat::increase, handle.bytes);
    };
    observer.unmapping = [this](void* address, PhysicalHandle handle) {
      const std::lock_guard lock(mutex_);
      const auto home = homes_.find(handle.value);
      if (home == homes_.end() || home->second != address) return;
      homes_.erase(home);
      count_region(&Stat::decrease, handle.bytes);
    };
    return observer;
  }

  /// Needs the lock.
  void count_region(Change change, std::size_t bytes) {
    for (const std::size_t kind : {kAll, kLarge}) {
      std::invoke(change, stats_.segment[kind], 1);
      std::invoke(change, stats_.reserved_bytes[kind], bytes);
    }
    ++(change == &Stat::increase ? stats_.num_device_alloc : stats_.num_device_free);
  }

  Totals totals() const {
    return {static_cast<std::size_t>(stats_.allocated_bytes[kAll].current),
            static_cast<std::size_t>(stats_.reserved_bytes[kAll].current)};
  }

  void for_each_stat(void (Stat::*reset)()) {
    for (auto* stats :
         {&stats_.allocation, &stats_.active, &stats_.allocated_bytes, &stats_.active_bytes,
          &stats_.requested_bytes, &stats_.segment, &stats_.reserved_bytes}) {
      for (Stat& stat : *stats) std::invoke(reset, stat);
    }
  }

  std::mutex mutex_;  // Taken under the pool's locks, so nothing is called under it.
  DeviceStats stats_;
  std::unordered_map<std::uint64_t, void*> homes_;  // By handle.
  Subscription regions_;
};

}  // namespace snugfit::hooks
