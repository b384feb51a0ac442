#include "placement/block_map.hpp"

namespace snugfit::detail {

std::size_t BlockMap::capacity_for(std::size_t spares) const noexcept {
  for (NodeId id = spare_; id != kNoNode && spares > 0; id = nodes_[id].next) --spares;
  // A quarter at a time keeps the unused part of the books small.
  return capacity() + (spares == 0 ? 0 : std::max({spares, capacity() / 4, std::size_t{63}}));
}

void BlockMap::grow_to(std::size_t capacity) {
  const std::size_t old_capacity = nodes_.size();
  if (capacity == old_capacity) return;
  nodes_.grow_to(capacity);
  for (std::size_t index = capacity; index-- > old_capacity;) recycle(NodeArray::id_at(index));
}

NodeId BlockMap::append(NodeId before, std::uint64_t offset, std::uint64_t size) noexcept {
  const NodeId id = spare_;
  spare_ = nodes_[id].next;
  nodes_[id] = Node{.offset = offset, .size = size, .before = before, .mark = nodes_[id].mark};
  nodes_[before].after = id;
  return id;
}

NodeId BlockMap::split(NodeId id, std::uint64_t size) noexcept {
  const NodeId front = cut_front(id, size);
  nodes_[front].owner = nodes_[id].owner;
  nodes_[front].state = nodes_[id].state;
  nodes_[front].stamp = nodes_[id].stamp;
  return front;
}

NodeId BlockMap::split_off(NodeId id, std::uint64_t size) noexcept {
  const Node whole = nodes_[id];
  const NodeId back = append(id, whole.offset + size, whole.size - size);
  nodes_[back].after = whole.after;
  nodes_[back].owner = whole.owner;
  nodes_[back].state = whole.state;
  nodes_[whole.after].before = back;
  nodes_[id].size = size;
  return back;
}

void BlockMap::absorb_after(NodeId id) noexcept {
  Node& node = nodes_[id];
  const NodeId gone = node.after;
  node.size += nodes_[gone].size;
  node.after = nodes_[gone].after;
  nodes_[node.after].before = id;
  recycle(gone);
}

void BlockMap::erase_chain(NodeId first) noexcept {
  for (NodeId id = first; id != kNoNode; id = nodes_[id].after) {
    nodes_[id].owner = Node::kTaken;
    recycle(id);
  }
}

std::uint64_t BlockMap::largest(const FreeSet& set) const noexcept {
  const unsigned top_bin = std::min(set.bins.last_before(Bins::kLast), Bins::kLast);
  std::uint64_t size = 0;
  any_from(set, top_bin, [&](NodeId id) {
    size = std::max(size, nodes_[id].size);
    return false;
  });
  return size;
}

std::size_t BlockMap::count_spares() const noexcept {
  std::size_t count = 0;
  for (NodeId id = spare_; id != kNoNode; id = nodes_[id].next) ++count;
  return count;
}

const char* BlockMap::audit(const FreeSet& set) const noexcept {
  std::size_t count = 0;
  unsigned marked = set.bins.next_from(0);
  for (unsigned bin = 0; bin <= Bins::kLast; ++bin) {
    if ((set.bins.head(bin) != kNoNode) != (marked == bin)) return "a bin disagrees with its bit";
    if (marked != bin) continue;
    marked = set.bins.next_from(bin + 1);
    NodeId previous = kNoNode;
    for (NodeId id = set.bins.head(bin); id != kNoNode; previous = id, id = nodes_[id].next) {
      const Node& node = nodes_[id];
      if (++count > set.count) return "a set lists more free blocks than it counts";
      if (node.owner != set.id) return "a bin lists a block that is not its own";
      if (node.previous != previous) return "a bin's links disagree";
      const unsigned right_bin = node.after == set.growing_end ? Bins::kLast : Bins::of(node.size);
      if (node.bin != bin || right_bin != bin) return "a free block is in the wrong bin";
      if (set.merges && nodes_[node.after].owner == set.id)
        return "two free neighbours were not merged";
    }
  }
  return count == set.count ? nullptr : "a set lists fewer free blocks than it counts";
}

}  // namespace snugfit::detail
