// Setting part of an arena aside, and what becomes of it.
#include "allocator/pool/books/arena.hpp"

namespace snugfit::detail {
namespace {

// A lane gets this much with its small block. Otherwise each of them would take the slow path.
constexpr std::size_t kStretchBytes = 256 * kKiB;

}  // namespace

/// Splits a deferred node at `address`, if that lies inside it, and returns the part before.
NodeId Arena::split_deferred(NodeId id, Address address) {
  if (!is_deferred(id) || address <= nodes_[id].offset || address >= nodes_[id].end()) return id;
  // The record comes first, as it can fail, and gets its block afterwards.
  add_deferral({kNoNode, deferral_of(id).waits, deferral_of(id).home});
  auto entry = deferrals_by_block_.extract(kNoNode);
  nodes_.take(deferred_.set, id);
  const NodeId front = entry.key() = entry.mapped()->block =
      nodes_.split(id, address - nodes_[id].offset);
  deferrals_by_block_.insert(std::move(entry));
  give(deferred_, front, 0);
  give(deferred_, id, 0);
  return front;
}

Claim Arena::claim(NodeId first, Range block) {
  Claim claim{id_, block, block};
  Range& range = claim.range;
  // All that can fail comes first.
  nodes_.reserve(4);
  split_deferred(first, block.begin);
  for (NodeId id = first; id != kNoNode && nodes_[id].offset < block.end; id = nodes_[id].after) {
    const bool is_first = id == first;
    id = split_deferred(id, block.end);
    if (is_first) first = id;
    if (!is_gap(id)) continue;
    const Range gap{geometry_.page_floor(std::max(block.begin, nodes_[id].offset)),
                    geometry_.page_ceiling(std::min(block.end, nodes_[id].end()))};
    claim.gaps.push_back(gap);
    range = {std::min(range.begin, gap.begin), std::max(range.end, gap.end)};
  }
  claim.waits = work_in(first, block);

  // The block's ends are cut now, so that ending the claim needs no new node.
  for (NodeId id = first; claim.last == kNoNode; id = nodes_[id].after) {
    id = carve(id, range);
    nodes_[id].state = kClaimed;
    for (const Address end : {block.begin, block.end}) {
      if (nodes_[id].offset < end && end < nodes_[id].end())
        nodes_.split(id, end - nodes_[id].offset);
    }
    if (nodes_[id].end() == range.end) claim.last = id;
  }
  return claim;
}

/// From the last to the first. `visit` may free the piece.
template <typename Visit>
void Arena::for_each_piece(const Claim& claim, Visit visit) noexcept {
  for (NodeId id = claim.last; id != kNoNode;) {
    const bool is_first = nodes_[id].offset == claim.range.begin;
    visit(std::exchange(id, is_first ? kNoNode : nodes_[id].before));
  }
}

void Arena::put_back(const Claim& claim) noexcept {
  for_each_piece(claim, [&](NodeId id) { give(nodes_.lane_of(id), id, nodes_[id].stamp); });
}

void Arena::end_in(const Claim& claim, Lane& lane) noexcept {
  backed_bytes_ += claim.missing_bytes();
  for_each_piece(claim, [&](NodeId id) {
    drop_deferral(id);
    give(lane, id, 0);
  });
}

NodeId Arena::end_as_block(const Claim& claim, Lane& lane) noexcept {
  backed_bytes_ += claim.missing_bytes();
  Lane& for_the_rest = lane_for_new_memory(lane);
  NodeId block = kNoNode;
  for_each_piece(claim, [&](NodeId id) {
    drop_deferral(id);
    if (!claim.block.contains(nodes_[id].offset)) return give(for_the_rest, id, 0);
    if (block == kNoNode) {
      block = id;
    } else {
      nodes_.absorb_before(block);
    }
  });
  nodes_[block].owner = lane.set.id | Node::kTaken;
  // A graph would keep the stretch for as long as it lives.
  const bool is_for_graph = lane.timeline && lane.timeline->is_graph();
  if (claim.block.size() <= kStretchBytes / 4 && !is_for_graph)
    take_stretch(nodes_[block].after, lane);
  return block;
}

void Arena::take_stretch(NodeId next, Lane& lane) noexcept {
  if (!is_finished(next) || is_gap(next) || is_deferred(next) || !nodes_.has_spare()) return;
  const Lane& holder = nodes_.lane_of(next);
  if (&holder == &lane || keeps_to_itself(holder)) return;
  give(lane, carve(next, {nodes_[next].offset, nodes_[next].offset + kStretchBytes}), 0);
}

void Arena::end_as_gap(const Claim& claim) noexcept {
  backed_bytes_ -= claim.range.size();
  if (is_paged()) return end_in(claim, gaps_);
  for_each_piece(claim, [&](NodeId id) { drop_deferral(id); });
  nodes_.erase_chain(spans_.extract(claim.range.begin).mapped().wall);
  span_bytes_ -= claim.range.size();
}

}  // namespace snugfit::detail
