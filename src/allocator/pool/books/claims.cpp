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

bool Arena::can_claim(NodeId first, Range block, const Request& request) const noexcept {
  for (NodeId id = first; nodes_[id].is_free() && !is_kept_from(id, request);
       id = nodes_[id].after) {
    if (nodes_[id].end() >= block.end) return true;
  }
  return false;
}

bool Arena::can_grow_in_lane(NodeId block, std::size_t bytes, const Request& request) const {
  const NodeId next = nodes_[block].after;
  return nodes_[next].size >= bytes && is_usable(next, request, Reuse::kFinished) &&
         !is_gap(next) && !is_deferred(next) && group_.last_replay.finished();
}

void Arena::grow_in_lane(NodeId block, std::size_t bytes) noexcept {
  const NodeId next = nodes_[block].after;
  carve(next, {nodes_[next].offset, nodes_[next].offset + bytes});
  nodes_.absorb_after(block);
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
    Range gap{geometry_.page_floor(std::max(block.begin, nodes_[id].offset)),
              geometry_.page_ceiling(std::min(block.end, nodes_[id].end()))};
    if (memory_in(id) > 0) gap.begin = nodes_[id].offset;
    range = {std::min(range.begin, gap.begin), std::max(range.end, gap.end)};
    claim.hidden_bytes = std::min(memory_in(id), gap.size());
    gap.begin += claim.hidden_bytes;
    if (gap.size() > 0) claim.gaps.push_back(gap);
  }
  claim.waits = work_in(first, block);

  hidden_bytes_ -= claim.hidden_bytes;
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

std::optional<Claim> Arena::claim_top(std::size_t bytes) {
  if (nodes_[top_].size < bytes) return std::nullopt;
  return claim(top_, {nodes_[top_].offset, nodes_[top_].offset + bytes});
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
  hidden_bytes_ += claim.hidden_bytes;
  if (claim.hidden_bytes > 0 && top_ == kNoNode) set_top(node_at(claim.range.end - 1));
}

void Arena::put_back_filled(const Claim& claim) noexcept {
  backed_bytes_ += claim.missing_bytes();
  for_each_piece(claim, [&](NodeId id) {
    Lane& lane = nodes_.lane_of(id);
    &lane == &gaps_ ? give(ready_, id, 0) : give(lane, id, nodes_[id].stamp);
  });
}

void Arena::end_in(const Claim& claim, Lane& lane) noexcept {
  backed_bytes_ += claim.missing_bytes();
  for_each_piece(claim, [&](NodeId id) {
    drop_deferral(id);
    give(lane, id, 0);
  });
}

/// Makes one taken node of the claim's block.
NodeId Arena::join_block(const Claim& claim, Lane& for_the_rest) noexcept {
  backed_bytes_ += claim.missing_bytes();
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
  return block;
}

NodeId Arena::end_as_piece(const Claim& claim) noexcept {
  const NodeId piece = join_block(claim, ready_);
  nodes_[piece].owner = ready_.set.id | Node::kTaken;
  nodes_[piece].state = kPiece;
  return piece;
}

NodeId Arena::end_as_block(const Claim& claim, Lane& lane) noexcept {
  const NodeId block = join_block(claim, lane_for_new_memory(lane));
  return assign(block, lane);
}

void Arena::end_as_growth(const Claim& claim, NodeId block, Lane& lane) noexcept {
  join_block(claim, lane_for_new_memory(lane));
  nodes_.absorb_after(block);
}

NodeId Arena::take_from_others(Lane& lane, const Request& request) {
  if (!uses_several_lanes_ || id_.group != Group{} || !is_paged() || request.slack() > 0 ||
      !deferrals_.empty() || stocked_.size() > kLanesInView) {
    return kNoNode;
  }
  NodeId best = kNoNode;
  const auto consider = [&](const Lane& other) {
    const NodeId id = nodes_.find(other.set, request.size);
    const auto rank = [&](NodeId of) { return std::pair(nodes_[of].size, nodes_[of].offset); };
    if (id == kNoNode || nodes_[id].bin == Bins::kLast) return;
    if (best == kNoNode || rank(id) < rank(best)) best = id;
  };
  for (const Lane& other : stocked_) {
    if (&other == &lane || other.set.count == 0) continue;
    if (!other.timeline->finished(other.latest_stamp) || other.timeline->is_retired())
      return kNoNode;
    consider(other);
  }
  consider(ready_);
  consider(parked_);
  if (best == kNoNode) return kNoNode;
  nodes_.reserve(2);
  return assign(carve(best, {nodes_[best].offset, nodes_[best].offset + request.size}), lane);
}

NodeId Arena::assign(NodeId block, Lane& lane) noexcept {
  nodes_[block].owner = lane.set.id | Node::kTaken;
  // A graph would keep the stretch for as long as it lives.
  const bool is_for_graph = lane.timeline && lane.timeline->is_graph();
  if (nodes_[block].size <= kStretchBytes / 4 && !is_for_graph)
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
