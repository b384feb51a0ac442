// An arena's addresses.
#include "allocator/pool/books/arena.hpp"

namespace snugfit::detail {

void Arena::add_span(Range range, Timeline* asker) {
  Lane& lane = lane_for(asker);
  nodes_.reserve(2);
  Span& span = spans_[range.begin];
  span = {nodes_.append(kNoNode, range.begin, 0), range.size()};
  span_bytes_ += last_span_bytes_ = range.size();
  const NodeId body = nodes_.append(span.wall, range.begin, range.size());
  if (is_paged()) {
    give(gaps_, body, 0);
    set_top(body);
  } else {
    backed_bytes_ += range.size();
    give(lane_for_new_memory(lane), body, 0);
  }
}

/// Each lane chooses the block before the top last, so placement does not depend on how far the
/// arena has grown, and a job that runs again gets the same addresses.
void Arena::set_top(NodeId top) noexcept {
  const NodeId old_top = std::exchange(top_, top);
  const NodeId end = top != kNoNode ? top : FreeSet::kNoGrowingEnd;
  ready_.set.growing_end = parked_.set.growing_end = end;
  for (const auto& [slot, lane] : lanes_by_slot_) lane->set.growing_end = end;
  if (old_top != kNoNode) refile(nodes_[old_top].before);
}

std::vector<Range> Arena::spans() const {
  std::vector<Range> ranges;
  for (const auto& [begin, span] : spans_) ranges.push_back({begin, begin + span.bytes});
  return ranges;
}

std::size_t Arena::largest_gap() const noexcept {
  return nodes_[gaps_.set.bins.head(gaps_.set.bins.last_before(Bins::kLast))].size;
}

std::optional<Range> Arena::shorten() noexcept {
  if (top_ == kNoNode) return std::nullopt;
  const std::size_t cut = round_down(nodes_[top_].size / 2, geometry_.page_bytes);
  auto& [begin, span] = *std::prev(spans_.upper_bound(nodes_[top_].offset));
  nodes_.take(gaps_.set, top_);
  nodes_[top_].size -= cut;
  give(gaps_, top_, 0);
  span.bytes -= cut;
  span_bytes_ -= cut;
  return Range{begin, begin + span.bytes};
}

NodeId Arena::node_at(Address address, NodeId near) const noexcept {
  const auto after = spans_.upper_bound(address);
  if (after == spans_.begin()) return kNoNode;
  const auto& [begin, span] = *std::prev(after);
  const Range range{begin, begin + span.bytes};
  if (!range.contains(address)) return kNoNode;
  NodeId id = near != kNoNode && range.contains(nodes_[near].offset) ? near : span.wall;
  while (nodes_[id].offset > address) id = nodes_[id].before;
  while (nodes_[id].end() <= address) id = nodes_[id].after;
  return id;
}

}  // namespace snugfit::detail
