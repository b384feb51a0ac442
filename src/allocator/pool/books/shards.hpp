#pragma once

#include <array>
#include <atomic>

#include "allocator/pool/books/books.hpp"
#include "core/locks.hpp"
#include "core/spin_lock.hpp"
#include "core/status.hpp"

namespace snugfit::detail {

/// Books, and the lock that guards them. It is never held across a driver call.
class alignas(128) SNUGFIT_LOCKABLE Shard : public Guarded<Books, SpinLock> {
 public:
  using Guarded::Guarded;

  /// As with(), but drops what the books are done with afterwards, outside the lock.
  template <typename Body>
  decltype(auto) change(Body&& body) SNUGFIT_EXCLUDES(this) {
    std::optional<Litter> litter;
    return with([&](Books& books) -> decltype(auto) {
      const ScopeExit collect([&] {
        if (!books.litter().empty()) std::swap(litter.emplace(), books.litter());
      });
      return body(books);
    });
  }
};

/// Lets a shard count blocks of a tag while this lives.
class TagHold {
 public:
  TagHold(Shard& shard, std::uint32_t tag) : shard_(shard), tag_(tag) {
    if (tag != 0) shard.with([&](Books& books) { books.tags().hold(tag); });
  }
  TagHold(const TagHold&) = delete;
  TagHold& operator=(const TagHold&) = delete;
  ~TagHold() {
    if (tag_ > kLastPermanentTag) shard_.with([&](Books& books) { books.tags().release(tag_); });
  }

 private:
  Shard& shard_;
  const std::uint32_t tag_;
};

/// The counts of all shards at one moment.
struct LiveTotals {
  std::uint64_t allocations = 0;
  std::size_t blocks = 0;
  std::size_t bytes = 0;
  std::size_t sleeping_bytes = 0;  ///< Among those.
  std::size_t peak_bytes = 0;
  std::size_t recent_peak_bytes = 0;  ///< The engine's own, which no user resets.
  std::size_t largest_block = 0;
};

/// A pool starts with one shard, which has all the groups and growable blocks. When threads on
/// different streams keep colliding, a stream gets another.
class Shards {
 public:
  Shards(const Geometry& geometry, Poisoner poisoner);

  Shard& first() const noexcept { return first_; }
  unsigned count() const noexcept { return count_; }
  Shard& at(unsigned index) const noexcept { return *shards_[index]; }
  Shard& home_of(std::uint32_t slot) const noexcept {
    if (count_.load(std::memory_order_acquire) == 1) [[likely]]
      return first_;
    return *homes_[slot % kHomes].load(std::memory_order_acquire);
  }
  Shard& owner_of(Address address) const noexcept {
    if (count_.load(std::memory_order_acquire) == 1) [[likely]]
      return first_;
    const std::size_t offset = address - geometry_.reserved.begin;
    if (offset >= geometry_.reserved.size()) return first_;
    return at(zones_[offset >> zone_bits_].load(std::memory_order_acquire));
  }
  /// Calls that name no stream stay in the first shard, with the streams that share their entry.
  bool may_move(std::uint32_t slot) const noexcept {
    return geometry_.is_paged() && slot % kHomes != 0;
  }

  // These two must not run at the same time, which the engine's lock sees to.
  void move_stream(std::uint32_t slot);
  void assign(Range span, unsigned shard) noexcept;

  /// Holds each one's lock in turn.
  template <typename Visit>
  void change_each(Visit&& visit) {
    for (unsigned index = 0; index < count_; ++index) at(index).change(visit);
  }
  template <typename Visit>
  void read_each(Visit&& visit) const {
    for (unsigned index = 0; index < count_; ++index) std::as_const(at(index)).with(visit);
  }

  /// Also raises the peak, and shares the room below it out again. So the peak is exact, though
  /// shards share no counter: only one that passes its share has to call this.
  LiveTotals totals() const noexcept { return totals(false); }
  void reset_peaks() noexcept { totals(true); }
  void add_waiters(int change) noexcept;
  /// Shares it out, so that one shard's goes off no later than that of all together would.
  void set_alarm(const Alarm& alarm) noexcept;
  void restart_recent_peak() noexcept;

  void lock_all() const noexcept SNUGFIT_UNCHECKED_LOCKS;
  void unlock_all() const noexcept SNUGFIT_UNCHECKED_LOCKS;
  /// The child's next request takes the slow path, and nobody is left waiting for a free.
  void unlock_all_in_child() noexcept SNUGFIT_UNCHECKED_LOCKS;

 private:
  static constexpr std::size_t kHomes = 256;

  template <typename Body>
  void with_all(Body body) const noexcept SNUGFIT_UNCHECKED_LOCKS;
  LiveTotals totals(bool resets_peaks) const noexcept;

  mutable Shard first_;
  std::atomic<unsigned> count_{1};
  std::array<Shard*, kMostShards> shards_{&first_};
  std::array<std::atomic<Shard*>, kHomes> homes_;  // By timeline slot.
  const Geometry geometry_;
  const Poisoner poisoner_;
  const unsigned zone_bits_;
  std::vector<std::atomic<std::uint8_t>> zones_;  // Each one's shard, once there is a second.
  std::vector<std::unique_ptr<Shard>> others_;
  // Under every shard's lock.
  mutable std::size_t peak_bytes_ = 0;
  mutable std::size_t recent_peak_bytes_ = 0;
};

}  // namespace snugfit::detail
