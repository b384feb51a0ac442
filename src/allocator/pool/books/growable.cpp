// The spans of growable blocks. One outlasts its block, so that the next can take it as it is.
#include "allocator/pool/books/arena.hpp"

namespace snugfit::detail {

Address Arena::find_vacancy(const Request& request, std::size_t most_bytes) const {
  auto next = vacant_.lower_bound({most_bytes, 0});
  for (std::size_t left = kBlocksInView; left > 0 && next != vacant_.end(); --left, ++next) {
    const auto [bytes, begin] = *next;
    const Address start = align_up(begin, request.alignment);
    NodeId id = nodes_[spans_.at(begin).wall].after;
    while (is_usable(id, request, Reuse::kFinished)) id = nodes_[id].after;
    if (id == kNoNode && start + most_bytes <= begin + bytes &&
        geometry_.page_floor(start) == begin)
      return start;
  }
  return 0;
}

NodeId Arena::add_empty_block(Address address, const Lane& lane) {
  nodes_.reserve(1);
  const NodeId id = nodes_.split_off(spans_.at(address).wall, 0);
  nodes_[id].owner = lane.set.id | Node::kTaken;
  return id;
}

void Arena::occupy(Address block, std::size_t max_bytes) noexcept {
  auto& [begin, span] = *std::prev(spans_.upper_bound(block));
  span.max_bytes = max_bytes;
  occupied_.insert(vacant_.extract({span.bytes, begin}));
}

void Arena::vacate(Address block) noexcept {
  const Range span = span_around(block);
  vacant_.insert(occupied_.extract({span.size(), span.begin}));
}

std::vector<Range> Arena::empty_spans() const {
  std::vector<Range> empty;
  for (const auto& [bytes, begin] : vacant_) {
    const NodeId first = nodes_[spans_.at(begin).wall].after;
    if (is_gap(first) && nodes_[first].size == bytes) empty.push_back({begin, begin + bytes});
  }
  return empty;
}

void Arena::remove_empty_span(Range span) noexcept {
  const NodeId wall = spans_.extract(span.begin).mapped().wall;
  nodes_.take(gaps_.set, nodes_[wall].after);
  nodes_.erase_chain(wall);
  vacant_.erase({span.size(), span.begin});
  span_bytes_ -= span.size();
}

std::size_t Arena::left_pages_bytes() const noexcept {
  return minus(backed_bytes_, growable_bytes_ + occupied_.size() * geometry_.page_bytes);
}

}  // namespace snugfit::detail
