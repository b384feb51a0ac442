#include "trace/replay/mapping_watch.hpp"

#include <algorithm>
#include <iterator>
#include <new>

namespace snugfit::detail {

MappingWatch::MappingWatch(Device& device) : watching_(device.info().maps_handles_twice) {
  if (!watching_) return;
  // New memory replaces what a snapshot told of its addresses, which may have been out of date.
  const auto changed = [this](void* address, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    forget({to_address(address), bytes});
  };
  const auto mapped = [this](void* address, PhysicalHandle handle) {
    const std::lock_guard lock(mutex_);
    forget({to_address(address), handle.bytes});
    try {
      add_unless_known(to_address(address), handle);
    } catch (const std::bad_alloc&) {
      missed_one_ = true;
    }
  };
  subscription_ = device.observe({.acquired = changed, .releasing = changed, .mapped = mapped});
}

void MappingWatch::add_older(const Snapshot& snapshot) {
  if (!watching_) return;
  const std::lock_guard lock(mutex_);
  for (const RegionInfo& region : snapshot.regions) {
    if (region.handle) add_unless_known(to_address(region.address), {*region.handle, region.bytes});
  }
  for (const AliasInfo& alias : snapshot.aliases) {
    const Address home = to_address(alias.home);
    for (auto at = first_under(home); at != mappings_.end() && at->first < home + alias.bytes;
         ++at) {
      add_unless_known(to_address(alias.address) + (at->first - home), at->second);
    }
  }
}

MappingWatch::Mappings MappingWatch::under(Range range) const {
  const std::lock_guard lock(mutex_);
  if (missed_one_) throw std::bad_alloc();
  return {first_under(range.start), mappings_.lower_bound(range.start + range.bytes)};
}

std::vector<MappingWatch::Range> MappingWatch::aliases_of(Range range) const {
  const std::lock_guard lock(mutex_);
  if (missed_one_) throw std::bad_alloc();
  std::vector<Range> aliases;
  const Address end = range.start + range.bytes;
  for (auto at = first_under(range.start); at != mappings_.end() && at->first < end; ++at) {
    const auto& [address, handle] = *at;
    const Address from = std::max(range.start, address);
    const std::size_t bytes = std::min(end, address + handle.bytes) - from;
    for (auto other = by_handle_.lower_bound({handle.value, 0});
         other != by_handle_.end() && other->first == handle.value; ++other) {
      if (other->second != address) aliases.push_back({other->second + (from - address), bytes});
    }
  }
  return aliases;
}

std::vector<MappingWatch::Range> MappingWatch::homes_of(Range range) const {
  const std::lock_guard lock(mutex_);
  if (missed_one_) throw std::bad_alloc();
  std::vector<Range> homes;
  if (homes_.size() == mappings_.size()) return homes;  // No handle is mapped twice.
  const Address end = range.start + range.bytes;
  for (auto at = first_under(range.start); at != mappings_.end() && at->first < end; ++at) {
    const auto& [address, handle] = *at;
    const auto first = homes_.find(handle.value);
    const Address from = std::max(range.start, address);
    const Address home = first == homes_.end() ? from : first->second + (from - address);
    if (homes.empty() || homes.back().start + homes.back().bytes != home) homes.push_back({home});
    homes.back().bytes += std::min(end, address + handle.bytes) - from;
  }
  if (homes.size() == 1 && homes.front().start == range.start) homes.clear();
  return homes;
}

MappingWatch::Mappings::const_iterator MappingWatch::first_under(Address address) const noexcept {
  const auto next = mappings_.upper_bound(address);
  if (next == mappings_.begin()) return next;
  const auto before = std::prev(next);
  return address - before->first < before->second.bytes ? before : next;
}

void MappingWatch::add_unless_known(Address address, PhysicalHandle handle) {
  const auto next = first_under(address);
  if (next != mappings_.end() && next->first < address + handle.bytes) return;
  mappings_.emplace_hint(next, address, handle);
  by_handle_.emplace(handle.value, address);
  homes_.emplace(handle.value, address);
}

void MappingWatch::forget(Range range) noexcept {
  auto at = first_under(range.start);
  while (at != mappings_.end() && at->first < range.start + range.bytes) {
    by_handle_.erase({at->second.value, at->first});
    const auto home = homes_.find(at->second.value);
    if (home != homes_.end() && home->second == at->first) homes_.erase(home);
    at = mappings_.erase(at);
  }
}

}  // namespace snugfit::detail
