#pragma once

#include <deque>

#include "allocator/outcome.hpp"
#include "allocator/pool/books/shards.hpp"
#include "allocator/pool/memory/address_space.hpp"
#include "allocator/pool/memory/memory.hpp"
#include "allocator/pool/policy/donors.hpp"
#include "allocator/stream_tracker.hpp"
#include "device/pressure_listeners.hpp"

namespace snugfit::detail {

using Poll = bool (Timeline::*)(Stamp) noexcept;

/// True if it has all finished.
inline bool poll_each(Waits waits, Poll poll = &Timeline::poll) {
  merge_waits(waits);
  bool has_finished = true;
  for (const PendingWork& work : waits) has_finished &= (*work.timeline.*poll)(work.stamp);
  return has_finished;
}

/// The same for the work on an arena's free blocks, but for that of `except`.
inline bool poll_arena(Shard& shard, ArenaId arena, const Timeline* except, Depth depth,
                       Poll poll = &Timeline::poll_in_passing) {
  Waits waits;
  shard.with([&](Books& books) { books.arena(arena).add_work_to_poll(waits, except, depth); });
  const bool has_finished = poll_each(std::move(waits), poll);
  shard.change([&](Books& books) { books.arena(arena).settle(depth); });
  return has_finished;
}

/// Takes idle memory out of the arenas: for a request, for the device, or because its group ended.
/// During a capture, which unmapping would break, it takes none.
class Reclaimer {
 public:
  Reclaimer(Shards& shards, Memory& memory, AddressSpace& addresses, const StreamTracker& streams);

  bool may_give_back() const noexcept { return !streams_.is_any_capture_on(); }

  /// Makes spares of `bytes` of idle handles, or frees as much in regions, and gives nothing. Or
  /// it takes none, and says what is in the way. See Request for `defers`. `calls_off` is asked
  /// once enough finished memory is found; if it says so, nothing is taken or given.
  std::optional<Outcome> make_room(std::size_t bytes, Depth depth, bool defers,
                                   const std::function<bool()>& calls_off = {});
  /// Gives the device `bytes`, or all the finished memory there is. If that falls short, returns
  /// work after which there will be more.
  Result<Waits> give_back(std::size_t bytes, Depth depth);
  /// What make_room() could find. It may stop counting at `enough`.
  IdleBytes count_idle(std::size_t enough);
  /// Makes spares of up to `bytes` of the pages that growable blocks have left, if those are many.
  Status take_left_pages(std::size_t bytes);
  /// Gives back the reservations of freed growable blocks that have no memory left.
  Status drop_empty_spans(std::optional<Group> only = {});
  /// The same if there have come to be many, so that it costs each new one a constant.
  Status drop_empty_spans_in_passing(ArenaId arena);
  /// Parks the idle memory beyond `kept_bytes`, and gives back what was parked already.
  Status park_or_release(std::size_t kept_bytes);

  /// Drops views that are idle and whose work has finished, the least recently used first. Returns
  /// work after which more could go.
  Waits drop_views_until(const std::function<bool()>& is_enough, Depth depth = Depth::kBounded);
  /// It is idle, and nothing is queued on it.
  Status drop_view(Range slot);

  /// Takes all that is finished from one group, and removes the group if it is released and empty.
  /// Returns how many nodes that took reading.
  Result<std::size_t> empty_group(Group group);
  /// From now on collect_released() sees to the group.
  void add_released(Group group) { released_.push_front({group}); }
  Status collect_released(Depth depth);

  /// Learns all that can be learnt of every stream and graph without waiting.
  void poll_everything(Poll poll = &Timeline::poll);

 private:
  struct Released {
    Group group{};
    std::size_t turns_to_skip = 0;
  };

  Status drop_empty_views();
  std::vector<Idle> find_idle(std::size_t bytes, Depth depth);
  Status evict_finished(const std::vector<Idle>& idle, const Shares& shares);
  Waits work_on(const std::vector<Idle>& idle, const Shares& shares, bool defers);
  Status evict(const Idle& idle, Range part);
  Range last_part(const Idle& idle, std::size_t bytes) const noexcept;

  Shards& shards_;
  Memory& memory_;
  AddressSpace& addresses_;
  const StreamTracker& streams_;
  const ExtentAt extent_at_;
  std::deque<Released> released_;
  std::size_t vacancies_after_last_look_ = 0;
};

/// A request tries again after making room, which another thread or allocator may yet take.
inline constexpr int kMostRounds = 64;

/// What a request can still have of the limit. Where the driver refuses, that is the limit.
class Room {
 public:
  explicit Room(const Memory& memory) noexcept : memory_(memory) {}

  std::size_t bytes() const noexcept {
    const std::size_t unspent = minus(refused_at_, memory_.held_bytes());
    return std::min(unspent, memory_.budget().available_bytes()) + memory_.spare_bytes();
  }
  bool driver_refused() const noexcept { return refused_at_ != kNever; }
  /// False if the driver had refused already, so that another try is not worth its calls.
  bool note_refusal() noexcept {
    return std::exchange(refused_at_, memory_.held_bytes()) == kNever;
  }
  /// Lets a failure say whether the driver had a part in it.
  Outcome blame(Outcome outcome, std::size_t bytes_at_hand = 0) const noexcept {
    const auto fill_in = [&](auto* failure) {
      if (failure == nullptr) return;
      failure->by_driver = driver_refused();
      failure->bytes_at_hand = bytes_at_hand;
    };
    fill_in(std::get_if<Refused>(&outcome));
    fill_in(std::get_if<Blocked>(&outcome));
    return outcome;
  }

 private:
  static constexpr std::size_t kNever = 2 * kMaxRequestBytes;

  const Memory& memory_;
  std::size_t refused_at_ = kNever;  // What was held then.
};

}  // namespace snugfit::detail
