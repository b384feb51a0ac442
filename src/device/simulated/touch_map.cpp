#include "device/simulated/touch_map.hpp"

#include <algorithm>
#include <iterator>

namespace snugfit::detail {

bool TouchMap::conflicts(const Touch& touch, const WorkGraph::Frontier& point) const noexcept {
  const Address first = to_address(touch.address);
  const auto unordered = [&](Ticket work) { return !graph_.ordered_before(work, point); };
  auto next = spans_.upper_bound(first);
  if (next != spans_.begin() && std::prev(next)->second.end > first) --next;
  for (; next != spans_.end() && next->first < first + touch.bytes; ++next) {
    const Span& span = next->second;
    if (unordered(span.writer)) return true;
    if (!touch.read_only && std::any_of(span.readers.begin(), span.readers.end(), unordered)) {
      return true;
    }
  }
  return false;
}

TouchMap::Spans::iterator TouchMap::split_at(Address address) {
  const auto next = spans_.lower_bound(address);
  if (next == spans_.begin() || std::prev(next)->second.end <= address) return next;
  Span& straddling = std::prev(next)->second;
  const auto tail = spans_.emplace_hint(next, address, straddling);
  straddling.end = address;
  return tail;
}

void TouchMap::add(const Touch& touch, const WorkGraph::Frontier& point) {
  if (spans_.size() >= forget_at_size_) forget_finished_work();
  Address at = to_address(touch.address);
  const Address end = at + touch.bytes;
  const auto after = split_at(end);
  auto next = split_at(at);
  if (!touch.read_only) {
    spans_.emplace_hint(spans_.erase(next, after), at, Span{end, point.last});
    return;
  }
  for (; at < end; at = (next++)->second.end) {
    if (next == after || next->first > at) {
      next = spans_.emplace_hint(next, at, Span{next == after ? end : next->first});
    }
    std::vector<Ticket>& readers = next->second.readers;
    std::erase_if(readers, [&](Ticket work) { return graph_.ordered_before(work, point); });
    readers.push_back(point.last);
  }
}

void TouchMap::forget_finished_work() noexcept {
  const auto finished = [&](Ticket work) { return graph_.finished(work); };
  std::erase_if(spans_, [&](const auto& entry) {
    const Span& span = entry.second;
    return finished(span.writer) && std::all_of(span.readers.begin(), span.readers.end(), finished);
  });
  forget_at_size_ = 2 * spans_.size() + 64;
}

}  // namespace snugfit::detail
