#include "allocator/pool/claim.hpp"

#include <mutex>

#include "allocator/pool/runs.hpp"

namespace snugfit::detail {

namespace {

constexpr std::size_t kSmallStretch = 256 * kKiB;

/// Splits a deferred node at `address`, if that lies inside it. Returns the node before the split.
NodeId split_deferred(Arena& arena, NodeId id, Address address) {
  BlockMap& blocks = arena.shard->blocks;
  const Node& node = blocks[id];
  if (node.is_free() || node.state != kDeferred) return id;
  if (address <= node.offset || address >= node.end()) return id;
  std::map<NodeId, Waits> copy{{kNoNode, arena.deferred.at(id)}};
  auto entry = copy.extract(copy.begin());
  entry.key() = blocks.split(id, address - node.offset);
  return arena.deferred.insert(std::move(entry)).position->first;
}

}  // namespace

Claim::Claim(Arena& arena, NodeId first, Range range)
    : arena_(arena), shard_(*arena.shard), range_(range) {
  BlockMap& blocks = shard_.blocks;
  shard_.reserve_nodes(4);
  // All that can fail comes first.
  split_deferred(arena, first, range.begin);
  for (NodeId id = first; id != kNoNode && blocks[id].offset < range.end; id = blocks[id].after) {
    id = split_deferred(arena, id, range.end);
    pieces_.push_back(id);
    all_waits(arena, id, [&](Timeline& timeline, Stamp stamp) {
      add_wait(waits_, timeline, stamp);
      return true;
    });
    if (is_unbacked(arena, blocks[id])) {
      gaps_.push_back(
          {std::max(range.begin, blocks[id].offset), std::min(range.end, blocks[id].end())});
    }
  }

  for (NodeId& id : pieces_) {
    if (blocks[id].is_free()) {
      id = shard_.carve(id, range);
    } else if (id == arena.top) {
      const NodeId last = blocks[id].before;
      const NodeId skipped =
          range.begin > blocks[id].offset ? blocks.split(id, range.begin - blocks[id].offset) : 0;
      id = blocks.split(id, range.end - blocks[id].offset);
      blocks[id].owner = arena.holes->set.id | Node::kTaken;
      if (skipped != kNoNode) shard_.give(*arena.holes, skipped, 0);
      if (blocks[last].is_free()) {
        shard_.move(last, shard_.lane_of(blocks[last]), blocks[last].stamp);
      }
    }
    blocks[id].state = kClaimed;
  }
}

Claim::~Claim() {
  if (pieces_.empty()) return;
  const std::lock_guard lock(shard_.lock);
  for (const NodeId id : pieces_) put_back(id);
}

void Claim::put_back(NodeId id) noexcept {
  Node& node = shard_.blocks[id];
  Lane& lane = shard_.lane_of(node);
  if (arena_.deferred.contains(id)) {
    node.state = kDeferred;
  } else if (&lane == arena_.holes) {
    shard_.give_hole(arena_, id);
  } else {
    shard_.give(lane, id, node.stamp);
  }
}

void Claim::end_as_block(Units& units, Lane& lane, Range block, std::size_t bytes,
                         std::uint32_t tag) {
  BlockMap& blocks = shard_.blocks;
  const std::lock_guard lock(shard_.lock);
  shard_.reserve_nodes(4);
  arena_.units.merge(units);
  for (const NodeId id : pieces_) {
    arena_.deferred.erase(id);
    if (id != pieces_.front()) blocks.absorb_before(id);
  }
  NodeId id = pieces_.back();
  pieces_.clear();

  // What lies around the block is memory that was just mapped.
  Lane& fresh = arena_.mixed ? *arena_.ready : lane;
  if (block.begin > range_.begin) {
    shard_.give(fresh, blocks.split(id, block.begin - range_.begin), 0);
  }
  if (block.end < range_.end) {
    const NodeId rest = std::exchange(id, blocks.split(id, block.size()));
    shard_.give(fresh, rest, 0);
  }
  blocks[id].owner = lane.set.id | Node::kTaken;
  shard_.hand_out(id, bytes, tag);
  // A graph would keep the stretch for as long as it lives.
  const bool for_graph = lane.timeline && lane.timeline->is_graph();
  if (arena_.mixed && block.size() <= kSmallStretch / 4 && !for_graph)
    take_stretch(blocks[id].after, lane);
}

/// Otherwise each of a stream's small blocks would take the slow path, and query the other streams.
void Claim::take_stretch(NodeId next, Lane& lane) noexcept {
  const Node& node = shard_.blocks[next];
  if (!node.is_free() || node.set() == lane.set.id || is_unbacked(arena_, node)) return;
  if (stays_with_its_stream(arena_, next, lane.timeline.get())) return;
  if (!all_waits(arena_, next, [](Timeline&, Stamp) { return false; })) return;
  shard_.give(lane, shard_.carve(next, {node.offset, node.offset + kSmallStretch}), 0);
}

void Claim::end_in(Lane& lane) noexcept {
  const std::lock_guard lock(shard_.lock);
  for (const NodeId id : pieces_) {
    arena_.deferred.erase(id);
    shard_.give(lane, id, 0);
  }
  pieces_.clear();
}

Units::node_type Claim::end_as_hole() noexcept {
  const std::lock_guard lock(shard_.lock);
  for (const NodeId id : pieces_) {
    arena_.deferred.erase(id);
    if (arena_.is_paged()) shard_.give_hole(arena_, id);
  }
  pieces_.clear();
  if (!arena_.is_paged()) {
    const auto span = std::prev(arena_.spans.upper_bound(range_.begin));
    shard_.blocks.erase_chain(span->second.wall);
    arena_.spans.erase(span);
  }
  return arena_.units.extract(arena_.unit_at(range_.begin));
}

}  // namespace snugfit::detail
