#pragma once

#include "device/callback_list.hpp"
#include "snugfit/pressure.hpp"

namespace snugfit {
class Allocator;
class Budget;
}  // namespace snugfit

// Who can be asked when a device, or a budget on it, runs short.
namespace snugfit::detail {

/// What an allocator is asked for, and on whose behalf.
struct Demand {
  std::size_t bytes = 0;
  const Allocator* requester = nullptr;
  bool may_block = true;
  /// Null if the device is what ran short. Otherwise only this budget's users can help.
  const Budget* spent_budget = nullptr;
  /// Whatever is still missing afterwards costs a cache its entries.
  bool precedes_eviction = false;
};

/// An allocator's counts, which take constant time to read.
struct Usage {
  std::size_t live_blocks = 0;
  std::size_t live_bytes = 0;  ///< Without those that sleep.
  std::size_t held_bytes = 0;
  std::uint64_t frees = 0;
  /// What live blocks hold beyond their bytes, where a shrink leaves it to them.
  std::size_t padding_bytes = 0;
};

/// Memory that an allocator holds, and could put anywhere.
struct IdleBytes {
  std::size_t finished = 0;
  std::size_t pending = 0;  ///< After a wait for queued work.
  bool is_frozen = false;   ///< A capture is on, so that nothing can move, now or once it is freed.
};

/// An allocator's idle memory. A wrapper counts only the pending blocks that it holds back.
struct Offer {
  std::function<void(const Demand&)> give_back;
  std::function<Usage()> usage = [] { return Usage(); };
  /// It may stop counting at `enough`.
  std::function<IdleBytes(std::size_t enough)> idle = [](std::size_t) { return IdleBytes(); };
  const Allocator* owner = nullptr;
  std::uint64_t owner_id = 0;  ///< Unlike the address, never a later allocator's.
};

/// A program's callback.
struct Cache {
  CacheCallback evict;
  std::uint64_t owner_id = 0;  ///< Of the allocator whose blocks it holds; 0 if it has not said.

  void ask(const Pressure& pressure) const {
    try {
      if (evict) evict(pressure);
    } catch (const std::exception&) {
      // Another library's failure to free is no reason to spare the remaining callbacks.
    }
  }
};

struct PressureListeners {
  /// While one lives, its thread asks nobody again: a callback that allocates starts no new round.
  class Round {
   public:
    Round() noexcept : is_nested_(std::exchange(is_on, true)) {}
    Round(const Round&) = delete;
    Round& operator=(const Round&) = delete;
    ~Round() { is_on = is_nested_; }
    bool is_nested() const noexcept { return is_nested_; }

   private:
    static inline thread_local bool is_on = false;
    const bool is_nested_;
  };

  CallbackList<Offer> offers;
  CallbackList<Cache> caches;
};

}  // namespace snugfit::detail
