#include "allocator/pool/books/nodes.hpp"

#include <algorithm>

namespace snugfit::detail {

void Nodes::reserve(std::size_t count) {
  // The ring grows first: if that fails, no node is left without a place in it.
  const std::size_t size = capacity_for(count);
  if (size > ring_.size()) {
    std::vector<NodeId> larger(size);
    const auto front = ring_.begin() + static_cast<std::ptrdiff_t>(std::exchange(front_, 0));
    std::rotate_copy(ring_.begin(), front, ring_.end(), larger.begin());
    ring_.swap(larger);
  }
  grow_to(size);
}

void Nodes::reserve_lanes(std::size_t count) {
  if (lanes_.size() + count <= unused_lane_ids_.capacity()) return;
  lanes_.reserve(2 * lanes_.size() + count);
  unused_lane_ids_.reserve(lanes_.capacity());
}

void Nodes::enrol(Lane& lane) noexcept {
  if (unused_lane_ids_.empty()) {
    unused_lane_ids_.push_back(static_cast<std::uint32_t>(lanes_.size()));
    lanes_.push_back(nullptr);
  }
  lane.set.id = unused_lane_ids_.back();
  unused_lane_ids_.pop_back();
  lanes_[lane.set.id] = &lane;
}

void Nodes::withdraw(const Lane& lane) noexcept {
  lanes_[lane.set.id] = nullptr;
  unused_lane_ids_.push_back(lane.set.id);
}

void Nodes::queue(NodeId id) noexcept {
  if ((*this)[id].mark) return;
  queue_again(id, true);
  ++arrivals_;
}

void Nodes::queue_again(NodeId id, bool at_the_front) noexcept {
  (*this)[id].mark = true;
  if (at_the_front) front_ = (front_ == 0 ? ring_.size() : front_) - 1;
  ring_[at_the_front ? front_ : (front_ + queued_) % ring_.size()] = id;
  ++queued_;
}

NodeId Nodes::pop() noexcept {
  const NodeId id = ring_[front_];
  front_ = front_ + 1 == ring_.size() ? 0 : front_ + 1;
  --queued_;
  (*this)[id].mark = false;
  return id;
}

}  // namespace snugfit::detail
