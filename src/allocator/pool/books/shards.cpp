#include "allocator/pool/books/shards.hpp"

#include <thread>

namespace snugfit::detail {

Shards::Shards(const Geometry& geometry, Poisoner poisoner)
    : first_(0U, geometry, poisoner),
      geometry_(geometry),
      poisoner_(poisoner),
      zone_bits_(geometry.zone_bits()) {
  for (auto& home : homes_) home = &first_;
}

void Shards::move_stream(std::uint32_t slot) {
  const unsigned count = count_;
  if (count >= std::clamp(2 * std::thread::hardware_concurrency(), 2U, kMostShards)) {
    const unsigned index = home_of(slot).with([](Books& books) { return books.index(); });
    homes_[slot % kHomes] = shards_[(index + 1) % count];
    return;
  }
  if (count == 1) zones_ = decltype(zones_)((geometry_.reserved.size() >> zone_bits_) + 1);
  Shard& added = *others_.emplace_back(std::make_unique<Shard>(count, geometry_, poisoner_));
  // Whoever takes every lock starts with this one, so none of them misses the new shard.
  first_.with([&](Books& first) {
    added.with([&](Books& books) {
      books.set_captures(first.captures());
      books.set_waiters(first.waiters());
    });
    shards_[count] = &added;
    ++count_;
  });
  homes_[slot % kHomes] = &added;
}

void Shards::assign(Range span, unsigned shard) noexcept {
  if (count_ == 1) return;
  const Address base = geometry_.reserved.begin;
  for (auto zone = (span.begin - base) >> zone_bits_; zone <= (span.end - 1 - base) >> zone_bits_;
       ++zone) {
    zones_[zone].store(static_cast<std::uint8_t>(shard), std::memory_order_release);
  }
}

template <typename Body>
void Shards::with_all(Body body) const noexcept {
  lock_all();
  std::array<Books*, kMostShards> all;
  for (unsigned index = 0; index < count_; ++index) all[index] = &at(index).value();
  body(std::span(all).first(count_));
  unlock_all();
}

LiveTotals Shards::totals(bool resets_peaks) const noexcept {
  LiveTotals totals;
  with_all([&](std::span<Books* const> all) {
    for (Books* books : all) {
      if (resets_peaks) books->forget_largest();
      totals.allocations += books->live().allocations();
      totals.blocks += books->live().count();
      totals.bytes += books->live().bytes();
      totals.sleeping_bytes += books->sleeping_bytes();
      totals.largest_block = std::max(totals.largest_block, books->live().largest());
    }
    totals.peak_bytes = peak_bytes_ = std::max(resets_peaks ? 0 : peak_bytes_, totals.bytes);
    totals.recent_peak_bytes = recent_peak_bytes_ = std::max(recent_peak_bytes_, totals.bytes);
    const std::size_t room = std::min(peak_bytes_, recent_peak_bytes_) - totals.bytes;
    for (Books* books : all) books->set_room_below_peak(room / all.size());
  });
  return totals;
}

void Shards::add_waiters(int change) noexcept {
  with_all([&](std::span<Books* const> all) {
    for (Books* books : all) books->set_waiters(books->waiters() + change);
  });
}

void Shards::restart_recent_peak() noexcept {
  with_all([&](std::span<Books* const>) { recent_peak_bytes_ = 0; });
  totals();
}

void Shards::set_alarm(const Alarm& alarm) noexcept {
  with_all([&](std::span<Books* const> all) {
    std::size_t live = 0;
    for (const Books* books : all) live += books->live().bytes();
    const std::size_t floor = alarm.floor_bytes;
    for (Books* books : all) {
      const std::size_t own = minus(books->live().bytes(), minus(live, floor) / all.size());
      books->set_alarm({floor == 0 ? 0 : live < floor ? SIZE_MAX : own, alarm.frees / all.size()});
    }
  });
}

void Shards::lock_all() const noexcept {
  for (unsigned index = 0; index < count_; ++index) at(index).lock();
}

void Shards::unlock_all() const noexcept {
  for (unsigned index = count_; index-- > 0;) at(index).unlock();
}

void Shards::unlock_all_in_child() noexcept {
  for (unsigned index = 0; index < count_; ++index) {
    at(index).value().set_waiters(0);
    at(index).value().forget_routes();
    at(index).unlock_in_child();
  }
}

}  // namespace snugfit::detail
