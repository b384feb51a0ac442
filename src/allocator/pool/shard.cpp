#include "allocator/pool/shard.hpp"

#include <algorithm>

#include "core/status.hpp"

namespace snugfit::detail {
namespace {

// Starting afresh costs slow paths, which a loop over a few blocks should not pay each round.
constexpr std::uint64_t kLongJob = 64;

template <typename T>
void reserve_one_more(std::vector<T>& items) {
  if (items.size() == items.capacity()) items.reserve(2 * items.size() + 4);
}

}  // namespace

Shard::Shard(unsigned position)
    : last_id(std::uint64_t{position} << 56),
      index(position),
      first_id(last_id),
      last_empty_id_(last_id) {}

Shard::~Shard() {
  for (const auto& arena : arenas) {
    for_each_node(*arena, [&](NodeId id) {
      if (is_live(blocks[id])) release_tag(blocks[id].previous);
    });
  }
}

void Shard::reserve_nodes(std::size_t count) {
  blocks.reserve(count);
  live.fit(blocks);
}

NodeId Shard::carve(NodeId id, Range range) noexcept {
  Lane& lane = lane_of(blocks[id]);
  const Stamp stamp = blocks[id].stamp;
  blocks.take(lane.set, id);
  if (range.begin > blocks[id].offset) {
    give(lane, blocks.split(id, range.begin - blocks[id].offset), stamp);
  }
  if (range.end >= blocks[id].end()) return id;
  const NodeId inside = blocks.split(id, range.end - blocks[id].offset);
  give(lane, id, stamp);
  return inside;
}

NodeId Shard::move(NodeId id, Lane& lane, Stamp stamp) noexcept {
  blocks.take(lane_of(blocks[id]).set, id);
  return give(lane, id, stamp);
}

void Shard::give_hole(Arena& arena, NodeId id) noexcept {
  id = give(*arena.holes, id, 0);
  if (blocks[id].after != arena.top) return;
  blocks.take(arena.holes->set, id);
  blocks.absorb_before(arena.top);
  if (const NodeId last = blocks[arena.top].before; blocks[last].is_free()) {
    move(last, lane_of(blocks[last]), blocks[last].stamp);
  }
}

void Shard::move_finished(Lane& from, Lane& to, Address start) noexcept {
  if (&from == &to) return;
  // Safe while it walks: a node merges only with those of `to`, so the rest of the list stays.
  for (unsigned bin = from.set.bins.next_from(0); bin != Bins::kNone;
       bin = from.set.bins.next_from(bin + 1)) {
    for (NodeId id = from.set.bins.head(bin); id != kNoNode;) {
      const NodeId next = blocks[id].next;
      const bool finished = !from.timeline || from.timeline->finished(blocks[id].stamp);
      if (finished && blocks[id].end() > start) give(to, carve(id, {start, blocks[id].end()}), 0);
      id = next;
    }
  }
}

Lane& Shard::add_lane(Arena& arena) {
  auto lane = std::make_unique<Lane>();
  reserve_one_more(arena.lanes);
  auto place = std::find(lanes.begin(), lanes.end(), nullptr);
  if (place == lanes.end()) place = lanes.emplace(place);
  lane->set.id = static_cast<std::uint32_t>(place - lanes.begin());
  lane->arena = &arena;
  arena.lanes.push_back(lane.get());
  *place = std::move(lane);
  return **place;
}

std::unique_ptr<Lane> Shard::remove_lane(Lane& lane) noexcept {
  Arena& arena = *lane.arena;
  std::erase(arena.lanes, &lane);
  if (arena.first_taker == &lane) arena.first_taker = nullptr;
  if (lane.timeline && lane.timeline->slot() < routes.size()) routes[lane.timeline->slot()] = {};
  return std::move(lanes[lane.set.id]);
}

Arena& Shard::add_arena(ArenaKind kind, Group group) {
  Arena& arena = *arenas.emplace_back(std::make_unique<Arena>());
  arena.shard = this;
  arena.kind = kind;
  arena.group = group;
  arena.ready = &add_lane(arena);
  arena.holes = &add_lane(arena);
  arena.parked = &add_lane(arena);
  return arena;
}

ArenaSet Shard::add_arenas(bool paged, Group group) {
  const std::size_t count = arenas.size();
  ScopeExit undo([&] {
    while (arenas.size() > count) remove_arena(*arenas.back());
  });
  ArenaSet set;
  set.large = &add_arena(paged ? ArenaKind::kLargePages : ArenaKind::kRegions, group);
  set.small = paged ? &add_arena(ArenaKind::kSmallPages, group) : set.large;
  set.shareable = &add_arena(ArenaKind::kWholeRegions, group);
  undo.dismiss();
  return set;
}

std::unique_ptr<Arena> Shard::remove_arena(Arena& arena) noexcept {
  while (!arena.lanes.empty()) remove_lane(*arena.lanes.back());
  const auto place = std::find_if(arenas.begin(), arenas.end(),
                                  [&](const auto& other) { return other.get() == &arena; });
  std::unique_ptr<Arena> removed = std::move(*place);
  arenas.erase(place);
  return removed;
}

Lane& Shard::lane_for(Arena& arena, Timeline* timeline) {
  if (timeline == nullptr) return *arena.ready;
  for (Lane* lane : arena.lanes) {
    if (lane->timeline.get() == timeline) return *lane;
  }
  Lane& lane = add_lane(arena);
  lane.timeline = timeline->shared_from_this();
  lane.clock = &timeline->clock();
  lane.needs_its_stream_named = timeline->is_bare() || timeline->is_graph();
  if (!arena.mixed && arena.top != kNoNode) lane.set.growing_end = arena.top;
  return lane;
}

void Shard::set_growing_end(Arena& arena, NodeId top, bool mixed) noexcept {
  const NodeId old_top = std::exchange(arena.top, top);
  arena.mixed = mixed;
  for (Lane* lane : arena.lanes) {
    const bool saves_it = top != kNoNode && lane != arena.holes && (!mixed || lane == arena.ready);
    lane->set.growing_end = saves_it ? top : FreeSet::kNoGrowingEnd;
  }
  for (const NodeId end : {old_top, top}) {
    if (end == kNoNode) continue;
    if (const NodeId last = blocks[end].before; blocks[last].is_free()) {
      move(last, lane_of(blocks[last]), blocks[last].stamp);
    }
  }
}

void Shard::forget_routes() noexcept { std::fill(routes.begin(), routes.end(), Route{}); }

void Shard::note_empty() noexcept {
  if (last_id - std::exchange(last_empty_id_, last_id) < kLongJob) return;
  if (!plain.small->mixed && !plain.large->mixed) return;
  start_afresh = true;
  forget_routes();
}

}  // namespace snugfit::detail
