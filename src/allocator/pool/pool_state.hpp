#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "allocator/pool/address_space.hpp"
#include "allocator/pool/shard.hpp"
#include "allocator/pool/supply.hpp"
#include "allocator/stream_tracker.hpp"
#include "snugfit/bfc_allocator.hpp"

namespace snugfit::detail {

inline constexpr unsigned kMostShards = 16;

struct GroupState {
  Group id{};
  ArenaSet arenas;
  /// The streams that are capturing into it.
  std::vector<std::shared_ptr<Timeline>> capturing;
  /// Each shard's last block id when the capture began.
  std::array<std::uint64_t, kMostShards> last_older_ids{};
};

/// What the parts of the pool share. `mutex` serialises everything that calls the driver for
/// memory; a shard's lock is taken inside it, and is never held across a driver call.
struct PoolState {
  PoolState(const std::shared_ptr<Device>& device, std::shared_ptr<Budget> budget,
            Captures detection)
      : streams(device, detection,
                [this](const Timeline& timeline) {
                  const std::lock_guard lock(main.lock);
                  return capture_of(&timeline) != nullptr;
                }),
        supply(device, std::move(budget)) {}

  /// A capture forbids unmapping and freeing. It may ask the driver.
  bool may_give_back() const noexcept { return !streams.is_any_capture_on(); }
  /// The group that the stream is capturing into, or null. Any one of the pool's locks is enough.
  GroupState* capture_of(const Timeline* timeline) const noexcept {
    for (GroupState* group : captures) {
      for (const auto& capturing : group->capturing) {
        if (capturing.get() == timeline) return group;
      }
    }
    return nullptr;
  }
  bool is_paged() const noexcept { return page_bytes != 0; }
  Shard& shard(unsigned index) const noexcept { return *shards[index]; }

  template <typename Visit>
  void for_each_shard(Visit&& visit) const {
    for (unsigned index = 0; index < shard_count; ++index) visit(shard(index));
  }
  /// Holds each arena's shard lock while it visits.
  template <typename Visit>
  void for_each_arena(Visit&& visit) const {
    for_each_shard([&](Shard& each) {
      const std::lock_guard lock(each.lock);
      for (const auto& arena : each.arenas) visit(*arena);
    });
  }

  Shard main{0};
  std::array<Shard*, kMostShards> shards{&main};
  std::atomic<unsigned> shard_count{1};
  std::vector<std::unique_ptr<Shard>> extra_shards;
  AddressSpace addresses;
  StreamTracker streams;

  // Fixed once the pool is made.
  std::size_t page_bytes = 0;  ///< The smallest handle; 0 with regions.
  std::size_t largest_handle_bytes = 0;
  std::size_t largest_small_block = 0;

  mutable std::mutex mutex;
  Supply supply;
  /// How many idle bytes one block may pin in the handle at its end. See handle_policy.hpp.
  std::atomic<std::size_t> overhang_allowance{0};
  std::size_t highest_demand = 0;
  bool has_moved_pages = false;
  bool tight = false;
  /// What the pool held when the driver last refused it more.
  std::optional<std::size_t> refused_at;
  std::size_t lanes_at_last_sweep = 0;
  std::size_t released_arenas = 0;

  /// Changed under both `mutex` and every shard's lock, so any of them is enough to read it.
  std::map<Group, GroupState> groups;
  std::vector<GroupState*> captures;
  std::uint32_t watchers = 0;               ///< Each shard has a copy.
  mutable std::size_t peak_live_bytes = 0;  ///< Under every shard's lock.

  std::atomic<std::uint64_t> host_waits{0};
  std::atomic<std::uint64_t> failure_count{0};
};

/// Holds every shard's lock. No shard is added meanwhile, as that takes the first one's.
class AllShardsLock {
 public:
  explicit AllShardsLock(const PoolState& pool) noexcept : pool_(pool) {
    pool_.for_each_shard([](Shard& shard) { shard.lock.lock(); });
  }
  AllShardsLock(const AllShardsLock&) = delete;
  AllShardsLock& operator=(const AllShardsLock&) = delete;
  ~AllShardsLock() {
    for (unsigned index = pool_.shard_count; index-- > 0;) pool_.shard(index).lock.unlock();
  }

 private:
  const PoolState& pool_;
};

/// At one moment.
inline std::size_t live_bytes(const PoolState& pool) noexcept {
  const AllShardsLock lock(pool);
  std::size_t live = 0;
  pool.for_each_shard([&](const Shard& shard) { live += shard.live_bytes; });
  return live;
}

inline std::uint64_t count_allocations(const PoolState& pool) noexcept {
  const AllShardsLock lock(pool);
  std::uint64_t count = 0;
  pool.for_each_shard([&](const Shard& shard) { count += shard.last_id - shard.first_id; });
  return count;
}

/// Needs every shard's lock.
inline void set_watchers(PoolState& pool, std::uint32_t watchers) noexcept {
  pool.watchers = watchers;
  pool.for_each_shard([&](Shard& shard) { shard.watchers = watchers; });
}

/// What stands between a request and its memory. With no field set, it is the limit.
struct Obstacle {
  /// The request can go on once this has finished.
  PendingWork wait{};
  bool driver_refused = false;
  bool no_addresses = false;
};

/// One try at getting memory: nothing if it worked.
using Attempt = Result<std::optional<Obstacle>>;

}  // namespace snugfit::detail
